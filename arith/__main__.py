"""The command `python -m arith`."""

import argparse
import dataclasses
import sys
from pathlib import Path

from arith import study
from arith.recipes import DEFAULT_RECIPE, RECIPES, recipe_for
from arith.task import make_task
from keras_constraints import experiments


def train(args: argparse.Namespace) -> None:
    out = args.out or Path("runs", f"arith-{args.method}-{args.examples}-{args.seed}")
    again = {"overwrite": args.overwrite, "resume": args.resume}
    with experiments.RunFolder(out, **again):
        recipe = args.recipe or recipe_for([out] if args.resume else [])
        task = make_task(args.examples, args.annotated, recipe, args.steps)
        method = experiments.METHODS[args.method]
        method = dataclasses.replace(method, check=method.check and not args.no_check)
        experiments.start_tensorflow()
        metrics = experiments.run(
            task, out, method, args.seed, weight=args.weight, **again
        )
    if metrics.get("check"):
        print(metrics["verdict"])
    test = metrics["test"]
    unseen = test["accuracy_unseen"]
    print(
        f"{args.method}: test accuracy {test['accuracy']:.1%}"
        + ("" if unseen is None else f", and {unseen:.1%} on unseen sequences")
        + f". The run is in {out}"
    )


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m arith",
        description="Learn to apply additions and multiplications to a digit.",
    )
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    one = commands.add_parser("train", help="train one model into a run folder")
    one.set_defaults(handler=train)
    one.add_argument(
        "--examples", type=int, default=20_000, help="to train on (default: 20000)"
    )
    one.add_argument(
        "--method", choices=experiments.METHODS, default="full", help="default: full"
    )
    one.add_argument("--seed", type=int, default=0, help="default: 0")
    one.add_argument(
        "--out", type=Path, metavar="DIR", help="default: a new folder under runs/"
    )
    one.add_argument(
        "--annotated",
        type=float,
        default=1.0,
        metavar="SHARE",
        help="the share of training sequences whose equivalents are known (default: 1)",
    )
    one.add_argument("--steps", type=int, help="in both phases (default: the recipe's)")
    one.add_argument("--weight", type=float, help="of the equivalence regularizer")
    one.add_argument(
        "--no-check",
        action="store_true",
        help="do not also train a model without the relations",
    )
    again = one.add_mutually_exclusive_group()
    again.add_argument("--overwrite", action="store_true", help="replace a run in DIR")
    again.add_argument("--resume", action="store_true", help="go on with a run in DIR")

    many = commands.add_parser("study", help="compare all methods over a grid")
    study.add_options(many)
    for command in (one, many):
        command.add_argument(
            "--recipe",
            choices=RECIPES,
            help=f"default: {DEFAULT_RECIPE}, or that of the folder that is resumed",
        )
    return parser


if __name__ == "__main__":
    sys.exit(experiments.run_command(build_parser()))
