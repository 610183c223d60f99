"""The command `python -m arith`."""

import argparse
import dataclasses
import sys
from pathlib import Path

from arith import study
from arith.recipes import DEFAULT_RECIPE, RECIPES
from arith.task import make_task
from keras_constraints import experiments


def train(args: argparse.Namespace) -> None:
    out = args.out or Path("runs", f"arith-{args.method}-{args.examples}-{args.seed}")
    again = {"overwrite": args.overwrite, "resume": args.resume}
    with experiments.RunFolder(out, **again):
        task = make_task(args.examples, args.annotated, args.recipe, args.steps)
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
    add, methods = one.add_argument, experiments.METHODS
    add("--examples", type=int, default=20_000, help="to train on (default: 20000)")
    add("--method", choices=methods, default="full", help="default: full")
    add("--seed", type=int, default=0, help="default: 0")
    add("--out", type=Path, metavar="DIR", help="default: a new folder under runs/")
    share = "the share of training sequences whose equivalents are known (default: 1)"
    add("--annotated", type=float, default=1.0, metavar="SHARE", help=share)
    add("--steps", type=int, help="in both phases (default: the recipe's)")
    add("--weight", type=float, help="of the equivalence regularizer")
    add("--no-check", action="store_true", help="train no model without the relations")
    again = one.add_mutually_exclusive_group()
    again.add_argument("--overwrite", action="store_true", help="replace a run in DIR")
    again.add_argument("--resume", action="store_true", help="go on with a run in DIR")

    many = commands.add_parser("study", help="compare all methods over a grid")
    study.add_options(many)
    for command in (one, many):
        add, shown = command.add_argument, "default: %(default)s"
        add("--recipe", choices=RECIPES, default=DEFAULT_RECIPE, help=shown)
    return parser


if __name__ == "__main__":
    sys.exit(experiments.run_command(build_parser()))
