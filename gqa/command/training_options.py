"""The options that `train` and `ablate` share."""

import argparse
import contextlib
from dataclasses import fields
from pathlib import Path

from gqa.command.options import above_zero, add_features, at_least
from gqa.features import FeatureStore, open_features
from gqa.training.task import LEARNING_RATES, Recipe

_COUNTS = {
    "width": "the size of the GRU and of every hidden layer",
    "word_size": "the size of a word's vector",
    "max_regions": "how many of an image's objects are used; grids are used whole",
    "batch_size": "questions per step",
    "epochs": "of both phases together",
    "distill_epochs": "how many of them go to phase 2",
    "steps_per_epoch": "by default, one pass over the labelled questions",
}


def add_training_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA", help="made by `prepare`")
    parser.add_argument("--out", type=Path, required=True, metavar="FOLDER")
    sight = parser.add_mutually_exclusive_group(required=True)
    add_features(sight)
    sight.add_argument("--blind", action="store_true", help="train without images")
    group = parser.add_argument_group("model and schedule")
    for name, text in _COUNTS.items():
        default = getattr(Recipe, name)
        group.add_argument(
            f"--{name.replace('_', '-')}",
            type=at_least(2 if name == "epochs" else 1),
            metavar="N",
            help=f"{text} (default: {default})" if default else text,
        )
    group.add_argument(
        "--optimizer",
        choices=LEARNING_RATES,
        help="adam's rate decays along a cosine (default: adadelta)",
    )
    group.add_argument(
        "--group-by-image",
        action="store_true",
        help="put an image's questions in the same batch, which is much faster than "
        "plain shuffling",
    )
    rates = ", ".join(f"{rate} for {name}" for name, rate in LEARNING_RATES.items())
    group.add_argument(
        "--learning-rate", type=above_zero(), metavar="RATE", help=f"default: {rates}"
    )


def recipe_from(args: argparse.Namespace) -> Recipe:
    values = {field.name: getattr(args, field.name) for field in fields(Recipe)}
    given = {name: value for name, value in values.items() if value is not None}
    epochs = given.get("epochs", Recipe.epochs)
    given.setdefault("distill_epochs", min(Recipe.distill_epochs, epochs // 2))
    if given["distill_epochs"] >= epochs:
        raise ValueError(
            f"--distill-epochs {given['distill_epochs']} leaves phase 1 none of the "
            f"{epochs} epochs. Lower it, or raise --epochs."
        )
    return Recipe(**given)


def features_from(
    args: argparse.Namespace,
) -> contextlib.AbstractContextManager[FeatureStore | None]:
    return open_features(args.features) if args.features else contextlib.nullcontext()
