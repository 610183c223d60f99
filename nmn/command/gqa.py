"""`gqa`: trains on prepared GQA data."""

import argparse
from pathlib import Path
from typing import Any

from gqa.command.options import at_least
from gqa.features import open_features
from gqa.preparation.prepared import read_prepared
from gqa.training import relations
from nmn.command.training import (
    add_relations,
    add_training_options,
    open_folder,
    recipe_from,
    train_and_report,
)
from nmn.tasks.regions import RECIPE, prepare_gqa


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "gqa",
        help="train and score on prepared GQA data",
        description="Trains on an image's regions, with the question passthrough, and "
        "keeps the epoch that validates best.",
    )
    parser.add_argument(
        "data", type=Path, metavar="DATA", help="made by `python -m gqa prepare`"
    )
    parser.add_argument(
        "--features",
        type=Path,
        required=True,
        metavar="PATH",
        help="as for `python -m gqa train`",
    )
    parser.add_argument(
        "--width",
        type=at_least(1),
        metavar="N",
        help=f"of the encoder and the modules (default: {RECIPE.width})",
    )
    add_training_options(parser, RECIPE, ("sigmoid", "softmax"))
    add_relations(parser, [*relations.WEIGHTS])
    parser.set_defaults(handler=run)


def run(args: argparse.Namespace) -> None:
    recipe = recipe_from(args, RECIPE)
    with open_folder(args) as folder:
        data = read_prepared(args.data)
        for name in recipe.relations:
            relations.require(data.splits["train"], name, "--relations")
        with open_features(args.features) as features:
            splits = prepare_gqa(data, features, recipe)
            train_and_report(args, folder, "gqa", recipe, splits)
