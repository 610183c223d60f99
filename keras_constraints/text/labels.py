"""A table's labels as arrays, and the F1 scores of a model's answers."""

from typing import Any

import numpy as np
from scipy import sparse

from keras_constraints.core.lazy import SparseArray, row_slices
from keras_constraints.experiments import Split
from keras_constraints.frozen.thresholds import chosen_labels
from keras_constraints.tables import Table

# In the first column, for a row with a label that training never saw.
UNSEEN = 0.5


def encode_labels(table: Table, names: list[str]) -> Any:
    """A label that training never saw gets a value that no prediction can equal."""
    columns = {name: column for column, name in enumerate(names)}
    if not table.multi_label:
        numbers = [columns.get(own[0], -1) if own else -1 for own in table.labels]
        return np.array(numbers)
    cells: dict[tuple[int, int], float] = {}
    for row, own in enumerate(table.labels):
        cells |= {(row, columns[name]): 1.0 for name in own if name in columns}
        if any(name not in columns and name != table.none_label for name in own):
            cells[row, 0] = UNSEEN
    places, shape = tuple(np.array([*cells]).T), (len(table), len(names))
    matrix = sparse.csr_array(([*cells.values()], places), shape, "float32")
    return SparseArray(matrix, "float16")


def f1_of_yes(scores: np.ndarray, split: Split, yes: int) -> dict[str, float | None]:
    said, true = scores.argmax(-1)[split.scored] == yes, split.y[split.scored] == yes
    total = said.sum() + true.sum()
    return {"f1": float(2 * (said & true).sum() / total) if total else None}


def f1_of_sets(
    scores: np.ndarray, split: Split, at_least_one: bool
) -> dict[str, float | None]:
    """The macro mean is over the labels that some row has or gets."""
    rows, unseen = split.scored, 0
    hits, totals = np.zeros((2, scores.shape[1]))
    for part in row_slices((len(rows), scores.shape[1])):
        said, y = chosen_labels(scores[rows[part]], at_least_one), split.y[rows[part]]
        hits += (said & (y == 1)).sum(axis=0)
        totals += said.sum(axis=0) + (y == 1).sum(axis=0)
        unseen += int((y == UNSEEN).sum())
    if not totals.any():
        return {"f1_micro": None, "f1_macro": None}
    return {
        "f1_micro": float(2 * hits.sum() / (totals.sum() + unseen)),
        "f1_macro": float(np.mean(2 * hits[totals > 0] / totals[totals > 0])),
    }
