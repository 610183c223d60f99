"""Figure 3 of the paper: every method, over the examples and the annotated share."""

import argparse
import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from arith.data import make_splits
from arith.figure import Cell, write_summary
from arith.task import make_task
from keras_constraints import experiments, storage

# At full length only `soft`, the strongest rival, has its weight tuned.
LONG_METHODS = ("baseline", "augment", "soft", "full")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(handler=run_study)

    def add(flag: str, default: Any, text: str, **options: Any) -> None:
        """Adds an option whose type, and whether it is a list, follow its default."""
        kind: dict[str, Any] = {"type": type(default)}
        if isinstance(default, list):
            kind = {"nargs": "+", "type": type(default[0])}
        text += " (default: %(default)s)"
        parser.add_argument(flag, default=default, help=text, **kind | options)

    add("--out", Path("runs/study"), "resumed if it exists", metavar="DIR")
    sizes = "training set sizes; weights are tuned, and shares varied, at the first"
    add("--examples", [20_000, 2000, 100_000], sizes, metavar="N")
    shares = "shares of annotated sequences, besides 1"
    add("--annotated", [0.25, 0.5], shares, nargs="*", metavar="SHARE")
    methods = [*experiments.METHODS]
    add("--methods", methods, "to compare", choices=methods, metavar="M")
    weights = "to choose from on validation data"
    add("--weights", [1, 3, 10, 30], weights, type=float, metavar="W")
    add("--seeds", 3, "of each method")
    add("--steps", 6000, "of each run of the grid")
    add("--jobs", min(os.cpu_count() or 1, 4), "comparisons at once, on one core each")
    parser.add_argument(
        "--grid-only", action="store_true", help="skip the comparison at full length"
    )


def run_study(args: argparse.Namespace) -> None:
    with storage.lock_folder(args.out):
        _run_grid(args)


def _run_grid(args: argparse.Namespace) -> None:
    if args.jobs < 1:
        raise ValueError(f"--jobs must be at least 1, not {args.jobs}.")
    first = Cell(args.examples[0], 1.0, args.steps)
    grid = {Cell(examples, 1.0, args.steps) for examples in args.examples}
    grid |= {Cell(first.examples, share, args.steps) for share in args.annotated}
    for cell in grid:
        make_splits(cell.examples, cell.annotated)

    # A model this small runs fastest as one single-threaded process for each core.
    os.environ.update(TF_NUM_INTRAOP_THREADS="1", OMP_NUM_THREADS="1")
    spawn = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(
        args.jobs, spawn, _end_with_parent, max_tasks_per_child=1
    )

    def start(cell: Cell, methods: Any, weights: Any) -> Any:
        common = args.out, args.recipe, args.seeds
        return pool.submit(_compare, cell, tuple(methods), weights, *common)

    try:
        jobs = {first: start(first, args.methods, args.weights)}
        if not args.grid_only:
            long = Cell(first.examples, 1.0, None)
            rivals = [m for m in args.methods if m in LONG_METHODS] or args.methods
            jobs[long] = start(long, rivals, {"soft": args.weights})
        compared = jobs[first].result()["methods"]
        tuned = {name: [result["weight"]] for name, result in compared.items()}
        for cell in sorted(grid - {first}, key=lambda cell: cell.name):
            # The baseline reads no annotations, so their share cannot change it.
            methods = [m for m in tuned if m != "baseline" or cell.annotated == 1]
            jobs[cell] = start(cell, methods or tuned, tuned)
        results = {cell: job.result()["methods"] for cell, job in jobs.items()}
    finally:
        pool.shutdown(cancel_futures=True)
    print(write_summary(args.out, results, first))


def _end_with_parent() -> None:
    """Ends this worker if the study is killed, so that its folder is unlocked."""

    def watch(parent: Any) -> None:
        parent.join()
        os._exit(1)

    parent = multiprocessing.parent_process()
    threading.Thread(target=watch, args=[parent], daemon=True).start()


def _compare(
    cell: Cell, methods: Any, weights: Any, out: Path, recipe: str, seeds: int
) -> dict[str, Any]:
    task = make_task(cell.examples, cell.annotated, recipe, cell.steps)
    experiments.start_tensorflow()
    return experiments.compare(task, out / cell.name, methods, seeds, weights=weights)
