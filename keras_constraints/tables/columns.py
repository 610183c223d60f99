"""Which header stands for which column."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

from keras_constraints.tables.errors import TableError, quote, quote_some


@dataclass(frozen=True)
class Columns:
    """The headers of the columns that do not go by their usual names."""

    id: str | None = None
    text: str | None = None
    label: str | None = None
    group: str | None = None
    operations: str | None = None
    split: str | None = None


ROLES = tuple(field.name for field in fields(Columns))


def header_key(name: object) -> str:
    """A header without what people vary: case, padding and the word separator."""
    folded = unicodedata.normalize("NFKC", str(name)).casefold()
    return " ".join(folded.replace("_", " ").replace("\ufeff", "").split())


@dataclass(frozen=True)
class Wanted:
    """The columns to take from a file.

    Attributes:
        headers: The header of each role, such as {"text": "Question"}.
        required: The roles that the file must have.
        has_flags: Whether options such as --text-column rename these columns.
    """

    headers: Mapping[str, str]
    required: Sequence[str]
    has_flags: bool = True

    def rank(self, cells: Iterable[object]) -> tuple[bool, int]:
        """How well a row does as the header: is it complete, and with how many?

        Beside a wanted name, the usual ones count too, even if they are not read.
        """
        keys = set(map(header_key, cells))
        found = keys.intersection(map(header_key, self.headers.values()))
        complete = all(header_key(self.headers[role]) in keys for role in self.required)
        return complete, len(found | keys.intersection(ROLES)) if found else 0

    def locate(self, path: Path, row: int, header: Sequence[object]) -> dict[str, int]:
        """The position in `header` of each role that it has."""
        keys = list(map(header_key, header))
        positions = {}
        for role, name in self.headers.items():
            count = keys.count(header_key(name))
            if count > 1:
                problem = (
                    f"{count} columns are named {quote(name)}. Rename all but one."
                )
                raise TableError.at(path, row, problem)
            if count:
                positions[role] = keys.index(header_key(name))
            elif role in self.required:
                problem = self._missing(role, header)
                raise TableError.at(path, row, problem, f"{role}_column")
        return positions

    def _missing(self, role: str, header: Sequence[object]) -> str:
        names = [str(cell).strip() for cell in header if header_key(cell)]
        flag = f", or name the right one with --{role}-column" if self.has_flags else ""
        return (
            f"no column is named {quote(self.headers[role])}; the header has "
            f"{quote_some(names)}. Add the column{flag}."
        )
