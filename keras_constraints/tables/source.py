"""A file to read: the columns that are wanted of it, and the form of its rows."""

import unicodedata
from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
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
    """A header without what people vary: case, padding and the word separator."""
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
        """The rows that could be the header, up to the first that plainly is."""
        leading = []
        for row in islice(rows, limits.MAX_ROWS_ABOVE_HEADER + 1):
            leading.append(row)
            if self.rank(row[1]) >= (True, CONVINCING):
                break
        return leading

    def locate(self, row: int, header: Sequence[object]) -> dict[str, int]:
        """The position in `header` of each role that it has."""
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
