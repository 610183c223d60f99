"""`geoqa`: leaves each environment out in turn, and pools the scores."""

import argparse
import json
from pathlib import Path
from typing import Any

from keras_constraints.experiments import RunFolder, start_tensorflow
from nmn.command.training import (
    add_relations,
    add_training_options,
    format_score,
    open_folder,
    recipe_from,
)
from nmn.tasks.geoqa import default_recipe, prepare_geoqa
from nmn.tasks.geoqa_files import read_environments
from nmn.training import folders
from nmn.training.examples import Splits
from nmn.training.recipe import FAMILIES, GUIDED, Recipe


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "geoqa",
        help="score on GeoQA, leaving one environment out",
        description="Trains on all environments but one, and counts the exact answers "
        "in that one, for each in turn. With --out, it then trains on all of them.",
        epilog="With --quantified or --features full, the default of --entropy is 0.1 "
        "for every scorer but guided.",
    )
    parser.add_argument("folder", type=Path, metavar="DIR", help="the folder of GeoQA")
    parser.add_argument(
        "--quantified",
        action="store_true",
        help="GeoQA+Q: questions that start with `is` or `are` take yes or no",
    )
    parser.add_argument(
        "--features",
        choices=("reference", "full"),
        default="reference",
        help="the authors' predicates (the default), or all that the worlds list",
    )
    parser.add_argument(
        "--candidates",
        choices=("parser", "sps"),
        default="parser",
        help="layouts from spaCy's parse (the default), or from the authors' files",
    )
    default = default_recipe("reference", False, GUIDED)
    add_training_options(parser, default, FAMILIES, ("fixed", "rule", GUIDED))
    add_relations(parser, ["equivalence"])
    parser.set_defaults(handler=run)


def run(args: argparse.Namespace) -> None:
    layouts = args.layouts or _resumed_layouts(args) or GUIDED
    recipe = recipe_from(args, default_recipe(args.features, args.quantified, layouts))
    with open_folder(args) as folder:
        _train(args, folder, recipe)


def _resumed_layouts(args: argparse.Namespace) -> str | None:
    """A run that was begun with an earlier default goes on with it."""
    if not (args.resume and args.out and (args.out / folders.SETTINGS).exists()):
        return None
    return folders.read_json(args.out / folders.SETTINGS)["recipe"]["layouts"]


def _train(args: argparse.Namespace, folder: RunFolder | None, recipe: Recipe) -> None:
    environments = read_environments(args.folder)
    data = prepare_geoqa(
        environments, args.features, args.candidates, args.quantified, recipe.layouts
    )
    start_tensorflow()
    from nmn.training import running
    from nmn.training.trainer import Trainer

    names = "features", "candidates", "quantified"
    settings = {"task": "geoqa", **{name: getattr(args, name) for name in names}}
    splits = Splits(data.vocabulary, data.without())
    if finished := running.start(folder, settings, recipe, splits, args.seed):
        for name, score in finished["test"]["folds"].items():
            _show_fold(args, name, score)
        _show_pooled(args, finished["test"])
        return
    trainer, folds = Trainer(recipe, data.vocabulary, data.examples), {}
    for fold, environment in enumerate(environments):
        checkpoint = running.fold_checkpoint(folder, fold)
        trainer.fit(data.without(fold), args.seed, checkpoint=checkpoint)
        name = environment.folder.name
        folds[name] = trainer.score(data.only(fold))
        _show_fold(args, name, folds[name])
    correct, count = sum(f["correct"] for f in folds.values()), len(data.folds)
    pooled = {"accuracy": correct / count, "correct": correct, "questions": count}
    scores = {**pooled, "folds": folds}
    _show_pooled(args, scores)
    if folder:
        running.train(folder, "geoqa", trainer, splits, args.seed, test=scores)


def _show_fold(args: argparse.Namespace, name: str, score: dict[str, Any]) -> None:
    if not args.json:
        print(f"{name}: {format_score(score)}", flush=True)


def _show_pooled(args: argparse.Namespace, scores: dict[str, Any]) -> None:
    print(json.dumps(scores) if args.json else f"pooled: {format_score(scores)}")
