"""Cells that hold names: labels, operations and groups."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from keras_constraints.tables.errors import quote
from keras_constraints.tables.records import Records

SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!"}
# What R, pandas, databases and people write for a missing value.
MISSING = {"NA", "<NA>", "NaN", "nan", "NULL", "\\N", *SPREADSHEET_ERRORS}
# These could be texts, and those of a group could be labels too.
MISSING_NAMES = {*MISSING, "N/A", "n/a", "null", "None", "?"}
MISSING_GROUPS = {*MISSING_NAMES, "-", ".", "-1", "none", "na"}
FLAGS = {"true", "false", "yes", "no"}
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)


def read_names(records: Records, role: str, separator: str) -> list[tuple[str, ...]]:
    """The sorted, distinct names in each cell; equal cells share one tuple."""
    cells = records.columns.get(role) or [""] * len(records.numbers)
    items = {cell: _items(cell, separator) for cell in dict.fromkeys(cells)}
    if _are_vectors([found for found in items.values() if found]):
        cell = next(cell for cell, found in items.items() if len(found) > 1)
        raise records.error(
            cells.index(cell),
            f"the {role} cells look like 0/1 vectors or scores, such as "
            f"{quote(', '.join(items[cell]))}. Give the names of those that apply "
            'instead, joined by | or in JSON Lines as a list, such as ["a", "c"].',
        )
    shared: dict[str, str] = {}
    parsed = {
        cell: tuple(sorted(shared.setdefault(name, name) for name in set(found)))
        for cell, found in items.items()
    }
    return [parsed[cell] for cell in cells]


def placeholder_warnings(role: str, values: Iterable[str]) -> Iterator[str]:
    usual = {"text": MISSING, "group": MISSING_GROUPS}.get(role, MISSING_NAMES)
    for value in sorted(usual.intersection(values)):
        kind = "is a spreadsheet's error" if value[0] == "#" else "often means no value"
        remedy = "Delete such rows." if role == "text" else na_remedy(value).lstrip()
        yield f"The {role} '{value}' {kind}, but is read as it stands. {remedy}"


def na_remedy(value: str) -> str:
    """A sentence to end a message with, if the value may stand for an empty cell."""
    if value not in MISSING_GROUPS:
        return ""
    # As it must be typed in any shell.
    typed = value if value.replace("/", "").isalpha() else f'"{value}"'
    return f" To read such cells as empty, add --na-value {typed}"


def _items(cell: Any, separator: str) -> list[str]:
    if isinstance(cell, str):
        cell = cell.split(separator) if separator else [cell]
    return [name for part in cell if (name := part.strip())]


def _are_vectors(rows: Sequence[Sequence[str]]) -> bool:
    """Whether places carry the meaning. Lists of class numbers are not vectors."""
    values = {item.casefold() for row in rows if len(row) > 1 for item in row}
    if not all(value in FLAGS or NUMBER.fullmatch(value) for value in values):
        return False
    lengths = set(map(len, rows))
    small = all(value in FLAGS or abs(float(value)) <= 1 for value in values)
    repeating = sum(len(set(row)) < len(row) for row in rows)
    return (small and len(lengths) == 1 and lengths != {1}) or 2 * repeating > len(rows)
