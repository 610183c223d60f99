"""Projects all rows' embeddings onto all constraints, for phase 2 and for `pin`."""

import warnings
from collections.abc import Iterable, Sequence

import numpy as np

from keras_constraints.layers.constraint import Constraint, in_projection_order
from keras_constraints.layers.violations import violations
from keras_constraints.relations import graphs
from keras_constraints.relations.relations import EQUIVALENT, OPERATIONS, Relations
from keras_constraints.relations.summary import giant_class_warnings

MAX_ROUNDS = 10


def project_jointly(
    embeddings: Iterable[np.ndarray],
    relations: Relations,
    constraints: Sequence[Constraint],
    identical: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns one point for each class of rows, and each row's class.

    It warns of the violations that are left.

    Args:
        embeddings: Those of all rows, a batch at a time.
        identical: An id for each row, shared by rows with the same encoder input.
            No encoder can tell those apart, so they are one class.
    """
    partitions = [identical]
    if any(layer.relation == EQUIVALENT for layer in constraints):
        partitions.append(relations.classes)
    classes = graphs.merge_partitions(*partitions)
    if not giant_class_warnings(relations.classes):
        for text in giant_class_warnings(classes):
            warnings.warn(f"Once identical inputs are joined: {text}", stacklevel=3)
    points = _class_means(embeddings, classes)

    def count_violations(layer: Constraint, points: np.ndarray) -> int:
        sizes = violations(layer, relations, lambda rows: points[classes[rows]])[1]
        return int((sizes > layer.tolerance).sum())

    others = [c for c in in_projection_order(constraints) if c.relation != EQUIVALENT]
    best, fewest, left = points, np.inf, {}
    # Each projection can undo another, so several take turns while that helps.
    for _ in range(MAX_ROUNDS if len(others) > 1 else len(others)):
        for layer in others:
            points = layer.project_classes(points, classes, relations)
        counts = {c: count_violations(c, points) for c in others}
        if sum(counts.values()) >= fewest:
            break
        best, fewest, left = points, sum(counts.values()), counts
    for layer, count in left.items():
        if count:
            what = "rows" if layer.relation == OPERATIONS else "pairs"
            warnings.warn(
                f"After projection, {count} {what} still violate "
                f"{layer.metric_prefix}. Their annotations conflict, or the projection "
                "is not a converging one.",
                stacklevel=3,
            )
    return best.astype("float32"), classes


def _class_means(batches: Iterable[np.ndarray], classes: np.ndarray) -> np.ndarray:
    totals, start = None, 0
    for embeddings in batches:
        if totals is None:
            totals = np.zeros((classes.max() + 1, embeddings.shape[1]))
        np.add.at(totals, classes[start : start + len(embeddings)], embeddings)
        start += len(embeddings)
    assert totals is not None
    return totals / np.bincount(classes)[:, None]
