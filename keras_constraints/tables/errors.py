"""The error for a table that cannot be used."""

from collections.abc import Sequence
from pathlib import Path


class TableError(ValueError):
    """One line that names the file, the row where there is one, and the remedy.

    Attributes:
        absent: The option that names a column or sheet, if the file has no such one.
    """

    absent: str | None = None

    @classmethod
    def at(
        cls, path: Path, row: int | None, problem: str, absent: str | None = None
    ) -> "TableError":
        error = cls(f"{path}{'' if row is None else f', row {row}'}: {problem}")
        error.absent = absent
        return error


def quote(value: str, longest: int = 40) -> str:
    """Makes a user's value short and safe for one line of a terminal."""
    return repr(value if len(value) <= longest else value[:longest] + "...")


def quote_some(values: Sequence[str], most: int = 8) -> str:
    rest = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(quote, values[:most])) + rest
