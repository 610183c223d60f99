"""Argument types and options that several subcommands share."""

import argparse
import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from gqa.formats.tables import is_table

TABLE_OPTIONS = "encoding", "sheet", "na_value"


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


def add_table_options(parser: Any) -> Any:
    """Returns their group."""
    table = parser.add_argument_group("for a table")
    table.add_argument("--encoding", help="by default, it is detected")
    table.add_argument("--sheet", help="of a workbook")
    table.add_argument(
        "--na-value",
        action="append",
        metavar="TEXT",
        help="read such cells as empty; may be repeated",
    )
    return table


def table_options(args: argparse.Namespace, files: Iterable[Path]) -> dict[str, Any]:
    """Those of `read_table`. They are refused unless one of the files is a table."""
    if not any(map(is_table, files)):
        refuse(args, TABLE_OPTIONS, "is only for a table.")
    return {
        "encoding": args.encoding,
        "sheet": args.sheet,
        "na_values": tuple(args.na_value or ()),
    }


def refuse(args: argparse.Namespace, names: Iterable[str], reason: str) -> None:
    for name in filter(vars(args).get, names):
        raise ValueError(f"--{name.replace('_', '-')} {reason}")


def add_features(parser: Any) -> None:
    parser.add_argument(
        "--features",
        type=Path,
        metavar="PATH",
        help="a file from `extract` or `convert`, or the folder of official features",
    )
