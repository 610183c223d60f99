"""Opens a text file in the encoding that it was saved in."""

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import chardet

from keras_constraints.tables.errors import TableError, quote

# A wider choice takes short Windows-1252 files for other code pages.
EXCEL_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
REMEDY = "Save it as CSV UTF-8, or name its encoding with --encoding."


class UnlessUnicode(str):
    """An encoding that takes the place of Windows-1252, and of no other."""


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[TextIO]:
    """A seekable stream in which every line break is a line feed."""
    data = path.read_bytes()
    found = chardet.detect(data, max_bytes=len(data), include_encodings=EXCEL_ENCODINGS)
    detected = found["encoding"] or ""
    if isinstance(encoding, UnlessUnicode) and "utf" in (detected + encoding).lower():
        encoding = None
    chosen = encoding or detected or "UTF-8"
    try:
        stream = io.TextIOWrapper(io.BytesIO(data), chosen)
    except LookupError:
        problem = f"--encoding {quote(chosen)} is unknown. Use a name such as cp1251."
        raise TableError.at(path, None, problem) from None
    try:
        yield stream
    except UnicodeError:
        raise TableError.at(
            path, None, f"this is not {chosen} text. {REMEDY}"
        ) from None
    if not encoding and chosen == "Windows-1252" and not data.isascii():
        # Nearly any bytes are valid Windows-1252, so only the user can confirm it.
        logging.getLogger(__name__).warning(
            "%s is not UTF-8, and is read as Windows-1252. If it was saved in another "
            "encoding, such as cp1251 or shift_jis, name that with --encoding.",
            path,
        )
