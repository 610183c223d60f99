"""`gqa`: trains on prepared GQA data."""

import argparse
from pathlib import Path
from typing import Any

import msgspec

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
from nmn.layouts.candidates import VQA
from nmn.tasks.regions import PHOTOGRAPH_PASSES, RECIPE, photograph_recipe, prepare_gqa


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "gqa",
        help="train and score on prepared questions about images",
        description="Trains on an image's regions, with the question passthrough, and "
        "keeps the epoch that validates best.",
        epilog="On features from `python -m gqa extract`, the defaults are --modules "
        "vqa, the paper's network for photographs, and "
        f"--steps for {PHOTOGRAPH_PASSES} passes over the questions.",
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
    add_training_options(parser, RECIPE, ("sigmoid", "softmax", VQA))
    add_relations(parser, [*relations.WEIGHTS])
    parser.set_defaults(handler=run)


def run(args: argparse.Namespace) -> None:
    recipe = recipe_from(args, RECIPE)
    with open_folder(args) as folder:
        data = read_prepared(args.data)
        for name in recipe.relations:
            relations.require(data.splits["train"], name, "--relations")
        with open_features(args.features) as features:
            backbone = features.backbone
            if (args.family or (backbone and VQA)) == VQA:
                recipe = recipe_from(args, photograph_recipe(data))
            splits = prepare_gqa(data, features, recipe)
            made_by = {"backbone": msgspec.to_builtins(backbone)} if backbone else {}
            train_and_report(args, folder, "gqa", recipe, splits, **made_by)
