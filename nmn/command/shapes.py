"""`shapes`: trains on generated images, and scores on the real ones."""

import argparse
from pathlib import Path
from typing import Any

from nmn.command.training import (
    add_training_options,
    open_folder,
    recipe_from,
    train_and_report,
)
from nmn.tasks.shapes import RECIPE, prepare_shapes
from nmn.training.recipe import FAMILIES


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "shapes",
        help="train and score on SHAPES",
        description="Generates an image for each row of train.large, trains on them, "
        "keeps the epoch that is best on the real val, and scores the real test.",
    )
    parser.add_argument("folder", type=Path, metavar="DIR", help="the files of SHAPES")
    add_training_options(parser, RECIPE, FAMILIES)
    parser.set_defaults(handler=run)


def run(args: argparse.Namespace) -> None:
    recipe = recipe_from(args, RECIPE)
    with open_folder(args) as folder:
        splits = prepare_shapes(args.folder, recipe.layouts, args.seed)
        train_and_report(args, folder, "shapes", recipe, splits)
