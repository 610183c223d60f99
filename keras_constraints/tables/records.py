"""Takes the wanted columns from a file of any format, as tidy strings."""

import unicodedata
from array import array
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from keras_constraints.tables import limits
from keras_constraints.tables.errors import TableError
from keras_constraints.tables.formats.delimited import read_delimited
from keras_constraints.tables.formats.json_lines import read_json_lines
from keras_constraints.tables.source import Rows, Source, Unreadable, header_key

WORKBOOK_SUFFIXES = {".xlsx", ".xlsm"}
JSON_SUFFIXES = {".jsonl", ".ndjson", ".json"}
OTHER_SUFFIXES = {".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".zip", ".gz"}
LIST_ROLES = {"label", "operations"}
UNIQUE_ROLES = {"id", "text"}
EMPTY = "it is empty. Save it with a header and rows."


@dataclass(frozen=True)
class Records:
    """A file's data rows, column by column.

    Attributes:
        numbers: Where each row is in the file.
        columns: The cells of each role that the file has: strings, or tuples of
            them for JSON's lists of labels and operations.
    """

    source: Source
    numbers: Sequence[int]
    columns: dict[str, list[Any]]

    def cells(self, role: str) -> list[Any]:
        """Returns a column, which is empty from top to bottom if the file lacks it."""
        return self.columns.get(role) or [""] * len(self.numbers)

    def parse(self, role: str, convert: Callable[[str], Any]) -> list[Any]:
        """Converts each distinct cell once, and adds its row to a ValueError."""
        cells, values = self.cells(role), {}
        for cell in dict.fromkeys(cells):
            try:
                values[cell] = convert(cell)
            except ValueError as error:
                raise self.error(cells.index(cell), str(error)) from None
        return [values[cell] for cell in cells]

    def error(self, index: int, problem: str) -> TableError:
        return self.source.error(problem, self.numbers[index])


def read_records(source: Source) -> Records:
    with closing(_open_rows(source)) as rows:
        header_number, header = next(rows, (0, ()))
        if not header:
            raise source.error(EMPTY)
        positions = source.locate(header_number, header)
        is_header = source.header_test(header_number, header)
        columns: dict[str, list[Any]] = {role: [] for role in positions}
        numbers = array("q")
        # Labels, groups and the like repeat: tidy and store each of them once.
        tidied: dict[str, dict[Any, Any]] = {role: {} for role in positions}
        for number, cells in rows:
            if len(numbers) == limits.MAX_ROWS:
                problem = f"the limit is {limits.MAX_ROWS:,} rows. Use a part of them."
                raise source.error(problem, number)
            # JSON Lines has no header row, and so no number for it.
            if header_number and is_header(cells):
                problem = (
                    "this row repeats the header. Delete it, and see that the rows "
                    "below it have the same columns in the same order."
                )
                raise source.error(problem, number)
            numbers.append(number)
            for role, position in positions.items():
                cell = cells[position] if position < len(cells) else ""
                value = tidied[role].get(cell)
                if value is None:
                    value = _tidy(source, number, role, cell)
                    if role not in UNIQUE_ROLES:
                        tidied[role][cell] = value
                columns[role].append(value)
    if header_number and "text" in columns:
        name = header_key(header[positions["text"]])
        for number, text in zip(numbers, columns["text"], strict=True):
            if len(text) <= len(name) + 1 and header_key(text) == name:
                source.warn("this may be a second header. If so, delete it.", number)
                break
    return Records(source, numbers, columns)


def _open_rows(source: Source) -> Rows:
    path, suffix = source.path, source.path.suffix.lower()
    if not path.exists():
        raise source.error("there is no such file. Check the path.")
    if not path.is_file() or suffix in OTHER_SUFFIXES:
        problem = "this is not a CSV, TSV, JSON Lines or xlsx file. Save it as one."
        raise source.error(problem)
    if not (size := path.stat().st_size):
        raise source.error(EMPTY)
    if size > limits.MAX_FILE_BYTES:
        raise source.error(
            f"the file has {size:,} bytes, and the limit is {limits.MAX_FILE_BYTES:,}. "
            "Remove unused columns, or use a part of the rows."
        )
    if suffix in WORKBOOK_SUFFIXES:
        # openpyxl is slow to import.
        from keras_constraints.tables.formats.workbook import read_workbook

        return read_workbook(source)
    if source.sheet is not None:
        raise source.error("only xlsx has sheets. Leave out --sheet.", absent="sheet")
    return (read_json_lines if suffix in JSON_SUFFIXES else read_delimited)(source)


def _tidy(source: Source, number: int, role: str, cell: Any) -> str | tuple[Any, ...]:
    if isinstance(cell, str) and len(cell) <= limits.MAX_CELL_CHARACTERS:
        text = cell.strip().replace("\r\n", "\n").replace("\r", "\n")
        text = unicodedata.normalize("NFC", text.replace("\N{NO-BREAK SPACE}", " "))
        return "" if text in source.na_values else text
    if isinstance(cell, tuple) and role in LIST_ROLES:
        return tuple(_tidy(source, number, role, item) for item in cell)
    if isinstance(cell, Unreadable):
        problem = cell.problem
    elif isinstance(cell, tuple):
        problem = "is a list. Give a single value."
    else:
        problem = f"has over {limits.MAX_CELL_CHARACTERS:,} characters. Shorten it."
    raise source.error(f"the {role} cell {problem}", number)
