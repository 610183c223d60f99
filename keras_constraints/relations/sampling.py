"""Draws one partner per row and relation."""

from collections.abc import Collection

import numpy as np

from keras_constraints.relations import graphs
from keras_constraints.relations.relations import EQUIVALENT, Relations


class PartnerSampler:
    """Draws partners for the rows that training visits.

    A directed pair is drawn from its first row. If training never visits that
    row, because it has no label, the pair is drawn from its second, in reverse.
    Those of the relations in `both_ends` are drawn from either row.
    """

    def __init__(
        self, relations: Relations, visited: np.ndarray, both_ends: Collection[str] = ()
    ) -> None:
        self._rings = graphs.ClassRings(relations.classes)
        self._links = {}
        for name, pairs in relations.pairs.items():
            reverse = ~visited[pairs[:, 0]]
            if name in both_ends:
                reverse = np.repeat([False, True], len(pairs))
                pairs = np.tile(pairs, (2, 1))
            links = np.where(reverse[:, None], pairs[:, ::-1], pairs)
            order = graphs.stable_order(links[:, 0])
            counts = np.bincount(links[:, 0] + 1, minlength=relations.num_rows + 1)
            self._links[name] = counts.cumsum(), links[order, 1], reverse[order]

    def draw(
        self, relation: str, rows: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the partners (or the row itself), and masks: present, reversed."""
        if relation == EQUIVALENT:
            others = self._rings.sizes[rows] - 1
            distances = 1 + random.integers(np.maximum(others, 1))
            partners = self._rings.step(rows, distances)
            return partners, others > 0, np.zeros(len(rows), bool)
        starts, partners, reverse = self._links[relation]
        counts = starts[rows + 1] - starts[rows]
        present = counts > 0
        picks = (starts[rows] + random.integers(np.maximum(counts, 1))) * present
        partners = np.where(present, partners[picks], rows)
        return partners, present, present & reverse[picks]

    def substitute(self, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Draws any row of each row's class, itself included."""
        return self._rings.step(rows, random.integers(self._rings.sizes[rows]))


def count_unreached(relations: Relations, visited: np.ndarray) -> int:
    """Counts the related rows that are neither visited nor a visited row's partner."""
    related = relations.covered(EQUIVALENT)
    reached = graphs.whole_blocks(relations.classes, visited)
    for pairs in [relations.rules.rows, *relations.pairs.values()]:
        related[pairs] = True
        reached[pairs[visited[pairs].any(axis=1)]] = True
    return int((related & ~reached).sum())
