"""Finds the header below any title, and again where two files were joined."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from keras_constraints.tables import limits
from keras_constraints.tables.columns import Wanted, header_key
from keras_constraints.tables.errors import TableError, Warn
from keras_constraints.tables.formats.rows import Row, is_blank

# With this many of the columns' names, a row is not a title or data.
CONVINCING = 2


def leading_rows(rows: Iterable[Row], wanted: Wanted) -> list[Row]:
    """The rows that could be the header, up to the first that plainly is."""
    leading = []
    for row in islice(rows, limits.MAX_ROWS_ABOVE_HEADER + 1):
        leading.append(row)
        if wanted.rank(row[1]) >= (True, CONVINCING):
            break
    return leading


def find_header(
    path: Path, readings: Sequence[Sequence[Row]], wanted: Wanted, warn: Warn
) -> tuple[int, int]:
    """Which reading of the leading rows has the header, and at which index.

    Raises `TableError` if the likeliest row lacks a required name.
    """
    places = [
        (n, index) for n, rows in enumerate(readings) for index in range(len(rows))
    ]
    reading, index = places[_likeliest([readings[n][i] for n, i in places], wanted)]
    rows = readings[reading]
    number, header = rows[index]
    try:
        positions = wanted.locate(path, number, header)
    except TableError as missing:
        if len(rows) > limits.MAX_ROWS_ABOVE_HEADER and not wanted.rank(header)[1]:
            missing.args = (
                f"{missing} If this is a title, shorten it: at most "
                f"{limits.MAX_ROWS_ABOVE_HEADER:,} rows may stand above the header.",
            )
        raise

    # Sorting a whole sheet moves its header among the data.
    needed = [positions[role] for role in wanted.required]
    like_data = [
        above
        for above, cells in rows[:index]
        if len(cells) > max(needed)
        and not any(is_blank([cells[place]]) for place in needed)
        and (len(header) == 1 or not is_blank(cells[1:]))
    ]
    if len(like_data) > 1:
        warn(
            number,
            f"this is the header, so the {index:,} rows above it are skipped as a "
            f"title. If row {like_data[0]} is data, move the header to the top.",
        )
    return reading, index


def header_test(
    header: Sequence[Any], positions: Iterable[int]
) -> Callable[[Sequence[Any]], bool]:
    """Tells whether a row is the header again, in any spelling or order.

    It may have more columns or fewer. One name alone could be a value, and counts
    only if it is spelled alike.
    """
    names, places = set(map(header_key, header)) - {""}, list(positions)
    longest = 2 * max(map(len, names)) + 10

    def key(cell: Any) -> str:
        if not isinstance(cell, str) or len(cell) > longest:
            return "..."
        # A second file's byte-order mark keeps its first quote from being parsed.
        return header_key(cell).strip('"')

    def test(cells: Sequence[Any]) -> bool:
        for place in places:
            if place < len(cells) and key(cells[place]) in names:
                keys = set(map(key, cells)) - {""}
                if len(keys & names) < CONVINCING:
                    return cells == header
                return keys <= names or keys >= names
        return False

    return test


def _likeliest(rows: Sequence[Row], wanted: Wanted) -> int:
    """The index of the row with the most known names; the first among equals.

    Where none has them, the widest row is the one to show in the error.
    """

    def rank(index: int) -> tuple[bool, int, int]:
        cells = rows[index][1]
        complete, count = wanted.rank(cells)
        return complete, count, 0 if count else sum(cell != "" for cell in cells)

    best = max(range(len(rows)), key=rank)
    cells = rows[best][1]
    if rank(best)[1] == 1 and len(cells) > 1 and "" not in cells:
        # One name can be a value, as in a column of "image" and "text". Then the
        # header is the first row of the same shape.
        shaped = (len(row) == len(cells) and "" not in row for _, row in rows)
        return next(index for index, same in enumerate(shaped) if same)
    return best
