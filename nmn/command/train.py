"""The training commands `geoqa`, `shapes` and `gqa`."""

import argparse
import contextlib
import json
import math
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import msgspec

from gqa.command.options import above_zero, at_least
from gqa.features import open_features
from gqa.preparation.prepared import read_prepared
from gqa.training import relations
from keras_constraints.experiments import RunFolder, start_tensorflow
from nmn.layouts.candidates import VQA
from nmn.tasks import geoqa, regions, shapes
from nmn.tasks.geoqa_files import read_environments
from nmn.training import folders
from nmn.training.examples import Splits
from nmn.training.recipe import EPOCHS, FAMILIES, GUIDED, LEARNED_LAYOUTS, Recipe


def add_parsers(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "geoqa",
        help="score on GeoQA, leaving one environment out",
        description="Trains on all environments but one, and counts the exact answers "
        "in that one, for each in turn. With --out, it then trains on all of them.",
        epilog="With --quantified or --features full, the default of --entropy is 0.1 "
        "for every scorer but guided.",
    )
    parser.set_defaults(handler=_run_geoqa)
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="the folder of GeoQA")
    quantified = "GeoQA+Q: questions that start with `is` or `are` take yes or no"
    add("--quantified", action="store_true", help=quantified)
    features = "the authors' predicates (the default), or all that the worlds list"
    add("--features", choices=("reference", "full"), default="reference", help=features)
    candidates = "layouts from spaCy's parse (the default), or from the authors' files"
    add("--candidates", choices=("parser", "sps"), default="parser", help=candidates)
    recipe = geoqa.default_recipe("reference", False, GUIDED)
    _add_options(parser, recipe, FAMILIES, ["equivalence"], ["rule", GUIDED])

    parser = subparsers.add_parser(
        "shapes",
        help="train and score on SHAPES",
        description="Generates an image for each row of train.large, trains on them, "
        "keeps the epoch that is best on the real val, and scores the real test.",
    )
    parser.set_defaults(handler=_run_shapes)
    parser.add_argument("folder", type=Path, metavar="DIR", help="the files of SHAPES")
    _add_options(parser, shapes.RECIPE, FAMILIES)

    parser = subparsers.add_parser(
        "gqa",
        help="train and score on prepared questions about images",
        description="Trains on an image's regions, with the question passthrough, and "
        "keeps the epoch that validates best.",
        epilog="On features from `python -m gqa extract`, the defaults are --modules "
        "vqa, the paper's network for photographs, and "
        f"--steps for {regions.PHOTOGRAPH_PASSES} passes over the questions.",
    )
    parser.set_defaults(handler=_run_gqa)
    add, width = parser.add_argument, f"(default: {regions.RECIPE.width})"
    add("data", type=Path, metavar="DATA", help="made by `python -m gqa prepare`")
    add("--features", type=Path, required=True, metavar="PATH", help="as for gqa train")
    add("--width", type=at_least(1), metavar="N", help=f"of all layers {width}")
    _add_options(parser, regions.RECIPE, ("sigmoid", "softmax", VQA), relations.WEIGHTS)


def _add_options(
    parser: argparse.ArgumentParser,
    default: Recipe,
    families: Sequence[str],
    constraints: Any = (),
    layouts: Sequence[str] = (),
) -> None:
    add = parser.add_argument
    add(
        "--layouts",
        choices=["fixed", *layouts, *LEARNED_LAYOUTS],
        default=default.layouts,
        help="fixed is the NMN, with no scorer; the last three are the paper's D-NMN, "
        "by how its scorer learns (default: %(default)s)",
    )
    entropy = f"of a bonus for the scorer's entropy (default: {default.entropy:g})"
    add("--entropy", type=weight, metavar="WEIGHT", help=entropy)
    add(
        "--modules",
        dest="family",
        choices=families,
        help="softmax is the paper's find and relate, and sigmoid the same with a "
        f"score for each entity (default: {default.family})",
    )
    steps = f"rounded up to a multiple of {EPOCHS} (default: {default.steps})"
    add("--steps", type=at_least(1), metavar="N", help=steps)
    add("--seed", type=_seed, default=0, metavar="N", help="default: 0")
    add("--out", type=Path, metavar="FOLDER", help="write a run folder, for `ask`")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--overwrite", action="store_true", help="replace a run in FOLDER")
    either("--resume", action="store_true", help="go on with a run in FOLDER")
    add("--json", action="store_true", help="print one JSON object")
    if constraints:
        use = "constrain the question's encoding by %(choices)s"
        add("--relations", nargs="+", choices=[*constraints], metavar="NAME", help=use)
        add(
            "--weight",
            dest="relation_weight",
            type=above_zero(),
            metavar="WEIGHT",
            help=f"of each relation (default: {Recipe.relation_weight})",
        )


