"""Trains as `python -m gqa train` does, and also scores on wrong images.

It takes that command's model flags. With --rows, it trains those rows of Table 2, as
`ablate` does. It skips the exports, and runs in one process, to save time.
"""

import argparse
import time
from collections import defaultdict
from dataclasses import replace

import numpy as np

from gqa.api import Backbone, Prepared, read_prepared
from gqa.command.options import features_from
from gqa.command.training import add_training_options, recipe_from
from gqa.preparation.prepared import UNSEEN
from gqa.training import ablation, relations
from gqa.training.task import make_task
from keras_constraints import experiments
from scripts.benchmarks.common import reporting


def with_wrong_images(data: Prepared) -> Prepared:
    """Asks each test image's questions about the next one by name."""
    test = data.splits["test"]
    ordered = sorted({*test.images}, key=data.images.__getitem__)
    following = dict(zip(ordered, np.roll(ordered, -1), strict=True))
    wrong = replace(test, images=np.array([following[n] for n in test.images]))
    return replace(data, splits={**data.splits, "test": wrong})


def with_few_labels(data: Prepared, count: int) -> Prepared:
    """Keeps `count` random questions, a tenth for validation, and their answers."""
    splits, random = dict(data.splits), np.random.default_rng(0)
    for name, size in ("train", count - count // 10), ("validation", count // 10):
        labelled = splits[name].labelled
        kept = np.sort(random.permutation(np.flatnonzero(labelled))[:size])
        splits[name] = splits[name].take(kept, np.isin(range(len(labelled)), kept))
    known = np.unique(splits["train"].answers)
    for name, rows in splits.items():
        codes = np.searchsorted(known, rows.answers).astype("int32")
        codes[~np.isin(rows.answers, known)] = UNSEEN
        splits[name] = replace(rows, answers=codes)
    return replace(data, answers=[data.answers[n] for n in known], splits=splits)


def accuracy(outputs: np.ndarray, split: experiments.Split) -> float:
    return float(np.mean((outputs.argmax(-1) == split.y)[split.scored]))


def measure(
    args: argparse.Namespace, task: experiments.Task, wrong: experiments.Split | None
) -> None:
    from gqa.network.networks import load_run

    methods = [ablation.ROWS[row].method for row in args.rows]
    found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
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
            if wrong:
                outputs = load_run(folder).predict(wrong.x, 256, verbose=0)
                run["test"]["wrong images"] = accuracy(outputs, wrong)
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
        print(f"{name}:", ", ".join(cells), flush=True)


def main(parser: argparse.ArgumentParser) -> None:
    add_training_options(parser)
    reporting.add_seeds(parser)
    parser.add_argument("--rows", type=int, nargs="+", default=[])
    parser.add_argument("--labels", type=int, help="use only so many questions")
    parser.add_argument("--wrong-images", action="store_true", help="score those too")
    text = "the share of training questions that keep their label, as in Figure 4"
    parser.add_argument("--fraction", type=float, default=1.0, help=text)
    args = parser.parse_args()
    data = read_prepared(args.data)
    data = with_few_labels(data, args.labels) if args.labels else data
    names = relations.available(data.splits["train"])
    with features_from(args) as features:
        recipe, record = (
            recipe_from(args, data, features),
            features and features.backbone,
        )
        backbone = Backbone.recorded(record) if record else None
        options = args.fraction, backbone, not args.rows
        task, wrong = make_task(data, features, recipe, names, *options), None
        if args.wrong_images:
            shifted = with_wrong_images(data)
            wrong = make_task(shifted, features, recipe, names, *options).test
        if recipe.MODEL == "blip" and task.test and task.measure:
            prior = task.test.x[0][-1]
            print(
                "untrained:", accuracy(prior, task.test), task.measure(prior, task.test)
            )
        measure(args, replace(task, export=lambda model, folder: None), wrong)
