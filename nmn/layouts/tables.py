"""Writes a question's candidate layouts as two tables of integers.

`nodes` has a row for each distinct module, after those of its inputs, and `roots` one
for each candidate. A row starts with the module and its word.

- For the paper's modules, the rest are the rows of `nodes` that are its inputs. They
  are multiplied, so `and` needs no row.
- For the logic modules, there follow at most two inputs, the least count, and whether
  a relate runs backwards.
"""

import enum
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nmn.layouts.layout import AND, COUNT, DESCRIBE, EXISTS, MAX_CONJUNCTS, Layout

# Exported models depend on these numbers. A root of AND answers with its attention.
Code = enum.IntEnum(
    "Code",
    "LOOKUP FIND RELATE AND EXISTS DESCRIBE NOT OR ALL COUNT RELATE_ALL ANYTHING",
)
PADDING, NO_INPUT, UNKNOWN_WORD = 0, -1, 0
MODULE, WORD, INPUTS, ROW_LENGTH = 0, 1, slice(2, None), 2 + MAX_CONJUNCTS
FIRST, SECOND, LEAST, BACKWARDS, LOGIC_ROW_LENGTH = range(2, 7)
Table = list[list[int]]


def list_nodes(candidates: Sequence[Layout], is_logic: bool) -> list[Layout]:
    """Lists what each row of `nodes` computes."""
    if is_logic:
        return list(dict.fromkeys(step for one in candidates for step in _steps(one)))
    parts = dict.fromkeys(part for one in candidates for part in one.walk())
    return [part for part in parts if part.module not in (AND, EXISTS, DESCRIBE)]


def encode_layouts(
    layouts: Sequence[Layout], words: dict[str, int], names: list[str], is_logic: bool
) -> tuple[Table, Table]:
    """Returns `nodes` and `roots`. `words` has ids by label, such as "find[city]"."""
    places = {node: k for k, node in enumerate(list_nodes(layouts, is_logic))}

    def row(layout: Layout) -> list[int]:
        word = words.get(layout.predicate if is_logic else layout.label, UNKNOWN_WORD)
        word = names.index(layout.word) if layout.is_name else word
        if is_logic:
            inputs = [*map(places.__getitem__, _inputs(layout)), NO_INPUT, NO_INPUT]
            rest = [*inputs[:2], layout.least, layout.word != layout.stem]
        else:
            inputs = [places[c] for child in layout.children for c in child.conjuncts]
            rest = inputs + [NO_INPUT] * (MAX_CONJUNCTS - len(inputs))
        return [Code[layout.module.upper()], word, *rest]

    roots = [
        Layout(EXISTS if c.is_truth else AND, "", (c,)) if c in places else c
        for c in layouts
    ]
    return [*map(row, places)], [*map(row, roots)]


def stack_tables(tables: Sequence[Table]) -> np.ndarray:
    padding = [PADDING, UNKNOWN_WORD, *(NO_INPUT for _ in tables[0][0][INPUTS])]
    length = max(map(len, tables))
    return np.array([own + [padding] * (length - len(own)) for own in tables], "int32")


def _steps(layout: Layout) -> Iterator[Layout]:
    for part in _inputs(layout):
        yield from _steps(part)
    if layout.module != COUNT:
        yield layout


def _inputs(layout: Layout) -> tuple[Layout, ...]:
    """Returns at most two inputs, by splitting a long `and` or `or`."""
    if len(layout.children) <= 2:
        return layout.children
    return replace(layout, children=layout.children[:-1]), layout.children[-1]
