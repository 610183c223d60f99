"""CSV and TSV, with any usual separator."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TextIO

from keras_constraints.tables import limits
from keras_constraints.tables.errors import TableError
from keras_constraints.tables.formats.decoding import open_text
from keras_constraints.tables.formats.misreads import ShiftedCells, StrayQuotes
from keras_constraints.tables.source import Rows, Source, is_blank

SEPARATORS = ",\t;|"


def read_delimited(source: Source) -> Rows:
    # Only the cells that are used have a limit, and `read_records` applies it.
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_FILE_BYTES))
    with open_text(source) as stream:
        # The separator is the one that brings out the header. Sniffing the data
        # would be misled by titles, and by texts full of commas.
        tabs_first = "\t" if source.path.suffix.lower() in (".tsv", ".tab") else ""
        separators = list(dict.fromkeys(tabs_first + SEPARATORS))
        readings = [source.leading_rows(_loose_rows(stream, s)) for s in separators]
        if not any(readings):
            return
        reading, index = source.find_header(readings)
        separator, (number, header) = separators[reading], readings[reading][index]
        yield number, header

        positions = source.locate(number, header)
        fewest = max(positions[role] for role in source.required) + 1
        is_header = source.header_test(number, header)
        quotes = StrayQuotes(separator, fewest, len(header))
        shifts = ShiftedCells(separator, positions.get("text", len(header)))
        first_of_width: dict[int, int] = {}

        def wrong_width(number: int, width: int) -> TableError:
            return source.error(
                f"the header has {len(header)} cell(s), but this row has {width}. "
                "Complete, shorten or delete the row, or put double quotes around a "
                f"text with {separator!r} or a line break.",
                number,
            )

        for row, cells, lines in _rows_below(source, stream, separator, number):
            first_of_width.setdefault(len(cells), row)
            widest = max(first_of_width)
            problem = None
            if len(cells) < fewest or not is_blank(cells[len(header) :]):
                problem = wrong_width(row, len(cells))
            # Empty extra cells are harmless in all rows. In some, they may have
            # been pushed there by an unquoted separator.
            elif widest > len(header) and len(first_of_width) > 1:
                problem = wrong_width(first_of_width[widest], widest)
            # `read_records` has a better message for a second header.
            if problem and not is_header(cells):
                raise problem
            if len(lines) > 1:
                quotes.see(row, cells, lines)
            shifts.see(row, cells, lines[0])
            yield row, cells
        quotes.report(source, _loose_rows(stream, separator))
        shifts.report(source)


def _loose_rows(stream: TextIO, separator: str) -> Rows:
    """Yields all filled rows, even if the wrong separator garbles their quotes."""
    stream.seek(0)
    # `--encoding utf-8` leaves the byte-order mark, which would hide an opening quote.
    if stream.read(1) != "\ufeff":
        stream.seek(0)
    with suppress(csv.Error):
        for number, cells in enumerate(_split(stream, separator, strict=False), 1):
            if not is_blank(cells):
                yield number, cells


def _rows_below(
    source: Source, stream: TextIO, separator: str, number: int
) -> Iterator[tuple[int, Sequence[str], Sequence[str]]]:
    """Yields each later row that is not blank: its number, cells and lines."""
    next(row for row, _ in _loose_rows(stream, separator) if row == number)
    lines: list[str] = []

    def remembered() -> Iterator[str]:
        for line in stream:
            lines.append(line)
            yield line

    try:
        for cells in _split(remembered(), separator, strict=True):
            number += 1
            if not is_blank(cells):
                yield number, cells, lines
            lines = []
    except csv.Error:
        raise source.error(
            "a double quote is unclosed or out of place. Delete it, or put its cell in "
            "double quotes and double those inside it.",
            number + 1,
        ) from None


def _split(lines: Iterable[str], separator: str, strict: bool) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
