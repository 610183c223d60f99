"""What the training commands share: their options, run folder and printed scores."""

import argparse
import contextlib
import json
import math
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from gqa.command.options import above_zero, at_least
from keras_constraints.experiments import RunFolder, start_tensorflow
from nmn.training import folders
from nmn.training.examples import Splits
from nmn.training.recipe import EPOCHS, LEARNED_LAYOUTS, Recipe


def add_training_options(
    parser: argparse.ArgumentParser,
    default: Recipe,
    families: Sequence[str],
    other_layouts: Sequence[str] = ("fixed",),
) -> None:
    parser.add_argument(
        "--layouts",
        choices=[*other_layouts, *LEARNED_LAYOUTS],
        help="fixed is the NMN, with no scorer; the last three are the paper's D-NMN, "
        f"by how its scorer learns (default: {default.layouts})",
    )
    parser.add_argument(
        "--entropy",
        type=weight,
        metavar="WEIGHT",
        help="of a bonus for the entropy of the scorer's choice "
        f"(default: {default.entropy:g})",
    )
    parser.add_argument(
        "--modules",
        dest="family",
        choices=families,
        help="softmax is the paper's find and relate, and sigmoid the same with a "
        f"score for each entity (default: {default.family})",
    )
    parser.add_argument(
        "--steps",
        type=at_least(1),
        metavar="N",
        help=f"rounded up to a multiple of {EPOCHS} (default: {default.steps})",
    )
    parser.add_argument("--seed", type=_seed, default=0, metavar="N", help="default: 0")
    parser.add_argument(
        "--out", type=Path, metavar="FOLDER", help="write a run folder, for `ask`"
    )
    again = parser.add_mutually_exclusive_group()
    again.add_argument(
        "--overwrite", action="store_true", help="replace a run in FOLDER"
    )
    again.add_argument(
        "--resume", action="store_true", help="go on with a run in FOLDER"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_relations(parser: argparse.ArgumentParser, names: Sequence[str]) -> None:
    parser.add_argument(
        "--relations",
        nargs="+",
        choices=names,
        metavar="NAME",
        help=f"constrain the question's encoding by {', '.join(names)}",
    )
    parser.add_argument(
        "--weight",
        dest="relation_weight",
        type=above_zero(),
        metavar="WEIGHT",
        help=f"of each relation (default: {Recipe.relation_weight})",
    )


def open_folder(
    args: argparse.Namespace,
) -> contextlib.AbstractContextManager[RunFolder | None]:
    """Enter this before any long work, so that a bad --out is refused at once."""
    if args.out:
        return folders.run_folder(args.out, args.overwrite, args.resume)
    if args.overwrite or args.resume:
        raise ValueError("--resume and --overwrite need a run folder. Add --out.")
    return contextlib.nullcontext()


def recipe_from(args: argparse.Namespace, default: Recipe) -> Recipe:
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


def train_and_report(
    args: argparse.Namespace,
    folder: RunFolder | None,
    task: str,
    recipe: Recipe,
    splits: Splits,
    **settings: Any,
) -> None:
    start_tensorflow()
    from nmn.training import running
    from nmn.training.trainer import Trainer

    scores = running.start(
        folder, {"task": task, **settings}, recipe, splits, args.seed
    )
    if not scores:
        trainer = Trainer(recipe, splits.vocabulary, splits.train)
        scores = running.train(folder, task, trainer, splits, args.seed)
    if args.json:
        others = {name: score for name, score in scores.items() if name != "test"}
        print(json.dumps({**scores["test"], **others}))
        return
    for name, score in scores.items():
        print(f"{name.replace('_', ' ')}: {format_score(score)}")
    if args.out:
        print(f"Wrote {args.out}; see {args.out / folders.REPORT}")


def format_score(score: dict[str, Any]) -> str:
    return f"{score['accuracy']:.1%} ({score['correct']} of {score['questions']})"


def weight(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"give a number of 0 or more, not {text!r}")
    return float(text)


def _seed(text: str) -> int:
    if (seed := at_least(0)(text)) >= 2**32:
        raise argparse.ArgumentTypeError(f"give a number below 2**32, not {text!r}")
    return seed
