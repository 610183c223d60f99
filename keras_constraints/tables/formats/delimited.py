"""CSV and TSV, with any usual separator."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TextIO

from keras_constraints.tables import limits
from keras_constraints.tables.columns import Wanted
from keras_constraints.tables.errors import TableError
from keras_constraints.tables.formats.decoding import open_text
from keras_constraints.tables.formats.rows import Row, Rows, is_blank, likeliest_header

SEPARATORS = ",\t;|"


def read_delimited(path: Path, wanted: Wanted, encoding: str | None) -> Rows:
    with open_text(path, encoding) as stream:
        # The separator is the one that brings out the header. Sniffing the data
        # would be misled by titles, and by texts full of commas.
        tabs_first = "\t" if path.suffix.lower() in (".tsv", ".tab") else ""
        candidates = [
            (separator, row)
            for separator in dict.fromkeys(tabs_first + SEPARATORS)
            for row in _first_rows(stream, separator)
        ]
        if not candidates:
            return
        best = likeliest_header([row for _, row in candidates], wanted)
        separator, (number, header) = candidates[best]
        yield number, header

        positions = wanted.locate(path, number, header)
        fewest = max(positions[role] for role in wanted.required) + 1
        _rewind(stream)
        next(islice(_split(stream, separator, strict=False), number - 1, None))
        rows = enumerate(_split(stream, separator, strict=True), number + 1)

        def wrong_width(number: int, width: int) -> TableError:
            return TableError.at(
                path,
                number,
                f"the header has {len(header)} cell(s), but this row has {width}. "
                "Complete, shorten or delete the row, or put double quotes around a "
                f"text with {separator!r} or a line break.",
            )

        first_of_width: dict[int, int] = {}
        try:
            for number, cells in rows:
                if is_blank(cells):
                    continue
                if len(cells) < fewest or not is_blank(cells[len(header) :]):
                    raise wrong_width(number, len(cells))
                first_of_width.setdefault(len(cells), number)
                # Empty extra cells are harmless in all rows. In some, they may have
                # been pushed there by an unquoted separator.
                widest = max(first_of_width)
                if widest > len(header) and len(first_of_width) > 1:
                    raise wrong_width(first_of_width[widest], widest)
                yield number, cells
        except csv.Error as error:
            raise TableError.at(
                path,
                number + 1,
                "a double quote is unclosed or out of place, or a cell has over "
                f"{limits.MAX_CELL_CHARACTERS:,} characters ({str(error)!r}). Put the "
                "cell in double quotes and double those inside it, or shorten it.",
            ) from None


def _first_rows(stream: TextIO, separator: str) -> list[Row]:
    _rewind(stream)
    rows: list[Row] = []
    reader = _split(stream, separator, strict=False)
    # The wrong separator may well garble the quotes.
    with suppress(csv.Error):
        for row in enumerate(islice(reader, limits.MAX_ROWS_ABOVE_HEADER + 1), 1):
            if not is_blank(row[1]):
                rows.append(row)
    return rows


def _rewind(stream: TextIO) -> None:
    stream.seek(0)
    # `--encoding utf-8` leaves the byte-order mark, which would hide an opening quote.
    if stream.read(1) != "\ufeff":
        stream.seek(0)


def _split(stream: TextIO, separator: str, strict: bool) -> Iterator[list[str]]:
    return csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=strict)
