"""Excel workbooks."""

import datetime
import re
import warnings
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils import range_boundaries
from openpyxl.utils.escape import unescape

from keras_constraints.tables import limits
from keras_constraints.tables.columns import Wanted, header_key
from keras_constraints.tables.errors import TableError, quote, quote_some
from keras_constraints.tables.formats.rows import (
    Row,
    Rows,
    Unreadable,
    is_blank,
    likeliest_header,
)

# XML parsers raise SyntaxError, and a missing part of the archive is a KeyError.
DAMAGE = (zipfile.BadZipFile, zlib.error, SyntaxError, KeyError, IndexError, EOFError)
NOT_CALCULATED = Unreadable(
    "is a formula with no saved result. Open the file in a spreadsheet and save it, "
    "or store the cell as text."
)


def read_workbook(path: Path, wanted: Wanted, sheet: str | None) -> Rows:
    try:
        _check_unpacked_size(path)
        with closing(_load(path, results=False)) as workbook, warnings.catch_warnings():
            # They concern styles and extensions, which are of no use here.
            warnings.filterwarnings("ignore", module="openpyxl")
            chosen = _choose_sheet(path, workbook, wanted, sheet)
            with closing(_rows(path, chosen)) as rows:
                first_rows = list(islice(rows, limits.MAX_ROWS_ABOVE_HEADER + 1))
                if first_rows:
                    start = likeliest_header(first_rows, wanted)
                    yield first_rows[start]
                    yield from _fill_merged(
                        chosen, chain(first_rows[start + 1 :], rows)
                    )
    except DAMAGE:
        raise TableError.at(
            path,
            None,
            "this is not an xlsx workbook, or it is damaged or has a password. "
            "Save it again as xlsx or CSV.",
        ) from None


def _check_unpacked_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        size = sum(part.file_size for part in archive.infolist())
    if size > limits.MAX_UNPACKED_WORKBOOK_BYTES:
        raise TableError.at(
            path,
            None,
            f"the workbook unpacks to {size:,} bytes, and the limit is "
            f"{limits.MAX_UNPACKED_WORKBOOK_BYTES:,}. Save the sheet as CSV.",
        )


def _load(path: Path, results: bool) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return openpyxl.load_workbook(path, read_only=True, data_only=results)


def _choose_sheet(path: Path, workbook: Any, wanted: Wanted, name: str | None) -> Any:
    sheets = workbook.worksheets
    if name is not None:
        for sheet in sheets:
            if header_key(sheet.title) == header_key(name):
                return sheet
        titles = quote_some([sheet.title for sheet in sheets])
        problem = f"no sheet is named {quote(name)}. Give --sheet one of {titles}."
        raise TableError.at(path, None, problem)

    ranks = {
        sheet: _best_header_rank(path, sheet, wanted)
        for sheet in sheets
        if sheet.sheet_state == "visible"
    }
    tables = [sheet.title for sheet, (complete, _) in ranks.items() if complete]
    if len(tables) > 1:
        remedy = "Choose one with --sheet." if wanted.has_flags else "Keep only one."
        problem = f"the sheets {quote_some(tables)} each hold a table. {remedy}"
        raise TableError.at(path, None, problem)
    return max(ranks, key=ranks.__getitem__, default=sheets[0])


def _best_header_rank(path: Path, sheet: Any, wanted: Wanted) -> tuple[bool, int]:
    with closing(_rows(path, sheet)) as rows:
        first_rows: Iterator[Row] = islice(rows, limits.MAX_ROWS_ABOVE_HEADER + 1)
        ranks = (wanted.rank(cells) for _, cells in first_rows)
        return max(ranks, default=(False, -1))


def _rows(path: Path, sheet: Any) -> Rows:
    """The rows that are not blank, with each formula replaced by its saved result."""
    results = None
    with ExitStack() as stack:
        for number, cells in enumerate(_cells(sheet), 1):
            # A second pass over the file doubles the time, so it waits for a formula.
            if results is None and any(cell.data_type == "f" for cell in cells):
                workbook = stack.enter_context(closing(_load(path, results=True)))
                results = islice(_cells(workbook[sheet.title]), number - 1, None)
            saved = cells if results is None else next(results)
            values = list(map(_value, cells, saved))
            if not is_blank(values):
                yield number, values


def _fill_merged(sheet: Any, rows: Iterator[Row]) -> Rows:
    """Gives a cell that is merged downwards to each of its rows."""
    starts = defaultdict(list)
    # openpyxl's streaming reader passes over merged ranges.
    with sheet._get_source() as source:
        for merged in re.findall(rb'mergeCell ref="([\w:]+)"', source.read()):
            column, first, _, last = range_boundaries(merged.decode())
            starts[first].append((column - 1, last))
    carried: dict[int, tuple[int, Any]] = {}
    for number, cells in rows:
        for column, last in starts.get(number, ()):
            carried[column] = last, cells[column] if column < len(cells) else ""
        values = list(cells)
        for column, (last, value) in carried.items():
            if number <= last:
                values += [""] * (column + 1 - len(values))
                values[column] = value
        yield number, values


def _cells(sheet: Any) -> Iterator[tuple[Any, ...]]:
    # Some programs record a wrong size, at which reading would stop.
    sheet.reset_dimensions()
    return sheet.iter_rows()


def _value(cell: Any, saved: Any) -> str | Unreadable:
    value = saved.value
    if value is None:
        missing = cell.data_type == "f" and saved.data_type != "str"
        return NOT_CALCULATED if missing else ""
    if isinstance(value, str):
        return unescape(value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, int | float) and value % 1 == 0:
        # The format 000 shows 7 as 007, and that is the id that the user knows.
        padded = re.fullmatch("0+", saved.number_format or "")
        return str(int(value)).zfill(padded.end() if padded else 0)
    return str(value)
