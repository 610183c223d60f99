"""Excel workbooks: which sheet holds the table, and its rows."""

import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

from keras_constraints.tables import limits
from keras_constraints.tables.columns import Wanted, header_key
from keras_constraints.tables.errors import TableError, Warn, quote, quote_some
from keras_constraints.tables.formats.header import find_header, leading_rows
from keras_constraints.tables.formats.rows import Row, Rows
from keras_constraints.tables.formats.xlsx import Sheet, Workbook

# XML parsers raise SyntaxError, and a missing part of the archive is a KeyError.
DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError),
    *(SyntaxError, LookupError, ValueError),
)


def read_workbook(path: Path, wanted: Wanted, sheet: str | None, warn: Warn) -> Rows:
    try:
        with zipfile.ZipFile(path) as archive:
            _check_unpacked_size(path, archive)
            workbook = Workbook(archive)
            chosen = _choose_sheet(path, workbook, wanted, sheet)
            with closing(workbook.rows(chosen)) as rows:
                if leading := leading_rows(rows, wanted):
                    _, start = find_header(path, [leading], wanted, warn)
                    yield leading[start]
                    yield from _fill_merged(
                        workbook.merged_ranges(chosen),
                        chain(leading[start + 1 :], rows),
                    )
    except TableError:
        raise
    except DAMAGE:
        raise TableError.at(
            path,
            None,
            "this is not an xlsx workbook, or it is damaged or has a password. "
            "Save it again as xlsx or CSV.",
        ) from None


def _check_unpacked_size(path: Path, archive: zipfile.ZipFile) -> None:
    size = sum(part.file_size for part in archive.infolist())
    if size > limits.MAX_UNPACKED_WORKBOOK_BYTES:
        raise TableError.at(
            path,
            None,
            f"the workbook unpacks to {size:,} bytes, and the limit is "
            f"{limits.MAX_UNPACKED_WORKBOOK_BYTES:,}. Save the sheet as CSV.",
        )


def _choose_sheet(
    path: Path, workbook: Workbook, wanted: Wanted, name: str | None
) -> Sheet:
    sheets = workbook.sheets
    if name is not None:
        for sheet in sheets:
            if header_key(sheet.title) == header_key(name):
                return sheet
        titles = quote_some([sheet.title for sheet in sheets])
        problem = f"no sheet is named {quote(name)}. Give --sheet one of {titles}."
        raise TableError.at(path, None, problem, "sheet")

    ranks = {
        sheet: _best_header_rank(workbook.rows(sheet), wanted)
        for sheet in sheets
        if sheet.visible
    }
    tables = [sheet.title for sheet, (complete, _) in ranks.items() if complete]
    if len(tables) > 1:
        remedy = "Choose one with --sheet." if wanted.has_flags else "Keep only one."
        problem = f"the sheets {quote_some(tables)} each hold a table. {remedy}"
        raise TableError.at(path, None, problem)
    return max(ranks, key=ranks.__getitem__, default=sheets[0])


def _best_header_rank(rows: Rows, wanted: Wanted) -> tuple[bool, int]:
    with closing(rows):
        ranks = (wanted.rank(cells) for _, cells in leading_rows(rows, wanted))
        return max(ranks, default=(False, -1))


def _fill_merged(ranges: Iterable[tuple[int, int, int]], rows: Iterator[Row]) -> Rows:
    """Gives a cell that is merged downwards to each of its rows."""
    starts = defaultdict(list)
    for column, first, last in ranges:
        starts[first].append((column, last))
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
