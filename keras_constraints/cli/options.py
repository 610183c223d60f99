"""The options of every subcommand that reads a table."""

import argparse
import dataclasses
import sys
from pathlib import Path
from typing import Any

from keras_constraints.tables import Columns, Table, read_table
from keras_constraints.tables.columns import ROLES


def add_command(
    subparsers: Any, handler: Any, summary: str, need_labels: bool = True
) -> argparse.ArgumentParser:
    """A subcommand that reads a table, named after its `handler`.

    Without `need_labels`, it takes a run, and reads only ids, texts and relations.
    """
    parser = subparsers.add_parser(handler.__name__, help=summary, description=summary)
    parser.set_defaults(handler=handler)
    if not need_labels:
        about = "made by fit, or by compare, whose best method is used"
        parser.add_argument("folder", type=Path, metavar="DIR", help=about)
    parser.add_argument(
        "table", type=Path, metavar="TABLE", help="a CSV, TSV, JSON Lines or xlsx file"
    )
    parser.add_argument(
        "--vectors",
        type=Path,
        metavar="FILE",
        help="a .npy file with a vector for each row, to use instead of the texts",
    )
    group = parser.add_argument_group("reading the table")
    for role in ROLES if need_labels else ("id", "text", "group"):
        group.add_argument(
            f"--{role}-column",
            metavar="NAME",
            help=f"the header of the {role} column (default: {role})",
        )
    group.add_argument(
        "--pairs",
        type=Path,
        metavar="FILE",
        help="pairs of ids, in the columns first, second, relation (equivalent, "
        "entails or excludes) and optionally first_label, second_label and confidence",
    )
    group.add_argument(
        "--confidence",
        type=probability,
        metavar="P",
        help="how likely a group's row, or a pair without its own confidence, is to be "
        "right; with 1, none is ever dropped as suspect",
    )
    group.add_argument(
        "--yes-label",
        metavar="NAME",
        help="the label that means yes in those pairs (default: yes, true or 1)",
    )
    if need_labels:
        group.add_argument(
            "--label-separator",
            metavar="TEXT",
            help="what joins several labels in a cell (default: |); '' never splits",
        )
        group.add_argument(
            "--none-label",
            metavar="NAME",
            help="the label that says that no label applies; a row may then get any "
            "number of the others",
        )
    group.add_argument(
        "--na-value",
        action="append",
        metavar="TEXT",
        help="read cells with exactly this text, such as NA, as empty; may be repeated",
    )
    group.add_argument(
        "--encoding",
        metavar="NAME",
        help="such as cp1251; not needed for UTF-8, UTF-16 and Windows-1252",
    )
    group.add_argument("--sheet", metavar="NAME", help="the sheet of an xlsx file")
    return parser


def reading_options(args: argparse.Namespace) -> dict[str, Any]:
    """Those that were given and say how to read a file, for a run to remember."""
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
        pairs=args.pairs,
        need_labels=need_labels,
        need_relations=need_relations,
        yes_label=args.yes_label,
        none_label=options.get("none_label"),
        label_separator=options.get("label_separator"),
        na_values=set(args.na_value or ()),
        encoding=args.encoding,
        sheet=args.sheet,
    )
    # With labels, they are among the warnings of `check_table`.
    for warning in () if need_labels else table.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    return dataclasses.replace(table, confidence=args.confidence)


def probability(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not a number from 0 to 1")
    return float(text)