def _run_geoqa(args: argparse.Namespace) -> None:
    default = geoqa.default_recipe(args.features, args.quantified, args.layouts)
    recipe, names = _recipe(args, default), ("features", "candidates", "quantified")
    settings = {name: getattr(args, name) for name in names}
    with _open_folder(args) as folder:
        environments = read_environments(args.folder)
        data = geoqa.prepare_geoqa(environments, **settings, layouts=recipe.layouts)
        folds = {
            environment.folder.name: (data.without(fold), data.only(fold))
            for fold, environment in enumerate(environments)
        }
        splits = Splits(data.vocabulary, data.without(), folds=folds)
        _train(args, folder, recipe, splits, task="geoqa", **settings)


def _run_shapes(args: argparse.Namespace) -> None:
    recipe = _recipe(args, shapes.RECIPE)
    with _open_folder(args) as folder:
        splits = shapes.prepare_shapes(args.folder, recipe.layouts, args.seed)
        _train(args, folder, recipe, splits, task="shapes")


def _run_gqa(args: argparse.Namespace) -> None:
    recipe = _recipe(args, regions.RECIPE)
    with _open_folder(args) as folder:
        data = read_prepared(args.data)
        for name in recipe.relations:
            relations.require(data.splits["train"], name, "--relations")
        with open_features(args.features) as features:
            backbone = features.backbone
            if (args.family or (backbone and VQA)) == VQA:
                recipe = _recipe(args, regions.photograph_recipe(data))
            splits = regions.prepare_gqa(data, features, recipe)
            made_by = {"backbone": msgspec.to_builtins(backbone)} if backbone else {}
            _train(args, folder, recipe, splits, task="gqa", **made_by)


def _open_folder(args: argparse.Namespace) -> Any:
    """Opens --out. Enter it before any long work, so a bad one is refused at once."""
    if args.out:
        return folders.run_folder(args.out, args.overwrite, args.resume)
    if args.overwrite or args.resume:
        raise ValueError("--resume and --overwrite need a run folder. Add --out.")
    return contextlib.nullcontext()


def _recipe(args: argparse.Namespace, default: Recipe) -> Recipe:
    values = {field.name: getattr(args, field.name, None) for field in fields(Recipe)}
    given = {name: value for name, value in values.items() if value is not None}
    if "relations" in given:
        given["relations"] = tuple(sorted(set(given["relations"])))
    elif "relation_weight" in given:
        raise ValueError("--weight has no effect without --relations. Add those.")
    recipe = replace(default, **given)
    remedy = f"with --layouts {recipe.layouts} there is none. Drop one of them."
    if recipe.relations and not recipe.has_encoder:
        raise ValueError(f"--relations needs a question encoder, and {remedy}")
    if args.entropy and not recipe.has_scorer:
        raise ValueError(f"--entropy needs a layout scorer, and {remedy}")
    return recipe if recipe.has_scorer else replace(recipe, entropy=0.0)


def _train(
    args: argparse.Namespace,
    folder: RunFolder | None,
    recipe: Recipe,
    splits: Splits,
    **settings: Any,
) -> None:
    """Trains, and prints the scores."""
    start_tensorflow()
    from nmn.training.running import run

    scores = run(folder, settings, recipe, splits, args.seed)
    if args.json:
        print(json.dumps(scores.pop("test") | scores))
        return
    if splits.folds:
        scores = scores["test"]["folds"] | {"pooled": scores["test"]}
    for name, score in scores.items():
        counts = f"({score['correct']} of {score['questions']})"
        shown = name if splits.folds else name.replace("_", " ")
        print(f"{shown}: {score['accuracy']:.1%} {counts}")
    if args.out:
        print(f"Wrote {args.out}; see {args.out / folders.REPORT}")


def weight(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"give a number of 0 or more, not {text!r}")
    return float(text)


def _seed(text: str) -> int:
    if (seed := at_least(0)(text)) >= 2**32:
        raise argparse.ArgumentTypeError(f"give a number below 2**32, not {text!r}")
    return seed
