"""Signs that valid CSV does not say what its writer meant."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from keras_constraints.tables.errors import TableError, Warn, quote

# Past this many different values, a column holds no categories to compare with.
MAX_VALUES = 20_000


class StrayQuotes:
    """Finds two stray quotes that make one cell of all the rows between them."""

    def __init__(self, separator: str, width: int) -> None:
        self._separator, self._width = separator, width
        # By row: the place of the cell with line breaks, and each line as a row.
        self._suspects: dict[int, tuple[int, list[list[str]]]] = {}

    def see(self, number: int, cells: Sequence[str], lines: Sequence[str]) -> None:
        """Takes a row of several lines, and keeps it if most look like rows too."""
        filled = [line.rstrip("\n") for line in lines if line.strip()]
        rows = [row for row in map(self._split, filled) if self._is_whole(row)]
        if len(rows) > max(len(filled) / 2, 1):
            place = next(n for n, cell in enumerate(cells) if "\n" in cell)
            self._suspects[number] = place, rows

    def report(self, path: Path, rows: Iterable[Sequence[str]], warn: Warn) -> None:
        """Refuses a row whose lines hold values that `rows` have in the same column."""
        if not self._suspects:
            return
        unseen = {
            cell for suspect in self._suspects.values() for cell in _others(*suspect)
        }
        for cells in rows:
            unseen.difference_update(enumerate(map(str.strip, cells)))
        for number, (place, lines) in self._suspects.items():
            others = _others(place, lines)
            if len(others) > 1 < len(lines) and self._separator == "\t":
                raise TableError.at(path, number, self._problem(number))
            if others and unseen.isdisjoint(others):
                raise TableError.at(path, number, self._problem(number))
        first = next(iter(self._suspects))
        warn(first, self._problem(first))

    def _split(self, line: str) -> list[str]:
        cells: list[str] = []
        for part in line.split(self._separator):
            # In a sentence, a space follows a comma.
            if cells and part.startswith(" ") and self._separator != "\t":
                cells[-1] += self._separator + part
            else:
                cells.append(part)
        return cells

    def _is_whole(self, cells: Sequence[str]) -> bool:
        return len(cells) == self._width and (self._width == 1 or any(cells[1:]))

    def _problem(self, number: int) -> str:
        place, lines = self._suspects[number]
        return (
            f"the double quote in {quote(lines[0][place])} is closed on a later line, "
            f"which makes one row of {len(lines):,} lines that each look like a row. "
            "If they are rows, delete the quote, or put that cell in double quotes and "
            "double those inside it. If they are one text, save as xlsx or JSON Lines."
        )


class ShiftedCells:
    """Finds a text with an unquoted separator, in a row that still fits the header.

    The rest of such a text lands in the next column, where it is a new value.
    """

    def __init__(self, separator: str, text: int) -> None:
        self._separator, self._place = separator, text + 1
        self._counts: Counter[str] = Counter()
        self._spaced: Counter[str] = Counter()
        self._first: dict[str, tuple[int, Sequence[str]]] = {}

    def see(self, number: int, cells: Sequence[str], line: str) -> None:
        value = cells[self._place].strip() if self._place < len(cells) else ""
        if not value or len(self._counts) == MAX_VALUES:
            return
        if value not in self._counts:
            self._first[value] = number, cells[self._place + 1 : self._place + 4]
        self._counts[value] += 1
        if f"{cells[self._place - 1]}{self._separator} {value}" in line:
            self._spaced[value] += 1

    def report(self, warn: Warn) -> None:
        counts = self._counts
        # Either sign means nothing in a file where it is the rule.
        spaced = [value for value, n in self._spaced.items() if n == counts[value]]
        if 2 * self._spaced.total() >= counts.total() or self._separator == "\t":
            spaced = []
        pushing = [
            value
            for value, (_, later) in self._first.items()
            if any(cell != value and counts[cell] > counts[value] for cell in later)
        ]
        if 2 * len(pushing) > len(counts):
            pushing = []
        found = {*spaced, *(value for value in pushing if counts[value] == 1)}
        if found:
            value = min(found, key=lambda value: self._first[value][0])
            more = (
                f", as may {len(found) - 1:,} more value(s)" if len(found) > 1 else ""
            )
            warn(
                self._first[value][0],
                f"{quote(value)} is read as the cell after the text, but may be a part "
                f"of the text{more}. If so, put double quotes around each text with "
                f"{self._separator!r}.",
            )


def _others(place: int, rows: Sequence[Sequence[str]]) -> set[tuple[int, str]]:
    """The filled cells outside one column, with their places."""
    cells = ((n, cell.strip()) for row in rows for n, cell in enumerate(row))
    return {(n, cell) for n, cell in cells if cell and n != place}
