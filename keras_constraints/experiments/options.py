"""Argument types, and the options of every command that trains a run."""

import argparse
import dataclasses
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from keras_constraints.experiments.methods import METHODS, Method
from keras_constraints.experiments.run_folder import RunFolder
from keras_constraints.experiments.running import run
from keras_constraints.experiments.settings import MAX_SEED
from keras_constraints.experiments.task import Task


def number_type(
    kind: type, is_valid: Callable[[Any], bool], wanted: str
) -> Callable[[str], Any]:
    """Returns an argument type that says what is `wanted` of a number it refuses."""

    def number(text: str) -> Any:
        with suppress(ValueError):
            if is_valid(value := kind(text)) and abs(value) < math.inf:
                return value
        raise argparse.ArgumentTypeError(f"give {wanted}, not {text!r}")

    return number


def at_least(minimum: int) -> Callable[[str], int]:
    """Returns the argument type of whole numbers from `minimum` on."""
    wanted = f"a whole number of {minimum} or more"
    return number_type(int, lambda value: value >= minimum, wanted)


def above_zero(maximum: float = math.inf) -> Callable[[str], float]:
    """Returns the argument type of positive numbers up to `maximum`."""
    bound = f" and at most {maximum:g}" if maximum < math.inf else ""
    return number_type(float, lambda x: 0 < x <= maximum, f"a number above 0{bound}")


_TYPES: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(["FILE", "DIR", "FOLDER", "PATH", "DATA", "TABLE"], Path),
    **dict.fromkeys(["W", "WEIGHT", "FACTOR", "RATE"], above_zero()),
    "N": at_least(1),
    "P": number_type(float, lambda x: 0 <= x <= 1, "a number from 0 to 1"),
    "SEED": number_type(int, lambda x: 0 <= x <= MAX_SEED, "a seed from 0 to 2**32-1"),
}


def add_option(parser: Any, usage: str, text: str | None = None, **more: Any) -> None:
    """Adds an argument from its usage, such as "--out DIR", "--json" or "files F...".

    The value's name gives its type: FILE, DIR, FOLDER, PATH, DATA and TABLE are paths,
    N is a count from 1, P a probability, and W, WEIGHT, FACTOR and RATE are above 0.
    A `default` is added to the help. `more` goes to `add_argument`, and overrides.
    """
    name, _, value = usage.removesuffix("...").partition(" ")
    how: dict[str, Any] = {"action": "store_true"}
    if value:
        how = {"metavar": value, "type": _TYPES.get(value)}
        how["nargs"] = "+" if usage.endswith("...") else None
    if more.get("default") is not None:
        text = f"{text} (default: %(default)s)" if text else "default: %(default)s"
    parser.add_argument(name, help=text, **how | more)


def add_options(parser: Any, helps: Mapping[str, str], **more: Any) -> None:
    """Calls `add_option` for each usage and its help."""
    for usage, text in helps.items():
        add_option(parser, usage, text, **more)


def add_run_options(parser: Any, methods: bool = True) -> None:
    """Adds --seed, --overwrite, --resume, and with `methods`, --method and --no-check.

    The command adds --out and --weight, whose meanings differ.
    """
    if methods:
        add_option(parser, "--method M", "%(choices)s", choices=METHODS, default="full")
        add_option(parser, "--no-check", "do not also train a model without relations")
    add_option(parser, "--seed SEED", "the same seed gives the same model", default=0)
    again = parser.add_mutually_exclusive_group()
    add_option(again, "--overwrite", "replace the run in --out")
    add_option(again, "--resume", "go on with the interrupted run in --out")


def folder_from_options(args: argparse.Namespace, **more: Any) -> RunFolder:
    """Returns the `RunFolder` of --out. Enter it before any slow work."""
    return RunFolder(args.out, overwrite=args.overwrite, resume=args.resume, **more)


def run_from_options(
    task: Task,
    args: argparse.Namespace,
    method: Method | None = None,
    strategy: Any = None,
) -> dict[str, Any]:
    """Calls `run` as the options say, prints the verdict, and returns the metrics.

    Args:
        method: Takes the place of --method. --no-check applies to it too.
    """
    method = method or METHODS[args.method]
    metrics = run(
        task,
        args.out,
        dataclasses.replace(method, check=method.check and not args.no_check),
        args.seed,
        weight=args.weight,
        overwrite=args.overwrite,
        resume=args.resume,
        strategy=strategy,
    )
    if metrics.get("check"):
        print(metrics["verdict"])
    return metrics
