"""Repeats the paper's Figure 3: every method, by examples and by annotated share."""

import argparse
import contextlib
import os
import threading
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context, parent_process
from pathlib import Path
from typing import Any, NamedTuple

from arith.task import make_task
from keras_constraints import experiments, storage

# At full length only `soft`, the strongest rival, has its weight tuned.
LONG_METHODS = ("baseline", "augment", "soft", "full")
Methods = dict[str, Any]
Series = dict[Any, Methods]
FIGURES = {"accuracy": "all test instances", "accuracy_unseen": "unseen sequences"}


class Cell(NamedTuple):
    """One comparison of the study. `steps` is None for the recipe's own number."""

    examples: int
    annotated: float
    steps: int | None

    @property
    def name(self) -> str:
        length = f"steps-{self.steps}" if self.steps else "full-length"
        return f"examples-{self.examples}-annotated-{self.annotated}-{length}"


def run_study(args: argparse.Namespace) -> None:
    first = Cell(args.examples[0], 1.0, args.steps)
    grid = {Cell(examples, 1.0, args.steps) for examples in args.examples}
    grid |= {Cell(first.examples, share, args.steps) for share in args.annotated}

    # A model this small runs fastest as one single-threaded process for each core.
    os.environ.update(TF_NUM_INTRAOP_THREADS="1", OMP_NUM_THREADS="1")
    workers = args.jobs, get_context("spawn"), _end_with_parent
    pool = ProcessPoolExecutor(*workers, max_tasks_per_child=1)

    def start(cell: Cell, methods: Any, weights: Any) -> Any:
        return pool.submit(_compare, args, cell, tuple(methods), weights)

    with storage.lock_folder(args.out), contextlib.ExitStack() as on_exit:
        on_exit.callback(pool.shutdown, cancel_futures=True)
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
        print(_write_summary(args.out, results, first))


def _end_with_parent() -> None:
    """Ends this worker if the study is killed, so that its folder is unlocked."""

    def watch(parent: Any) -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, args=[parent_process()], daemon=True).start()


def _compare(args: argparse.Namespace, cell: Cell, methods: Any, weights: Any) -> Any:
    experiments.start_tensorflow()
    task = make_task(cell.examples, cell.annotated, args.recipe, cell.steps)
    folder = args.out / cell.name
    return experiments.compare(task, folder, methods, args.seeds, weights=weights)


def _write_summary(out: Path, results: dict[Cell, Methods], first: Cell) -> str:
    """Writes `figure.png` and `results.md`, and returns the latter's text."""
    grid = {cell: methods for cell, methods in results.items() if cell.steps}
    by_size = {c.examples: m for c, m in grid.items() if c.annotated == 1}
    # The baseline is run once, and stands for every share.
    shares = {c.annotated: m for c, m in grid.items() if c.examples == first.examples}
    by_share = {share: results[first] | methods for share, methods in shares.items()}
    _draw(out / "figure.png", by_size, by_share, first.examples)
    columns = {f"{size:,}": by_size[size] for size in sorted(by_size)}
    for share in sorted(set(by_share) - {1}):
        columns[f"{first.examples:,}, {share:.0%} annotated"] = by_share[share]
    caption = f"Test accuracy on {{}}, by examples, after {first.steps:,} steps"
    tables = {caption: columns}
    for cell in results.keys() - grid.keys():
        tables["At full length, on {}"] = {f"{cell.examples:,}": results[cell]}
    sections = [
        f"{caption.format(title)}:\n\n{_table(table, key)}"
        for caption, table in tables.items()
        for key, title in FIGURES.items()
    ]
    text = "\n\n".join([*sections, f"Each comparison's report.html is under {out}."])
    (out / "results.md").write_text(text + "\n", "utf-8")
    return text


def _table(columns: dict[str, Methods], key: str) -> str:
    rows = [["method", *columns], ["---"] * (1 + len(columns))]
    for method in next(iter(columns.values())):
        spreads = (methods[method]["test"][key] for methods in columns.values())
        rows.append([method, *map(_percent, spreads)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _percent(spread: dict[str, Any]) -> str:
    known = [spread[name] for name in ("mean", "std") if spread[name] is not None]
    return " ± ".join(f"{100 * value:.1f}" for value in known) or "none"


def _draw(path: Path, by_size: Series, by_share: Series, size: int) -> None:
    from matplotlib.figure import Figure

    figure = Figure((12, 3.8), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True)
    contents = zip([by_size, by_size, by_share], [*FIGURES, "accuracy"], strict=True)
    for panel, (cells, key) in zip(panels, contents, strict=True):
        places = sorted(cells)
        for method in cells[places[0]]:
            spreads = {x: cells[x][method]["test"][key] for x in places}
            known = {x: s for x, s in spreads.items() if s["mean"] is not None}
            means = [100 * s["mean"] for s in known.values()]
            errors = [100 * (s["std"] or 0) for s in known.values()]
            panel.errorbar([*known], means, errors, fmt=".-", capsize=2, label=method)
        if cells is by_size:
            panel.set(xscale="log", xlabel="training examples", title=FIGURES[key])
            panel.minorticks_off()
            panel.set_xticks(places, [f"{x:,}" for x in places])
        else:
            panel.set(xlabel="share of sequences annotated", title=f"{size:,} examples")
            panel.set_xticks(places)
        panel.grid(alpha=0.3)
    panels[0].set(ylabel="test accuracy (%)", ylim=(0, 100))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path, dpi=110)
