"""Compares methods on generated arithmetic, with the same steps for each.

So `full` runs without its check. Besides the library's methods there are three with a
part of `full` each, which show what earns its gain. Run it again to resume.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from arith.task import make_task
from keras_constraints import experiments
from scripts.benchmarks.common import reporting

EXAMPLES = 20_000
METHODS = {
    method.name: replace(method, check=False)
    for method in [
        *experiments.METHODS.values(),
        experiments.Method("soft-and-agreement", agree=True),
        experiments.Method("full-without-projection", agree=True, phase_2="full"),
        experiments.Method("full-without-agreement", project=True, phase_2="full"),
    ]
}


def main(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, default=Path("runs/arithmetic"))
    add("--methods", nargs="+", choices=METHODS, default=["baseline", "soft", "full"])
    add("--steps", type=int, help="default: the recipe's")
    add("--weights", type=float, nargs="+", default=[], help="to choose on validation")
    reporting.add_seeds(parser)
    reporting.add_update_docs(parser)
    args = parser.parse_args()
    experiments.start_tensorflow()
    results = experiments.compare(
        make_task(EXAMPLES, steps=args.steps),
        args.out / f"steps-{args.steps or 'default'}",
        [METHODS[name] for name in args.methods],
        args.seeds,
        weights=args.weights,
    )
    rows = []
    for name, result in results["methods"].items():
        accuracy = result["test"]["accuracy"]
        known = (accuracy[key] for key in ("mean", "std") if accuracy[key] is not None)
        rows.append([f"`{name}`", " ± ".join(f"{100 * v:.1f}" for v in known)])
    table = reporting.print_table(["method", "accuracy"], rows)
    if args.update_docs:
        reporting.update_docs("arithmetic", table)
