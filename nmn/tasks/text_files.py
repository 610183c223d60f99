"""Reads the line-based files of the data sets."""

import contextlib
from collections.abc import Iterator
from pathlib import Path


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Each line with its number, except blank lines and `#` comments."""
    try:
        text = path.read_text("utf-8-sig")
    except FileNotFoundError:
        raise ValueError(f"{path} does not exist. Add it, or check the path.") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    lines = enumerate(map(str.strip, text.splitlines()), 1)
    return [(number, line) for number, line in lines if line and line[0] != "#"]


@contextlib.contextmanager
def located(path: Path, number: int) -> Iterator[None]:
    """Puts the file and line before the message of a ValueError."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}, line {number}: {error}") from None
