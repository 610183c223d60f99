"""Trains as `python -m gqa train` does, and also scores on wrong images.

It takes that command's model flags. With --rows, it trains those rows of Table 2, as
`ablate` does. It skips the exports, and runs in one process, to save time.
"""

import argparse
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

import keras_constraints as kc
from gqa.command.options import features_from
from gqa.command.training import add_training_options, recipe_from
from gqa.preparation.prepared import read_prepared
from gqa.training import ablation, relations
from gqa.training.task import make_task
from keras_constraints import experiments
from scripts.benchmarks.common import reporting


def wrong_image_accuracy(run: Path, test: experiments.Split) -> float:
    """Each image's questions are asked about the next test image."""
    from gqa.network.networks import load_run

    own, images, *others = test.x
    distinct, numbers = np.unique(images.places, return_inverse=True)
    wrong = kc.SharedArray(images.source, np.roll(distinct, -1)[numbers])
    scores = load_run(run).predict((own, wrong, *others), 256, verbose=0)
    return float(np.mean((scores.argmax(-1) == test.y)[test.scored]))


def measure(args: argparse.Namespace, task: experiments.Task) -> None:
    methods = [ablation.ROWS[row].method for row in args.rows]
    found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    assert task.test
    for seed in range(args.seeds):
        for method in methods or [experiments.METHODS["full"]]:
            folder, started = args.out / f"{method.name}-{seed}", time.process_time()
            run = experiments.run(
                task, folder, method, seed, resume=True, verbose=False
            )
            scored = {method.name: run}
            if run["check"]:
                first, second, *_ = run["check"]["attempts"]
                scored |= {"baseline": first, "full, unchecked": second}
            if not (methods or args.blind):
                run["test"]["wrong images"] = wrong_image_accuracy(folder, task.test)
            for name, scores in scored.items():
                figures = {"validation": scores["validation"]["accuracy"]}
                for figure, value in (figures | scores["test"]).items():
                    if value is not None:
                        found[name][figure].append(100 * value)
            seconds = time.process_time() - started
            print(folder, run["validation"], f"{seconds:.0f} CPU s", flush=True)
    for name, columns in found.items():
        cells = (
            f"{figure} {reporting.mean_std(values)}"
            for figure, values in columns.items()
        )
        print(f"{name}:", ", ".join(cells))


def main(parser: argparse.ArgumentParser) -> None:
    add_training_options(parser)
    reporting.add_seeds(parser)
    parser.add_argument("--rows", type=int, nargs="+", default=[])
    args = parser.parse_args()
    data = read_prepared(args.data)
    names = relations.available(data.splits["train"])
    with features_from(args) as features:
        recipe = recipe_from(args, data, features)
        task = make_task(data, features, recipe, names, automatic_weights=not args.rows)
        measure(args, replace(task, export=lambda model, folder: None))
