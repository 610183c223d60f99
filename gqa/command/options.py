"""Argument types and options that several subcommands share."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any


def at_least(minimum: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(
                f"give a whole number of {minimum} or more, not {text!r}"
            )
        return int(text)

    return parse


def above_zero(maximum: float = math.inf) -> Callable[[str], float]:
    def number(text: str) -> float:
        value = float(text)
        if not (0 < value <= maximum and math.isfinite(value)):
            bound = f" and at most {maximum:g}" if maximum < math.inf else ""
            raise argparse.ArgumentTypeError(
                f"give a number above 0{bound}, not {text!r}"
            )
        return value

    return number


def add_overwrite(parser: Any) -> None:
    parser.add_argument(
        "--overwrite", action="store_true", help="replace the output if it exists"
    )


def add_features(parser: Any) -> None:
    parser.add_argument(
        "--features",
        type=Path,
        metavar="PATH",
        help="a file from `extract` or `convert`, or the folder of official features",
    )
