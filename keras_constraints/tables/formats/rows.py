"""What the readers of all formats share."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any

from keras_constraints.tables.columns import Wanted

# The number is the one that a spreadsheet shows, or the line in JSON Lines.
Row = tuple[int, Sequence[Any]]
Rows = Generator[Row, None, None]


@dataclass(frozen=True)
class Unreadable:
    """A cell without a usable value: an error only if its column is needed."""

    problem: str


def is_blank(cells: Sequence[Any]) -> bool:
    return all(isinstance(cell, str) and not cell.strip() for cell in cells)


def likeliest_header(rows: Sequence[Row], wanted: Wanted) -> int:
    """The index of the row with the most wanted names; the first among equals.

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
