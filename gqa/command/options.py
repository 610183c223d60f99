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


def add_flag(parser: Any, flags: str, text: str) -> None:
    parser.add_argument(*flags.split(), action="store_true", help=text)


def add_count(parser: Any, flag: str, default: int, text: str, least: int = 1) -> None:
    text += " (default: %(default)s)"
    parser.add_argument(
        flag, type=at_least(least), default=default, metavar="N", help=text
    )


def add_path(parser: Any, usage: str, text: str | None = None, **more: Any) -> None:
    """Adds an argument from its usage, such as "--out FILE" or "files TSV..."."""
    name, metavar = usage.removesuffix("...").split()
    nargs = {"nargs": "+"} if usage.endswith("...") else {}
    parser.add_argument(name, type=Path, metavar=metavar, help=text, **nargs, **more)


def add_overwrite(parser: Any) -> None:
    add_flag(parser, "--overwrite", "replace the output if it exists")


def add_table_options(parser: Any) -> Any:
    """Adds the options for reading a table, and returns their group."""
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
    """Returns `read_table`'s options, or refuses them if no file is a table."""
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
    text = "a file from `extract` or `convert`, or the folder of official features"
    add_path(parser, "--features PATH", text)
