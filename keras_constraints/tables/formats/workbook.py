"""Excel workbooks: which sheet holds the table, and its rows."""

import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain
from typing import Any

from keras_constraints.tables import limits
from keras_constraints.tables.errors import TableError, quote, quote_some
from keras_constraints.tables.formats.xlsx import Sheet, Workbook
from keras_constraints.tables.source import Row, Rows, Source, header_key

# XML parsers raise SyntaxError, and a missing part of the archive is a KeyError.
DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError),
    *(SyntaxError, LookupError, ValueError),
)


def read_workbook(source: Source) -> Rows:
    try:
        with zipfile.ZipFile(source.path) as archive:
            size = sum(part.file_size for part in archive.infolist())
            if size > limits.MAX_UNPACKED_WORKBOOK_BYTES:
                raise source.error(
                    f"the workbook unpacks to {size:,} bytes, and the limit is "
                    f"{limits.MAX_UNPACKED_WORKBOOK_BYTES:,}. Save the sheet as CSV."
                )
            workbook = Workbook(archive)
            sheet = _choose_sheet(source, workbook)
            with closing(workbook.rows(sheet)) as rows:
                if leading := source.leading_rows(rows):
                    _, start = source.find_header([leading])
                    yield leading[start]
                    below = chain(leading[start + 1 :], rows)
                    yield from _fill_merged(workbook.merged_ranges(sheet), below)
    except TableError:
        raise
    except DAMAGE:
        raise source.error(
            "this is not an xlsx workbook, or it is damaged or has a password. "
            "Save it again as xlsx or CSV."
        ) from None


def _choose_sheet(source: Source, workbook: Workbook) -> Sheet:
    sheets, name = workbook.sheets, source.sheet
    if name is not None:
        for sheet in sheets:
            if header_key(sheet.title) == header_key(name):
                return sheet
        titles = quote_some([sheet.title for sheet in sheets])
        problem = f"no sheet is named {quote(name)}. Give --sheet one of {titles}."
        raise source.error(problem, absent="sheet")

    ranks = {}
    for sheet in (sheet for sheet in sheets if sheet.visible):
        with closing(workbook.rows(sheet)) as rows:
            found = (source.rank(cells) for _, cells in source.leading_rows(rows))
            ranks[sheet] = max(found, default=(False, -1))
    tables = [sheet.title for sheet, (complete, _) in ranks.items() if complete]
    if len(tables) > 1:
        remedy = "Choose one with --sheet." if source.has_flags else "Keep only one."
        problem = f"the sheets {quote_some(tables)} each hold a table. {remedy}"
        raise source.error(problem)
    return max(ranks, key=ranks.__getitem__, default=sheets[0])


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
