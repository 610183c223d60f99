"""The options of every subcommand that reads a table, and the files that they name."""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np

from keras_constraints.experiments import add_command, add_option, add_options
from keras_constraints.tables import Columns, Table, read_table
from keras_constraints.tables.source import ROLES

_INPUTS = {
    "table TABLE": "a CSV, TSV, JSON Lines or xlsx file",
    "--vectors FILE": "a .npy file with a vector for each row, in place of the texts",
}
_READING = {
    "--pairs FILE": "pairs of ids, in the columns first, second, relation (equivalent, "
    "entails or excludes) and optionally first_label, second_label and confidence",
    "--confidence P": "how likely a group's row, or a pair without its own confidence, "
    "is to be right; with 1, none is ever dropped as suspect",
    "--yes-label NAME": "the label that means yes in pairs (default: yes, true or 1)",
    "--encoding NAME": "such as cp1251; not needed for UTF-8, UTF-16 and Windows-1252",
    "--sheet NAME": "the sheet of an xlsx file",
}
_LABELS = {
    "--label-separator TEXT": "joins a cell's labels (default: |); '' never splits",
    "--none-label NAME": "the label that says that no label applies; a row may then "
    "get any number of the others",
    "--label-rules FILE": "pairs of label names, in the columns first, second and "
    "relation (entails or excludes), that every row's answer obeys",
}
# `read_table` has an argument named after each of these options.
_AS_GIVEN = [flag.split()[0][2:].replace("-", "_") for flag in _READING | _LABELS]
MAX_VECTOR_BYTES = 8 * 1024**3


def add_table_command(
    subparsers: Any, handler: Any, summary: str, need_labels: bool = True
) -> argparse.ArgumentParser:
    """Adds a subcommand that reads a table, named after its `handler`.

    Without `need_labels`, it takes a run, and reads only ids, texts and relations.
    """
    parser = add_command(subparsers, handler.__name__, handler, summary)
    if not need_labels:
        about = "made by fit, or by compare, whose best method is used"
        add_option(parser, "folder DIR", about)
    add_options(parser, _INPUTS)
    group = parser.add_argument_group("reading the table")
    for role in ROLES if need_labels else ("id", "text", "group"):
        about = f"the header of the {role} column (default: {role})"
        add_option(group, f"--{role}-column NAME", about)
    add_options(group, _READING | _LABELS if need_labels else _READING)
    about = "read cells with exactly this text, such as NA, as empty; may be repeated. "
    about += "With nothing after it, a label or group such as NA is a name"
    add_option(group, "--na-value TEXT", about, action="append")
    return parser


def reading_options(args: argparse.Namespace) -> dict[str, Any]:
    """Returns the given options that say how to read a file, for a run to store."""
    names = [*(f"{role}_column" for role in ROLES), "na_value", "encoding", "sheet"]
    given = {name: getattr(args, name, None) for name in names}
    return {name: value for name, value in given.items() if value is not None}


def table_from_options(
    args: argparse.Namespace, need_labels: bool = True, need_relations: bool = False
) -> Table:
    options = vars(args)
    table = read_table(
        args.table,
        Columns(**{role: options.get(f"{role}_column") for role in ROLES}),
        need_labels=need_labels,
        need_relations=need_relations,
        na_values=set(args.na_value or ()),
        **{name: options.get(name) for name in _AS_GIVEN},
    )
    # With labels, they are among the warnings of `check_table`.
    for warning in () if need_labels else table.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    return table


def read_vectors(path: Path, table: Table) -> np.ndarray:
    """Reads the precomputed vectors that stand in for the table's texts."""
    if path.stat().st_size > MAX_VECTOR_BYTES:
        raise ValueError(f"{path} is larger than 8 GiB. Use fewer rows or columns.")
    try:
        stored = np.lib.format.open_memmap(path, "r")
    except ValueError:
        raise ValueError(
            f"{path} is not a whole .npy file of numbers. Write it with numpy.save."
        ) from None
    if stored.ndim != 2 or len(stored) != len(table) or not stored.shape[1]:
        raise ValueError(
            f"{path} has the shape {stored.shape}, but {table.path} needs one vector "
            f"for each of its {len(table):,} rows, in order. Save it as (rows, width)."
        )
    if stored.dtype.kind not in "biuf":
        raise ValueError(f"{path} holds {stored.dtype} values. Save it as float32.")
    with np.errstate(over="ignore"):
        vectors = np.array(stored, "float32", order="C")
    broken = np.flatnonzero(~np.isfinite(vectors).all(axis=1))
    for row in broken[:1]:
        problem, remedy = "NaN or infinity", "Compute them again, or delete their rows"
        if np.isfinite(stored[row]).all():
            problem, remedy = "a number too large for float32", "Scale them down"
        raise ValueError(
            f"{path}: vector {row}, of the id {table.ids[row]!r}, holds {problem}. "
            f"{len(broken):,} of the {len(table):,} vectors cannot be used. {remedy}."
        )
    return vectors
