"""Reads the line-based files of the data sets, and the S-expressions in them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import pyparsing

T = TypeVar("T")
_EXPRESSION = pyparsing.nested_expr(ignore_expr=None) | pyparsing.Regex(r"[^\s()]+")


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Reads each line with its number, except blank lines and `#` comments."""
    try:
        text = path.read_text("utf-8-sig")
    except FileNotFoundError:
        raise ValueError(f"{path} does not exist. Add it, or check the path.") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    lines = enumerate(map(str.strip, text.splitlines()), 1)
    return [(number, line) for number, line in lines if line and line[0] != "#"]


def parse_lines(path: Path, parse: Callable[[str], T]) -> list[T]:
    """Parses each line, and puts the file and line before any ValueError's message."""
    parsed = []
    for number, line in read_lines(path):
        try:
            parsed.append(parse(line))
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error}") from None
    return parsed


def read_expression(text: str) -> Any:
    """Parses an S-expression into a word, or nested lists of words."""
    try:
        return _EXPRESSION.parse_string(text, parse_all=True).as_list()[0]
    except pyparsing.ParseException:
        raise ValueError(
            f"{text!r} is not one word or one expression. Check its brackets."
        ) from None
