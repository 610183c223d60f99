"""Writes layouts of the logic modules as two tables of integers, as `tables.py` does.

`nodes` is a program: one module a row, each after its inputs, of which it has at most
two. `roots` says for each candidate which row answers, and with what kind of answer.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nmn.layouts.layout import (
    ALL,
    AND,
    ANYTHING,
    COUNT,
    EXISTS,
    FIND,
    INVERSE,
    LOOKUP,
    NOT,
    OR,
    RELATE,
    RELATE_ALL,
    Layout,
)
from nmn.layouts.tables import CODES as PAPER_CODES
from nmn.layouts.tables import NO_INPUT, UNKNOWN_WORD

# Exported models depend on these numbers. Roots are AND (a set), EXISTS or COUNT.
CODES = {**PAPER_CODES, NOT: 7, OR: 8, ALL: 9, COUNT: 10, RELATE_ALL: 11, ANYTHING: 12}
# The columns after those of the module and its word.
FIRST, SECOND, LEAST, BACKWARDS, ROW_LENGTH = range(2, 7)


def list_steps(candidates: Sequence[Layout]) -> list[Layout]:
    """What each row of `nodes` computes."""
    return list(dict.fromkeys(step for c in candidates for step in _steps(c)))


def encode_program(
    candidates: Sequence[Layout], words: Mapping[str, int], names: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The arguments are those of `encode_layouts`."""
    places = {step: place for place, step in enumerate(list_steps(candidates))}

    def row(layout: Layout) -> list[int]:
        module = FIND if layout.module == FIND else RELATE
        label = Layout(module, layout.word.removesuffix(INVERSE)).label
        word = words.get(label, UNKNOWN_WORD)
        if layout.module == LOOKUP:
            word = names.index(layout.word)
        inputs = [*(places[part] for part in _inputs(layout)), NO_INPUT, NO_INPUT][:2]
        backwards = layout.word.endswith(INVERSE)
        return [CODES[layout.module], word, *inputs, layout.least, backwards]

    roots = [
        c if c.module == COUNT else Layout(EXISTS if c.is_truth else AND, "", (c,))
        for c in candidates
    ]
    return (
        np.array([row(step) for step in places], "int32"),
        np.array([row(root) for root in roots], "int32"),
    )


def _steps(layout: Layout) -> Iterator[Layout]:
    for part in _inputs(layout):
        yield from _steps(part)
    if layout.module != COUNT:
        yield layout


def _inputs(layout: Layout) -> tuple[Layout, ...]:
    """A long `and` or `or` takes its parts one at a time."""
    if len(layout.children) <= 2:
        return layout.children
    return replace(layout, children=layout.children[:-1]), layout.children[-1]
