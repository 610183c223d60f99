"""Chooses the rows of prepared data that a run needs."""

from collections.abc import Collection

import numpy as np

from gqa.preparation.prepared import Prepared, Rows
from gqa.training.relations import ENTAILMENT, EQUIVALENCE

_PAIRS = "equivalent", "entails", "implied", "complements"


def choose_rows(
    data: Prepared, names: Collection[str], share: float
) -> dict[str, Rows]:
    """Keeps a share of the training questions, with their partners in `names`."""
    train, validation, test = data.splits.values()
    # The share is the same for every seed, and lies within any larger one.
    order = np.random.default_rng(0).permutation(np.flatnonzero(train.labelled))
    own = np.zeros(len(train.ids), bool)
    own[order[: max(round(share * len(order)), 1)]] = True
    links = {EQUIVALENCE: train.equivalent, ENTAILMENT: train.entails}
    train = _with_partners(train, own, *(links[n] for n in names if n in links))
    # Its entailed questions would take gigabytes of scores in every run folder.
    validation = _with_partners(validation, validation.labelled, validation.equivalent)
    return {"train": train, "validation": validation, "test": test}


def _with_partners(rows: Rows, own: np.ndarray, *links: np.ndarray) -> Rows:
    """Keeps the rows in the mask `own`, and as partners, those that they link to."""
    kept = own.copy()
    for pairs in links:
        kept[pairs[own[pairs[:, 0]], 1]] = True
    places = np.cumsum(kept) - 1

    def select(name: str, values: np.ndarray) -> np.ndarray:
        if name in _PAIRS:
            return places[values[own[values[:, 0]] & kept[values[:, 1]]]]
        if name == "operations":
            steps = values[kept[values[:, 0]]]
            return np.column_stack([places[steps[:, 0]], steps[:, 1]])
        return values[kept]

    columns = vars(rows) | {"labelled": own}
    return Rows(**{k: select(k, v) for k, v in columns.items() if v is not None})
