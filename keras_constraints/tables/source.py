"""A file to read: the columns that are wanted of it, and where its header is."""

import unicodedata
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import islice
from pathlib import Path
from typing import Any

from keras_constraints.tables import limits
from keras_constraints.tables.errors import TableError, quote, quote_some

# With this many of the columns' names, a row is not a title or data.
CONVINCING = 2
# The number is the one that a spreadsheet shows, or the line in JSON Lines.
Row = tuple[int, Sequence[Any]]
Rows = Generator[Row, None, None]


@dataclass(frozen=True)
class Columns:
    """The headers of the columns that do not go by their usual names."""

    id: str | None = None
    text: str | None = None
    label: str | None = None
    group: str | None = None
    operations: str | None = None
    split: str | None = None


ROLES = tuple(column.name for column in fields(Columns))


def header_key(name: object) -> str:
    """Strips a header of what people vary: case, padding and the word separator."""
    folded = unicodedata.normalize("NFKC", str(name)).casefold()
    return " ".join(folded.replace("_", " ").replace("\ufeff", "").split())


def is_blank(cells: Sequence[Any]) -> bool:
    return all(isinstance(cell, str) and not cell.strip() for cell in cells)


@dataclass(frozen=True)
class Unreadable:
    """A cell without a usable value: an error only if its column is needed."""

    problem: str


@dataclass(frozen=True)
class Source:
    """A file, the columns to take from it, and how to read it.

    Attributes:
        headers: The header of each role, such as {"text": "Question"}.
        required: The roles that the file must have.
        has_flags: Whether options such as --text-column rename these columns.
        warnings: Doubts about how its rows were read.
    """

    path: Path
    headers: Mapping[str, str]
    required: Sequence[str]
    encoding: str | None
    na_values: Collection[str]
    sheet: str | None = None
    has_flags: bool = True
    warnings: list[str] = field(default_factory=list)

    def error(
        self, problem: str, row: int | None = None, absent: str | None = None
    ) -> TableError:
        return TableError.at(self.path, row, problem, absent)

    def warn(self, doubt: str, row: int) -> None:
        self.warnings.append(f"{self.path}, row {row}: {doubt}")

    def rank(self, cells: Iterable[object]) -> tuple[bool, int]:
        """Scores a row as the header: has it the required names, and how many?

        Beside a wanted name, the usual ones count too, even if they are not read.
        """
        keys = set(map(header_key, cells))
        found = keys.intersection(map(header_key, self.headers.values()))
        complete = all(header_key(self.headers[role]) in keys for role in self.required)
        return complete, len(found | keys.intersection(ROLES)) if found else 0

    def leading_rows(self, rows: Iterable[Row]) -> list[Row]:
        """Takes the rows that could be the header, up to the first that plainly is."""
        leading = []
        for row in islice(rows, limits.MAX_ROWS_ABOVE_HEADER + 1):
            leading.append(row)
            if self.rank(row[1]) >= (True, CONVINCING):
                break
        return leading

    def locate(self, row: int, header: Sequence[object]) -> dict[str, int]:
        """Finds the position in `header` of each role that it has."""
        keys, positions = list(map(header_key, header)), {}
        for role, name in self.headers.items():
            if (count := keys.count(header_key(name))) > 1:
                problem = f"{count} columns are named {quote(name)}."
                raise self.error(f"{problem} Rename all but one.", row)
            if count:
                positions[role] = keys.index(header_key(name))
            elif role in self.required:
                names = [str(cell).strip() for cell in header if header_key(cell)]
                flag = f", or name the right one with --{role}-column"
                problem = (
                    f"no column is named {quote(name)}; the header has "
                    f"{quote_some(names)}. Add the column{flag * self.has_flags}."
                )
                raise self.error(problem, row, f"{role}_column")
        return positions

    def find_header(self, readings: Sequence[Sequence[Row]]) -> tuple[int, int]:
        """Finds which reading of the leading rows has the header, and where.

        Raises `TableError` if the likeliest row lacks a required name.
        """
        places = [(n, i) for n, rows in enumerate(readings) for i in range(len(rows))]
        reading, index = places[self._likeliest([readings[n][i] for n, i in places])]
        rows = readings[reading]
        number, header = rows[index]
        try:
            positions = self.locate(number, header)
        except TableError as missing:
            if len(rows) > limits.MAX_ROWS_ABOVE_HEADER and not self.rank(header)[1]:
                most = f"at most {limits.MAX_ROWS_ABOVE_HEADER:,} rows may stand above"
                hint = f"If this is a title, shorten it: {most} the header."
                missing.args = (f"{missing} {hint}",)
            raise

        # Sorting a whole sheet moves its header among the data.
        needed = [positions[role] for role in self.required]
        like_data = [
            above
            for above, cells in rows[:index]
            if len(cells) > max(needed)
            and not any(is_blank([cells[place]]) for place in needed)
            and (len(header) == 1 or not is_blank(cells[1:]))
        ]
        if len(like_data) > 1:
            self.warn(
                f"this is the header, so the {index:,} rows above it are skipped as a "
                f"title. If row {like_data[0]} is data, move the header to the top.",
                number,
            )
        return reading, index

    def header_test(self, row: int, header: Sequence[Any]) -> Callable[..., bool]:
        """Returns a test for the header's repetition, in any spelling or order.

        It may have more columns or fewer. One name alone could be a value, and counts
        only if it is spelled alike.
        """
        names, places = set(map(header_key, header)) - {""}, self.locate(row, header)
        longest = 2 * max(map(len, names)) + 10

        def key(cell: Any) -> str:
            if not isinstance(cell, str) or len(cell) > longest:
                return "..."
            # A second file's byte-order mark keeps its first quote from being parsed.
            return header_key(cell).strip('"')

        def test(cells: Sequence[Any]) -> bool:
            for place in places.values():
                if place < len(cells) and key(cells[place]) in names:
                    keys = set(map(key, cells)) - {""}
                    if len(keys & names) < CONVINCING:
                        return cells == header
                    return keys <= names or keys >= names
            return False

        return test

    def _likeliest(self, rows: Sequence[Row]) -> int:
        """Finds the first of the rows with the most known names.

        Where none has them, the widest row is the one to show in the error.
        """

        def rank(index: int) -> tuple[bool, int, int]:
            cells = rows[index][1]
            complete, count = self.rank(cells)
            return complete, count, 0 if count else sum(cell != "" for cell in cells)

        best = max(range(len(rows)), key=rank)
        cells = rows[best][1]
        if rank(best)[1] == 1 and len(cells) > 1 and "" not in cells:
            # One name can be a value, as in a column of "image" and "text". Then the
            # header is the first row of the same shape.
            shaped = (len(row) == len(cells) and "" not in row for _, row in rows)
            return next(index for index, same in enumerate(shaped) if same)
        return best
