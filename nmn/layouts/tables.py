"""Writes a question's candidate layouts as two tables of integers.

A row is (module, word, input, input, ...). Its inputs are rows of the node table,
and are multiplied, so `and` needs no row. `nodes` holds each distinct lookup, find
and relate once, after its inputs. `roots` holds one row for each candidate.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from nmn.layouts.layout import (
    AND,
    DESCRIBE,
    EXISTS,
    FIND,
    LOOKUP,
    MAX_CONJUNCTS,
    RELATE,
    Layout,
)

# Exported models depend on these numbers. A root of `and` answers with its attention.
CODES = {LOOKUP: 1, FIND: 2, RELATE: 3, AND: 4, EXISTS: 5, DESCRIBE: 6}
PADDING, NO_INPUT, UNKNOWN_WORD = 0, -1, 0
MODULE, WORD, INPUTS = 0, 1, slice(2, None)
ROW_LENGTH = 2 + MAX_CONJUNCTS


def list_nodes(candidates: Sequence[Layout]) -> list[Layout]:
    parts = (part for candidate in candidates for part in candidate.walk())
    return list(dict.fromkeys(p for p in parts if p.module in (LOOKUP, FIND, RELATE)))


def encode_layouts(
    candidates: Sequence[Layout], words: Mapping[str, int], names: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """`words` has ids by label, such as "find[city]". A lookup's is in `names`."""
    places = {node: place for place, node in enumerate(list_nodes(candidates))}

    def row(layout: Layout) -> list[int]:
        if layout.module == LOOKUP:
            word = names.index(layout.word)
        else:
            word = words.get(layout.label, UNKNOWN_WORD)
        inputs = [places[c] for child in layout.children for c in child.conjuncts]
        unused = [NO_INPUT] * (MAX_CONJUNCTS - len(inputs))
        return [CODES[layout.module], word, *inputs, *unused]

    roots = [Layout(AND, "", (c,)) if c in places else c for c in candidates]
    return (
        np.array([row(node) for node in places], "int32"),
        np.array([row(root) for root in roots], "int32"),
    )


def stack_tables(tables: Sequence[np.ndarray]) -> np.ndarray:
    shape = len(tables), max(map(len, tables)), tables[0].shape[1]
    stacked = np.full(shape, PADDING, "int32")
    stacked[..., INPUTS] = NO_INPUT
    for place, table in enumerate(tables):
        stacked[place, : len(table)] = table
    return stacked
