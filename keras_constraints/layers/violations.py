"""Measures a constraint on all of a data set's pairs or rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from keras_constraints.layers.constraint import Constraint
from keras_constraints.layers.operations import Operations
from keras_constraints.lazy import row_slices
from keras_constraints.relations import graphs
from keras_constraints.relations.relations import EQUIVALENT, OPERATIONS, Relations

NEIGHBOURS = 8


def violations(
    layer: Constraint, relations: Relations, embeddings_of: Callable[[Any], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows of each case of the layer's relation, and its violation."""
    cases = _cases(layer.relation, relations)
    sizes, width = [], embeddings_of(cases[:1, 0]).shape[1]
    for part in row_slices((len(cases), width)):
        chunk = cases[part]
        if isinstance(layer, Operations):
            names = layer.names or relations.operation_names
            second = relations.operation_tags(chunk[:, 0], names)
        else:
            second = embeddings_of(chunk[:, 1])
        ends = embeddings_of(chunk[:, 0]), second
        tensors = (ops.convert_to_tensor(end.astype("float32")) for end in ends)
        sizes.append(ops.convert_to_numpy(layer.violation(*tensors)))
    return cases, np.concatenate(sizes)


def _cases(relation: str, relations: Relations) -> np.ndarray:
    """Returns the pairs of a relation, or for operations, a column of annotated rows.

    An equivalent row is paired with a few random rows of its class. That is every
    pair of a small class, and a sample of a large one.
    """
    if relation == OPERATIONS:
        return np.flatnonzero(relations.covered(OPERATIONS))[:, None]
    if relation != EQUIVALENT:
        return relations.pairs[relation]
    order = np.random.default_rng(0).permutation(relations.num_rows)
    rings = graphs.ClassRings(relations.classes, order)
    rows = np.flatnonzero(rings.sizes > 1)
    pairs = [
        np.column_stack([rows, rings.step(rows, distance)])
        for distance in range(1, NEIGHBOURS + 1)
    ]
    return graphs.distinct_pairs(np.sort(np.concatenate(pairs), axis=1))
