"""Signs that valid CSV does not say what its writer meant."""

from collections import Counter
from collections.abc import Iterable, Sequence

from keras_constraints.tables.errors import quote
from keras_constraints.tables.source import Row, Source

# Past this many different values, a column holds no categories to compare with.
MAX_VALUES = 20_000


class StrayQuotes:
    """Finds two stray quotes that make one cell of all the rows between them."""

    def __init__(self, separator: str, fewest: int, width: int) -> None:
        self._separator = separator
        self._widths = range(min(max(fewest, 2), width), width + 1)
        # By row: the place of the cell with line breaks, and each line as a row.
        self._suspects: dict[int, tuple[int, list[list[str]]]] = {}
        self._swallowed: dict[int, list[tuple[int, str]]] = {}

    def see(self, number: int, cells: Sequence[str], lines: Sequence[str]) -> None:
        """Takes a row of several lines, and keeps it if most look like rows too."""
        filled = [line.rstrip("\n") for line in lines if line.strip()]
        rows = [row for row in map(self._split, filled) if self._is_whole(row)]
        if len(rows) > max(len(filled) / 2, 1):
            place = next(n for n, cell in enumerate(cells) if "\n" in cell)
            self._suspects[number] = place, rows
            # A text can hold a table, but then its first or last line is no row.
            if all(self._is_whole(self._split(filled[end])) for end in (0, -1)):
                self._swallowed[number] = _between_quotes(place, rows)

    def report(self, source: Source, rows: Iterable[Row]) -> None:
        """Refuses a row that swallowed values which `rows` have in the same column."""
        if not self._suspects:
            return
        unseen = {cell for cells in self._swallowed.values() for cell in cells}
        for _, row in rows:
            unseen.difference_update(enumerate(map(str.strip, row)))
        for number, cells in self._swallowed.items():
            known = Counter(cell[0] for cell in cells if cell not in unseen)
            if known - Counter(cell[0] for cell in cells if cell in unseen):
                raise source.error(self._problem(number), number)
        first = next(iter(self._suspects))
        source.warn(self._problem(first), first)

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
        # A line of a letter may well end in a comma.
        is_prose = self._separator == "," and cells[1:] == [""]
        return len(cells) in self._widths and not is_prose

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
        # No part of a text in quotes can have slipped.
        if value not in self._first and f'"{cells[self._place - 1]}"' not in line:
            self._first[value] = number, cells[self._place + 1 : self._place + 4]
        self._counts[value] += 1
        if f"{cells[self._place - 1]}{self._separator} {value}" in line:
            self._spaced[value] += 1

    def report(self, source: Source) -> None:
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
        found &= self._first.keys()
        if found:
            value = min(found, key=lambda value: self._first[value][0])
            more = f", as may {len(found) - 1:,} more value(s)" * (len(found) > 1)
            source.warn(
                f"{quote(value)} is read as the cell after the text, but may be a part "
                f"of the text{more}. If so, put double quotes around each text with "
                f"{self._separator!r}.",
                self._first[value][0],
            )


def _between_quotes(place: int, rows: Sequence[Sequence[str]]) -> list[tuple[int, str]]:
    """Returns the other columns' filled cells between the quotes, with places."""
    return [
        (column, cell.strip())
        for line, row in enumerate(rows)
        for column, cell in enumerate(row)
        if (0, place) < (line, column) < (len(rows) - 1, place)
        if column != place and cell.strip()
    ]
