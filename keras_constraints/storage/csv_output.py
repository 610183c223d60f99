"""CSV that a spreadsheet opens as data, never as formulas."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable
from typing import TextIO

FORMULA_STARTS = ("=", "+", "-", "@")
# A number, or bare signs as in sentiment labels: neither can call anything.
HARMLESS = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?|[+-]+", re.ASCII)


def write_csv(
    stream: TextIO, header: Iterable[str], rows: Iterable[Iterable[object]]
) -> None:
    """Writes UTF-8, with an apostrophe before each text that would be a formula."""
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(encoding="utf-8", newline="")
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_as_data, header))
    writer.writerows(map(_as_data, row) for row in rows)


def _as_data(value: object) -> object:
    if not isinstance(value, str):
        return value
    # csv quotes only its own line terminator, and a bare return would start a row.
    value = value.replace("\r\n", "\n").replace("\r", "\n")
    start = unicodedata.normalize("NFKC", value.lstrip()[:1])
    if start.startswith(FORMULA_STARTS) and not HARMLESS.fullmatch(value):
        return "'" + value
    return value
