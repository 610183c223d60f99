"""Measures what phase 2 adds on a table, beside self-training without relations.

It takes the flags of `keras-constraints fit` that read a table, and uses that command's
defaults. Run it again with the same --out to resume.
"""

import argparse
import dataclasses
import statistics
from pathlib import Path
from typing import Any

import keras_constraints as kc
from keras_constraints import experiments
from keras_constraints.cli.options import add_table_options, table_from_options
from keras_constraints.text.task import table_task

SELF_TRAINING = "self-training"


def run(task: experiments.Task, method: str, seed: int, out: Path) -> dict[str, Any]:
    folder = out / method / f"seed-{seed}"
    if method == SELF_TRAINING:
        # The same two phases, with no relation among the training rows.
        unrelated = kc.Relations(len(task.train.y))
        train = dataclasses.replace(task.train, relations=unrelated)
        task = dataclasses.replace(task, train=train, distill_arguments={"teach": True})
        method = "full"
    return experiments.run(task, folder, method, seed, resume=True, verbose=False)


def figures(metrics: dict[str, Any], split: str, name: str) -> list[float]:
    first, last = metrics["phases"][0], metrics["phases"][-1]
    rules = last["audit"][split]["rules"].values()
    count = sum(rule["count"] for rule in rules) or 1
    scores = last["scores"][split]
    return [
        first["scores"][split][name],
        scores[name],
        scores.get(f"{name}_reconciled", scores[name]),
        *(sum(rule[how] for rule in rules) / count for how in ("alone", "reconciled")),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_table_options(parser)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3, help="at least 2")
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    parser.add_argument(
        "--methods",
        nargs="+",
        choices=[SELF_TRAINING, *experiments.METHODS],
        default=["baseline", SELF_TRAINING, "full"],
    )
    args = parser.parse_args()
    task = table_task(table_from_options(args))
    print(
        "| method | figure | after phase 1 | alone | reconciled | rules broken alone "
        "| reconciled |\n|---|---|---|---|---|---|---|"
    )
    for method in args.methods:
        runs = [run(task, method, seed, args.out) for seed in range(args.seeds)]
        for name in sorted({"accuracy", "f1"}.intersection(runs[0][args.split])):
            cells = [
                f"{100 * statistics.mean(values):.1f} ± "
                f"{100 * statistics.stdev(values):.1f}"
                for values in zip(
                    *(figures(m, args.split, name) for m in runs), strict=True
                )
            ]
            print(f"| {method} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
