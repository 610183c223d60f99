"""Reads the S-expressions of the authors' candidate files and of SHAPES."""

from collections.abc import Collection
from typing import Any

import pyparsing

from nmn.layouts.layout import (
    AND,
    EXISTS,
    MAX_CONJUNCTS,
    MAX_DEPTH,
    Layout,
    conjoin,
    exists,
    find,
    lookup,
    relate,
)

_EXPRESSION = pyparsing.nested_expr(ignore_expr=None) | pyparsing.Regex(r"[^\s()]+")


def read_expression(text: str) -> Any:
    """A word, or nested lists of words."""
    try:
        return _EXPRESSION.parse_string(text, parse_all=True).as_list()[0]
    except pyparsing.ParseException:
        raise ValueError(
            f"{text!r} is not one word or one expression. Check its brackets."
        ) from None


def read_candidate(text: str, names: Collection[str]) -> Layout:
    """Reads a layout. A leaf in `names` is a lookup, and an unknown head a relate."""

    def convert(part: Any) -> Layout:
        match part:
            case str():
                return lookup(part) if part in names else find(part)
            case [str(head), *inputs] if inputs and head != EXISTS:
                joined = conjoin(map(convert, inputs))
                return joined if head == AND else relate(head, joined)
        raise ValueError(
            f"{text!r} is not a layout. Write one like (exists (and city (in texas))), "
            "with `exists` outermost or not at all."
        )

    match read_expression(text):
        case [head, body] if head == EXISTS:
            layout = exists(convert(body))
        case body:
            layout = convert(body)
    if not layout.fits:
        raise ValueError(
            f"{text!r} is too large. Nest at most {MAX_DEPTH} relations, and join at "
            f"most {MAX_CONJUNCTS} parts."
        )
    return layout
