"""Trains, measures and exports a model, with constraints on the question's embedding.

With a cluster in TF_CONFIG, this is one of its workers.
"""

import argparse
import contextlib
import os
from dataclasses import replace

from gqa.command import options, training_options
from gqa.command.options import above_zero, add_count, add_flag, at_least
from gqa.outputs import warn
from gqa.photographs.backbone import Backbone
from gqa.preparation.prepared import Rows, read_prepared
from gqa.training import relations
from gqa.training.recipes import CompactRecipe
from keras_constraints import experiments
from keras_constraints.experiments import METHODS, RunFolder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    training_options.add_training_options(parser)
    parser.add_argument(
        "--method", choices=METHODS, default="full", help="default: full"
    )
    kinds = relations.WEIGHTS
    text = f"any of {', '.join(kinds)} (default: all that the data has)"
    parser.add_argument(
        "--relations", nargs="+", choices=kinds, metavar="NAME", help=text
    )
    text = "use the paper's weights of 0.5, 0.1 and 0.1 times this, not automatic ones"
    parser.add_argument("--weight", type=above_zero(), metavar="FACTOR", help=text)
    add_count(parser, "--seed", 0, "the same seed gives the same model", least=0)
    text = "share each batch among N local GPUs (default: 1, or under TF_CONFIG, all)"
    parser.add_argument("--devices", type=at_least(1), metavar="N", help=text)
    add_flag(parser, "--no-check", "do not also train a model without the relations")
    again = parser.add_mutually_exclusive_group()
    options.add_overwrite(again)
    add_flag(again, "--resume", "go on with an interrupted run")


def run(args: argparse.Namespace) -> None:
    folder = RunFolder(args.out, overwrite=args.overwrite, resume=args.resume)
    # Of workers, only the chief locks it, once it can tell the others of a refusal.
    with contextlib.nullcontext() if os.environ.get("TF_CONFIG") else folder:
        try:
            _train(args)
        except ValueError as error:
            if not args.resume or args.weight or "other data" not in str(error):
                raise
            hint = "If it began with the paper's weights, pass --weight 1, or its own."
            raise ValueError(f"{error} {hint}") from None


def _train(args: argparse.Namespace) -> None:
    data = read_prepared(args.data)
    names = _choose_relations(args, data.splits["train"])
    with training_options.features_from(args) as features:
        recipe = training_options.recipe_from(args, data, features)
        record = features and features.backbone
        backbone = Backbone.recorded(record) if record else None
        experiments.start_tensorflow()
        from gqa.training.devices import choose_strategy
        from gqa.training.task import make_task

        strategy = choose_strategy(args.devices)
        task = make_task(data, features, recipe, names, 1.0, backbone, not args.weight)
        method = METHODS[args.method]
        method = replace(method, check=method.check and not args.no_check)
        is_paper_model = not isinstance(recipe, CompactRecipe)
        if is_paper_model and args.method == "full" and not args.weight:
            # With automatic weights, it validates better if phase 1 does not project.
            method = replace(
                method,
                constraints=lambda *_: relations.make_constraints(names, None, False),
            )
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
    if strategy is None or strategy.extended.should_checkpoint:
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
        warn(
            f"{args.data} has no relations, so this trains a plain baseline. They "
            "come from GQA's official files, or a table's groups and --pairs."
        )
    return names
