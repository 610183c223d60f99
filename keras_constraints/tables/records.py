"""Takes the wanted columns from a file of any format, as tidy strings."""

import unicodedata
from array import array
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keras_constraints.tables import limits
from keras_constraints.tables.columns import Wanted, header_key
from keras_constraints.tables.errors import TableError, Warn
from keras_constraints.tables.formats.delimited import read_delimited
from keras_constraints.tables.formats.header import header_test
from keras_constraints.tables.formats.json_lines import read_json_lines
from keras_constraints.tables.formats.rows import Rows, Unreadable

WORKBOOK_SUFFIXES = {".xlsx", ".xlsm"}
JSON_SUFFIXES = {".jsonl", ".ndjson", ".json"}
OTHER_SUFFIXES = {".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".zip", ".gz"}
LIST_ROLES = {"label", "operations"}
UNIQUE_ROLES = {"id", "text"}


@dataclass(frozen=True)
class Records:
    """A file's data rows, column by column.

    Attributes:
        numbers: Where each row is in the file.
        columns: The cells of each role that the file has: strings, or tuples of
            them for JSON's lists of labels and operations.
        warnings: Doubts about how rows were read.
    """

    path: Path
    numbers: Sequence[int]
    columns: dict[str, list[Any]]
    warnings: Sequence[str]

    def filled(self, role: str) -> list[Any] | None:
        """A column, or None if it is absent or empty from top to bottom."""
        cells = self.columns.get(role, [])
        return cells if any(cells) else None

    def error(self, index: int, problem: str) -> TableError:
        return TableError.at(self.path, self.numbers[index], problem)


def read_records(
    path: Path,
    wanted: Wanted,
    encoding: str | None,
    sheet: str | None,
    na_values: Collection[str],
) -> Records:
    warnings: list[str] = []

    def warn(number: int, doubt: str) -> None:
        warnings.append(f"{path}, row {number}: {doubt}")

    with closing(_open_rows(path, wanted, encoding, sheet, warn)) as rows:
        header_number, header = next(rows, (0, ()))
        if not header:
            raise _empty_file(path)
        positions = wanted.locate(path, header_number, header)
        is_header = header_test(header, positions.values())
        columns: dict[str, list[Any]] = {role: [] for role in positions}
        numbers = array("q")
        # Labels, groups and the like repeat: tidy and store each of them once.
        tidied: dict[str, dict[Any, Any]] = {role: {} for role in positions}
        for number, cells in rows:
            if len(numbers) == limits.MAX_ROWS:
                problem = f"the limit is {limits.MAX_ROWS:,} rows. Use a part of them."
                raise TableError.at(path, number, problem)
            # JSON Lines has no header row, and so no number for it.
            if header_number and is_header(cells):
                problem = (
                    "this row repeats the header. Delete it, and see that the rows "
                    "below it have the same columns in the same order."
                )
                raise TableError.at(path, number, problem)
            numbers.append(number)
            for role, position in positions.items():
                cell = cells[position] if position < len(cells) else ""
                value = tidied[role].get(cell)
                if value is None:
                    value = _tidy(path, number, role, cell, na_values)
                    if role not in UNIQUE_ROLES:
                        tidied[role][cell] = value
                columns[role].append(value)
    if header_number and "text" in columns:
        name = header_key(header[positions["text"]])
        for number, text in zip(numbers, columns["text"], strict=True):
            if len(text) <= len(name) + 1 and header_key(text) == name:
                warn(number, "this may be a second header. If so, delete it.")
                break
    return Records(path, numbers, columns, warnings)


def _open_rows(
    path: Path, wanted: Wanted, encoding: str | None, sheet: str | None, warn: Warn
) -> Rows:
    suffix = path.suffix.lower()
    if not path.exists():
        raise TableError.at(path, None, "there is no such file. Check the path.")
    if not path.is_file() or suffix in OTHER_SUFFIXES:
        problem = "this is not a CSV, TSV, JSON Lines or xlsx file. Save it as one."
        raise TableError.at(path, None, problem)
    size = path.stat().st_size
    if not size:
        raise _empty_file(path)
    if size > limits.MAX_FILE_BYTES:
        raise TableError.at(
            path,
            None,
            f"the file has {size:,} bytes, and the limit is {limits.MAX_FILE_BYTES:,}. "
            "Remove unused columns, or use a part of the rows.",
        )
    if suffix in WORKBOOK_SUFFIXES:
        # openpyxl is slow to import.
        from keras_constraints.tables.formats.workbook import read_workbook

        return read_workbook(path, wanted, sheet, warn)
    if sheet is not None:
        problem = "only xlsx has sheets. Leave out --sheet."
        raise TableError.at(path, None, problem, "sheet")
    if suffix in JSON_SUFFIXES:
        return read_json_lines(path, wanted, encoding)
    return read_delimited(path, wanted, encoding, warn)


def _empty_file(path: Path) -> TableError:
    return TableError.at(path, None, "it is empty. Save it with a header and rows.")


def _tidy(
    path: Path, number: int, role: str, cell: Any, na_values: Collection[str]
) -> str | tuple[Any, ...]:
    if isinstance(cell, str) and len(cell) <= limits.MAX_CELL_CHARACTERS:
        text = cell.strip().replace("\r\n", "\n").replace("\r", "\n")
        text = unicodedata.normalize("NFC", text.replace("\N{NO-BREAK SPACE}", " "))
        return "" if text in na_values else text
    if isinstance(cell, tuple) and role in LIST_ROLES:
        return tuple(_tidy(path, number, role, item, na_values) for item in cell)
    if isinstance(cell, Unreadable):
        problem = cell.problem
    elif isinstance(cell, tuple):
        problem = "is a list. Give a single value."
    else:
        problem = f"has over {limits.MAX_CELL_CHARACTERS:,} characters. Shorten it."
    raise TableError.at(path, number, f"the {role} cell {problem}")
