"""Cells that hold names: labels, operations and groups."""

import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from keras_constraints.tables.errors import quote
from keras_constraints.tables.records import Records

# What R, pandas, databases, spreadsheets and people write for a missing value.
MISSING = {"NA", "<NA>", "NaN", "nan", "NULL", "\\N", "#N/A", "#NV", "#N/D", "#REF!"}
MISSING |= {"#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#ERROR!"}
# These could be texts, and those of a group could be labels too.
MISSING_NAMES = {*MISSING, "N/A", "n/a", "null", "Null", "(null)", "None", "?"}
MISSING_GROUPS = {*MISSING_NAMES, "-", ".", "-1", "none", "na"}
KEEP_REMEDY = "add --na-value= with nothing after it."
FLAGS = {"true", "false", "yes", "no"}
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)


def read_names(records: Records, role: str, separator: str) -> list[tuple[str, ...]]:
    """Returns the sorted, distinct names in each cell; equal cells share one tuple."""
    cells = records.cells(role)
    items = {cell: _items(cell, separator) for cell in dict.fromkeys(cells)}
    if _are_vectors([found for found in items.values() if found]):
        cell = next(cell for cell, found in items.items() if len(found) > 1)
        raise records.error(
            cells.index(cell),
            f"the {role} cells look like 0/1 vectors or scores, such as "
            f"{quote(', '.join(items[cell]))}. Give the names of those that apply "
            'instead, joined by | or in JSON Lines as a list, such as ["a", "c"].',
        )
    parsed = {cell: tuple(sorted({*map(sys.intern, items[cell])})) for cell in items}
    return [parsed[cell] for cell in cells]


def placeholder_warnings(role: str, found: set[str], emptied: bool) -> Iterator[str]:
    """Says of each placeholder how it is read, and how to have it read otherwise."""
    for value in sorted(found):
        kind = "is a spreadsheet's error" if value[0] == "#" else "often means no value"
        remedy = " Delete such rows." if role == "text" else na_remedy(value)
        remedy = f" If it is a name, {KEEP_REMEDY}" if emptied else remedy
        how = "and is read as an empty cell" if emptied else "but is read as it stands"
        yield f"The {role} '{value}' {kind}, {how}.{remedy}"


def na_remedy(value: str) -> str:
    """Returns a message's last sentence, if the value may stand for an empty cell."""
    remedy = f" To read such cells as empty, add {na_flag(value)}"
    return remedy if value in MISSING_GROUPS else ""


def na_flag(value: str) -> str:
    """Returns the flag that reads the value as an empty cell, as any shell takes it."""
    typed = value if re.fullmatch(r"[\w/.-]+", value) else f'"{value}"'
    return f"--na-value{'=' if value.startswith('-') else ' '}{typed}"


def _items(cell: Any, separator: str) -> list[str]:
    if isinstance(cell, str):
        cell = cell.split(separator) if separator else [cell]
    return [name for part in cell if (name := part.strip())]


def _are_vectors(rows: Sequence[Sequence[str]]) -> bool:
    """Tells whether places carry the meaning, unlike in lists of class numbers."""
    values = {item.casefold() for row in rows if len(row) > 1 for item in row}
    if not all(value in FLAGS or NUMBER.fullmatch(value) for value in values):
        return False
    lengths = set(map(len, rows))
    small = all(value in FLAGS or abs(float(value)) <= 1 for value in values)
    repeating = sum(len(set(row)) < len(row) for row in rows)
    return (small and len(lengths) == 1 and lengths != {1}) or 2 * repeating > len(rows)
