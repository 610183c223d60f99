"""`train`: one model, into one run folder."""

import argparse
import contextlib
import os
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

from gqa.command.options import above_zero, add_overwrite, at_least
from gqa.command.training_options import (
    add_training_options,
    features_from,
    recipe_from,
)
from gqa.photographs.backbone import Backbone
from gqa.preparation.prepared import Rows, read_prepared
from gqa.training import relations, weighting
from gqa.training.recipes import CompactRecipe
from gqa.training.task import make_task
from keras_constraints import experiments


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "train",
        help="train, measure and export a model",
        description="Trains a model that attends to the image, with "
        "constraints on the question's embedding. With a cluster in TF_CONFIG, this "
        "is one of its workers.",
    )
    add_training_options(parser)
    parser.add_argument(
        "--method", choices=experiments.METHODS, default="full", help="default: full"
    )
    parser.add_argument(
        "--relations",
        nargs="+",
        choices=relations.WEIGHTS,
        metavar="NAME",
        help=f"any of {', '.join(relations.WEIGHTS)} (default: all that the data has)",
    )
    parser.add_argument(
        "--weight",
        type=above_zero(),
        metavar="FACTOR",
        help="use the paper's weights of 0.5, 0.1 and 0.1, times this (default: "
        "automatic weights)",
    )
    parser.add_argument("--seed", type=at_least(0), default=0, help="default: 0")
    parser.add_argument(
        "--devices",
        type=at_least(1),
        metavar="N",
        help="share each batch among N of this machine's GPUs (default: 1, or under "
        "TF_CONFIG, all)",
    )
    parser.add_argument(
        "--no-check",
        action="store_true",
        help="do not also train a model without the relations",
    )
    again = parser.add_mutually_exclusive_group()
    add_overwrite(again)
    again.add_argument(
        "--resume", action="store_true", help="go on with an interrupted run"
    )


def run(args: argparse.Namespace) -> None:
    folder = experiments.RunFolder(
        args.out, overwrite=args.overwrite, resume=args.resume
    )
    # Of workers, only the chief locks it, once it can tell the others of a refusal.
    with contextlib.nullcontext() if os.environ.get("TF_CONFIG") else folder:
        try:
            _train(args)
        except ValueError as error:
            if not args.resume or args.weight or "other data" not in str(error):
                raise
            remedy = (
                "If it began with the paper's weights, pass --weight 1, or its own."
            )
            raise ValueError(f"{error} {remedy}") from None


def _train(args: argparse.Namespace) -> None:
    data = read_prepared(args.data)
    names = _choose_relations(args, data.splits["train"])
    with features_from(args) as features:
        recipe, backbone = recipe_from(args, data, features), None
        if features and features.backbone:
            backbone = Backbone.recorded(features.backbone)
        # The compact model makes tensors, and devices must be chosen before that.
        prepare = partial(make_task, data, features, recipe, names, backbone=backbone)
        task = None if isinstance(recipe, CompactRecipe) else prepare()
        experiments.start_tensorflow()
        from gqa.training.devices import choose_strategy, is_chief

        strategy = choose_strategy(args.devices)
        task = task or prepare()
        if args.weight is None:
            task = weighting.with_automatic_weights(task, names)
        method = experiments.METHODS[args.method]
        method = replace(method, check=method.check and not args.no_check)
        metrics = experiments.run(
            task,
            args.out,
            method,
            args.seed,
            weight=args.weight,
            overwrite=args.overwrite,
            resume=args.resume,
            strategy=strategy,
        )
    if metrics.get("check"):
        print(metrics["verdict"])
    for split in ("validation", "test"):
        figures = {k: v for k, v in metrics[split].items() if v is not None}
        print(f"{split}:", ", ".join(f"{k} {v:.2%}" for k, v in figures.items()))
    if is_chief(strategy):
        print(f"Wrote {args.out}; see {args.out / 'report.html'}")


def _choose_relations(args: argparse.Namespace, rows: Rows) -> list[str]:
    for name in args.relations or ():
        relations.require(rows, name, "--relations")
    names = [n for n in relations.available(rows) if n in (args.relations or [n])]
    if args.method == "augment":
        relations.require(rows, relations.EQUIVALENCE, "--method augment")
        if relations.EQUIVALENCE not in names:
            raise ValueError("--method augment needs equivalence among --relations.")
    if not names and args.method != "baseline":
        warnings.warn(
            f"{args.data} has no relations, so this trains a plain baseline. They "
            "come from GQA's official files, or a table's groups and --pairs.",
            stacklevel=1,
        )
    return names
