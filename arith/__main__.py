"""The command `python -m arith`."""

import argparse
import os
from pathlib import Path
from typing import Any

from arith.data import MAX_EXAMPLES
from arith.study import run_study
from arith.task import DEFAULT_RECIPE, RECIPES, make_task
from keras_constraints import experiments
from keras_constraints.experiments import METHODS, add_command, add_option, number_type

_SIZE = number_type(int, lambda n: 0 < n <= MAX_EXAMPLES, f"from 1 to {MAX_EXAMPLES}")
_RECIPE: Any = {"text": "%(choices)s", "choices": RECIPES, "default": DEFAULT_RECIPE}


def build_parser() -> argparse.ArgumentParser:
    text = "Learn to apply additions and multiplications to a digit."
    return experiments.command_parser("python -m arith", text, _add_train, _add_study)


def _add_train(commands: Any) -> None:
    parser = add_command(commands, "train", train, "train one model into a run folder")
    add_option(parser, "--examples N", "to train on", type=_SIZE, default=20_000)
    add_option(parser, "--out DIR", "default: a new folder under runs/")
    text = "the share of training sequences whose equivalents are known"
    add_option(parser, "--annotated P", text, default=1.0)
    add_option(parser, "--recipe RECIPE", **_RECIPE)
    add_option(parser, "--steps N", "in both phases (default: the recipe's)")
    add_option(parser, "--weight W", "of the equivalence regularizer", type=float)
    experiments.add_run_options(parser)


def _add_study(commands: Any) -> None:
    text = "compare all methods over a grid"
    parser = add_command(commands, "study", run_study, text)
    add_option(parser, "--out DIR", "resumed if it exists", default=Path("runs/study"))
    text = "training set sizes; weights are tuned, and shares varied, at the first"
    sizes = [20_000, 2000, 100_000]
    add_option(parser, "--examples N...", text, type=_SIZE, default=sizes)
    text = "shares of annotated sequences, besides 1"
    add_option(parser, "--annotated P", text, nargs="*", default=[0.25, 0.5])
    add_option(parser, "--methods M...", choices=METHODS, default=[*METHODS])
    text = "to choose from on validation data"
    add_option(parser, "--weights W...", text, type=float, default=[1, 3, 10, 30])
    add_option(parser, "--recipe RECIPE", **_RECIPE)
    add_option(parser, "--seeds N", "of each method", default=3)
    add_option(parser, "--steps N", "of each run of the grid", default=6000)
    text = "comparisons at once, on one core each"
    add_option(parser, "--jobs N", text, default=min(os.cpu_count() or 1, 4))
    add_option(parser, "--grid-only", "skip the comparison at full length")


def train(args: argparse.Namespace) -> None:
    name = f"arith-{args.method}-{args.examples}-{args.seed}"
    args.out = args.out or Path("runs", name)
    with experiments.folder_from_options(args):
        experiments.start_tensorflow()
        task = make_task(args.examples, args.annotated, args.recipe, args.steps)
        test = experiments.run_from_options(task, args)["test"]
    text = f"{args.method}: test accuracy {test['accuracy']:.1%}"
    if (unseen := test["accuracy_unseen"]) is not None:
        text += f", and {unseen:.1%} on unseen sequences"
    print(f"{text}. The run is in {args.out}")


if __name__ == "__main__":
    raise SystemExit(experiments.run_command(build_parser()))
