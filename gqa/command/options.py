"""Options that several subcommands share."""

import argparse
import contextlib
import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from gqa.features import FeatureStore, open_features
from gqa.formats.questions import is_table
from keras_constraints import experiments

FEATURES = "a file from `extract` or `convert`, or the folder of official features"


def add_command(commands: Any, handler: Callable[..., None]) -> argparse.ArgumentParser:
    """Adds a subcommand with its handler's name, and its docstring as the help."""
    text = inspect.getdoc(handler) or ""
    return experiments.add_command(commands, handler.__name__, handler, text)


def add_output(parser: Any, text: str = "replace the output if it exists") -> None:
    experiments.add_option(parser, "--out FILE", required=True)
    experiments.add_option(parser, "--overwrite", text)


def add_table_options(parser: Any) -> Any:
    """Adds the options for reading a table, and returns their group."""
    table = parser.add_argument_group("for a table")
    table.add_argument("--encoding", help="by default, it is detected")
    table.add_argument("--sheet", help="of a workbook")
    text = "read such cells as empty; may be repeated"
    experiments.add_option(table, "--na-value TEXT", text, action="append")
    return table


def table_options(args: argparse.Namespace, files: Iterable[Path]) -> dict[str, Any]:
    """Returns `read_table`'s options, or refuses them if no file is a table."""
    if not any(map(is_table, files)):
        refuse(args, ["encoding", "sheet", "na_value"], "is only for a table.")
    na_values = tuple(args.na_value or ())
    return {"encoding": args.encoding, "sheet": args.sheet, "na_values": na_values}


def refuse(args: argparse.Namespace, names: Iterable[str], reason: str) -> None:
    for name in filter(vars(args).get, names):
        raise ValueError(f"{flag_of(name)} {reason}")


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def features_from(
    args: argparse.Namespace,
) -> contextlib.AbstractContextManager[FeatureStore | None]:
    return open_features(args.features) if args.features else contextlib.nullcontext()
