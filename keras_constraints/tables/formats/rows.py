"""What the readers of all formats share."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any

# The number is the one that a spreadsheet shows, or the line in JSON Lines.
Row = tuple[int, Sequence[Any]]
Rows = Generator[Row, None, None]


@dataclass(frozen=True)
class Unreadable:
    """A cell without a usable value: an error only if its column is needed."""

    problem: str


def is_blank(cells: Sequence[Any]) -> bool:
    return all(isinstance(cell, str) and not cell.strip() for cell in cells)
