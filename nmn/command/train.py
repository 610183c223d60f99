"""The training commands `geoqa`, `shapes` and `gqa`."""

import argparse
import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import fields, replace
from functools import partial
from typing import Any

import msgspec

from gqa.api import RELATION_WEIGHTS, open_features, read_prepared, require_relation
from keras_constraints import experiments
from keras_constraints.experiments import add_command, add_option, folder_from_options
from nmn.layouts.candidates import VQA
from nmn.tasks import geoqa, regions, shapes
from nmn.tasks.geoqa_files import read_environments
from nmn.training.examples import Splits
from nmn.training.folders import FORMAT, NETWORK, REPORT
from nmn.training.recipe import EPOCHS, FAMILIES, GUIDED, LEARNED_LAYOUTS, Recipe

_GEOQA = """Score on GeoQA, leaving one environment out.
It trains on all environments but one, and counts the exact answers in that one, for
each in turn. With --out, it then trains on all of them. With --quantified or
--features full, the default of --entropy is 0.1 for every scorer but guided."""
_SHAPES = """Train and score on SHAPES.
It generates an image for each row of train.large, trains on them, keeps the epoch that
is best on the real val, and scores the real test."""
_GQA = f"""Train and score on prepared questions about images.
It trains on an image's regions, with the question passthrough, and keeps the epoch
that validates best. On features from `python -m gqa extract`, the defaults are
--modules vqa, the paper's network for photographs, and --steps for
{regions.PHOTOGRAPH_PASSES} passes over the questions."""
# The recipe, the data, and the other settings that a run records.
_Task = tuple[Recipe, Splits, dict[str, Any]]


def add_parsers(subparsers: Any) -> None:
    parser = add_command(subparsers, "geoqa", partial(_train, _open_geoqa), _GEOQA)
    add = partial(add_option, parser)
    add("folder DIR", "the folder of GeoQA")
    add("--quantified", "GeoQA+Q: a question starting with is or are takes yes or no")
    features = "reference, the authors' predicates, or full, all that the worlds list"
    add("--features SET", features, choices=("reference", "full"), default="reference")
    candidates = "layouts from spaCy's parser, or from the authors' sps files"
    add("--candidates FROM", candidates, choices=("parser", "sps"), default="parser")
    recipe = geoqa.default_recipe("reference", False, GUIDED)
    _add_options(parser, recipe, FAMILIES, ["equivalence"], ["rule", GUIDED])

    parser = add_command(subparsers, "shapes", partial(_train, _open_shapes), _SHAPES)
    add_option(parser, "folder DIR", "the files of SHAPES")
    _add_options(parser, shapes.RECIPE, FAMILIES)

    parser = add_command(subparsers, "gqa", partial(_train, _open_gqa), _GQA)
    add_option(parser, "data DATA", "made by `python -m gqa prepare`")
    add_option(parser, "--features PATH", "as for gqa train", required=True)
    add_option(parser, "--width N", f"of all layers (default: {regions.RECIPE.width})")
    _add_options(parser, regions.RECIPE, ("sigmoid", "softmax", VQA), RELATION_WEIGHTS)


def _add_options(
    parser: argparse.ArgumentParser,
    default: Recipe,
    families: Sequence[str],
    constraints: Any = (),
    layouts: Sequence[str] = (),
) -> None:
    add = partial(add_option, parser)
    layout = "%(choices)s: fixed is the NMN, with no scorer; the last three are the "
    layout += "paper's D-NMN, by how its scorer learns"
    choices = ["fixed", *layouts, *LEARNED_LAYOUTS]
    add("--layouts NAME", layout, choices=choices, default=default.layouts)
    entropy = f"of a bonus for the scorer's entropy (default: {default.entropy:g})"
    weight = experiments.number_type(float, lambda x: x >= 0, "a number of 0 or more")
    add("--entropy WEIGHT", entropy, type=weight)
    modules = "%(choices)s: softmax is the paper's find and relate, and sigmoid the "
    modules += f"same with a score for each entity (default: {default.family})"
    add("--modules NAME", modules, dest="family", choices=families)
    add("--steps N", f"rounded up to a multiple of {EPOCHS} (default: {default.steps})")
    add("--out FOLDER", "write a run folder, for `ask`")
    experiments.add_run_options(parser, methods=False)
    add("--json", "print one JSON object")
    if constraints:
        use = "constrain the question's encoding by %(choices)s"
        add("--relations NAME...", use, choices=[*constraints])
        each = f"of each relation (default: {Recipe.relation_weight})"
        add("--weight WEIGHT", each, dest="relation_weight")


def _open_geoqa(args: argparse.Namespace, files: ExitStack) -> _Task:
    default = geoqa.default_recipe(args.features, args.quantified, args.layouts)
    recipe, names = _recipe(args, default), ("features", "candidates", "quantified")
    settings = {name: getattr(args, name) for name in names}
    environments = read_environments(args.folder)
    data = geoqa.prepare_geoqa(environments, **settings, layouts=recipe.layouts)
    places = enumerate(environment.folder.name for environment in environments)
    folds = {name: (data.without(fold), data.only(fold)) for fold, name in places}
    splits = Splits(data.vocabulary, data.without(), folds=folds)
    return recipe, splits, {"task": "geoqa", **settings}


def _open_shapes(args: argparse.Namespace, files: ExitStack) -> _Task:
    recipe = _recipe(args, shapes.RECIPE)
    splits = shapes.prepare_shapes(args.folder, recipe.layouts, args.seed)
    return recipe, splits, {"task": "shapes"}


def _open_gqa(args: argparse.Namespace, files: ExitStack) -> _Task:
    recipe, data = _recipe(args, regions.RECIPE), read_prepared(args.data)
    for name in recipe.relations:
        require_relation(data.splits["train"], name, "--relations")
    features = files.enter_context(open_features(args.features))
    backbone = features.backbone
    if (args.family or (backbone and VQA)) == VQA:
        recipe = _recipe(args, regions.photograph_recipe(data))
    made_by = {"backbone": msgspec.to_builtins(backbone)} if backbone else {}
    splits = regions.prepare_gqa(data, features, recipe)
    return recipe, splits, {"task": "gqa", **made_by}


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


def _train(open_task: Callable[..., _Task], args: argparse.Namespace) -> None:
    """Trains, and prints the scores. A bad --out is refused before any long work."""
    with ExitStack() as files:
        folder = None
        if args.out:
            folder = folder_from_options(args, kind=FORMAT, legacy_files=[NETWORK])
            files.enter_context(folder)
        elif args.overwrite or args.resume:
            raise ValueError("--resume and --overwrite need a run folder. Add --out.")
        recipe, splits, settings = open_task(args, files)
        experiments.start_tensorflow()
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
        print(f"Wrote {args.out}; see {args.out / REPORT}")
