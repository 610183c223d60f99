"""Compares methods on generated arithmetic, with the same steps for each.

So `full` runs without its check. Besides the library's methods there are three with a
part of `full` each, which show what earns its gain. Run it again to resume.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from arith.task import make_task
from keras_constraints import experiments
from scripts.benchmarks.common import reporting

METHODS = {
    method.name: replace(method, check=False)
    for method in [
        *experiments.METHODS.values(),
        experiments.Method("soft-and-agreement", agree=True),
        experiments.Method("full-without-projection", agree=True, phase_2="full"),
        experiments.Method("full-without-agreement", project=True, phase_2="full"),
    ]
}


def accuracies(args: argparse.Namespace, examples: int, method: str) -> list[float]:
    """Returns each seed's test accuracy, in percent."""
    task = make_task(examples, steps=args.steps)
    folder = args.out / f"examples-{examples}-steps-{args.steps or 'default'}" / method
    runs = (
        experiments.run(task, folder / f"seed-{n}", METHODS[method], n, resume=True)
        for n in range(args.seeds)
    )
    return [100 * run["test"]["accuracy"] for run in runs]


def draw(path: Path, sizes: list[int], results: dict[str, list[list[float]]]) -> None:
    """Draws a bar for each size and method, and a dot for each seed."""
    figure = Figure((7, 3.2), layout="constrained")
    panel, width = figure.subplots(), 0.8 / len(results)
    for number, (method, values) in enumerate(results.items()):
        places = np.arange(len(sizes)) - 0.4 + (number + 0.5) * width
        panel.bar(places, np.mean(values, axis=1), 0.9 * width, label=method)
        panel.plot(places, values, "k.", markersize=3)
    panel.set_xticks(range(len(sizes)), [f"{size:,} examples" for size in sizes])
    panel.set(ylabel="test accuracy (%)", ylim=(0, 100))
    figure.legend(loc="outside right center")
    figure.savefig(path, dpi=110, metadata={"Software": None})


def main(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, default=Path("runs/arithmetic"))
    add("--methods", nargs="+", choices=METHODS, default=["baseline", "soft", "full"])
    add("--examples", type=int, nargs="+", default=[20_000])
    add("--steps", type=int, help="default: the recipe's")
    add("--figure", type=Path, help="a picture to draw the results in")
    reporting.add_seeds(parser)
    reporting.add_update_docs(parser)
    args = parser.parse_args()
    experiments.start_tensorflow()
    results = {m: [accuracies(args, n, m) for n in args.examples] for m in args.methods}
    table = reporting.print_table(
        ["method", *(f"{size:,} examples" for size in args.examples)],
        ([f"`{m}`", *map(reporting.mean_std, found)] for m, found in results.items()),
    )
    if args.figure:
        draw(args.figure, args.examples, results)
    if args.update_docs:
        reporting.update_docs("arithmetic", table)
