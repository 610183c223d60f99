"""Chooses the rows of prepared data that a run needs."""

from collections.abc import Iterable

import numpy as np

from gqa.preparation.prepared import Rows


def with_partners(rows: Rows, own: np.ndarray, links: Iterable[np.ndarray]) -> Rows:
    """The rows in the mask `own`, and as partners, those that they link to."""
    kept = own.copy()
    for pairs in links:
        kept[pairs[own[pairs[:, 0]], 1]] = True
    places = np.cumsum(kept) - 1

    def renumber(pairs: np.ndarray) -> np.ndarray:
        return places[pairs[own[pairs[:, 0]] & kept[pairs[:, 1]]]]

    def some(values: np.ndarray | None) -> np.ndarray | None:
        return None if values is None else values[kept]

    steps = rows.operations[kept[rows.operations[:, 0]]]
    return Rows(
        ids=rows.ids[kept],
        images=rows.images[kept],
        tokens=rows.tokens[kept],
        answers=rows.answers[kept],
        labelled=own[kept],
        equivalent=renumber(rows.equivalent),
        entails=renumber(rows.entails),
        implied=renumber(rows.implied),
        annotated=rows.annotated[kept],
        operations=np.column_stack([places[steps[:, 0]], steps[:, 1]]),
        texts=some(rows.texts),
        credited=some(rows.credited),
        credits=some(rows.credits),
        complements=None if rows.complements is None else renumber(rows.complements),
    )


def share_of_labelled(rows: Rows, fraction: float) -> np.ndarray:
    """A mask. It is the same for every seed, and lies within any larger share's."""
    order = np.random.default_rng(0).permutation(np.flatnonzero(rows.labelled))
    mask = np.zeros(len(rows.ids), bool)
    mask[order[: max(round(fraction * len(order)), 1)]] = True
    return mask
