"""The exact joint projection for equivalence and entailment."""

from typing import Any

import numpy as np

from keras_constraints.relations import graphs, validation
from keras_constraints.relations.relations import ENTAILS, Relations, check_relations
from keras_constraints.solvers.isotonic import isotonic_regression


def project(embeddings: Any, relations: Relations, p: float = 1) -> np.ndarray:
    """Moves embeddings so that every equivalence and entailment holds at once.

    Each class moves to its mean. The means are then rescaled along their own
    direction, with the least squared change of the rows' norms that puts no
    premise below its conclusion. Classes on a cycle end with one norm.

    Args:
        embeddings: An array of shape (rows, width).
        relations: The relations among those rows.
        p: The order of the norm that entailment compares.

    Returns:
        A new array of the same shape and floating type.

    Example:
        >>> project([[1.0, 0.0], [0.0, 3.0]], Relations(2, entails=[(0, 1)])).tolist()
        [[2.0, 0.0], [0.0, 2.0]]
    """
    embeddings = validation.as_array(embeddings)
    check_norm_order(p)
    check_embeddings(embeddings)
    check_relations(relations, len(embeddings), "embeddings")
    classes = relations.classes
    means = graphs.class_means(embeddings.astype("float64"), classes)
    pairs = classes[relations.pairs[ENTAILS]]
    points = order_norms(means, np.bincount(classes), pairs, p)
    dtype = embeddings.dtype if embeddings.dtype.kind == "f" else "float64"
    return points.astype(dtype).take(classes, axis=0)


def order_norms(
    points: np.ndarray, weights: np.ndarray, pairs: np.ndarray, p: float
) -> np.ndarray:
    """Rescales the points so that the first of each pair has no smaller a norm."""
    if not len(pairs):
        return points
    norms = np.linalg.norm(points, ord=p, axis=1)
    wanted = isotonic_regression(norms, weights, pairs)
    # A zero vector has no direction of its own to grow along.
    zero = norms == 0
    norms[zero] = np.linalg.norm(np.ones(points.shape[1]), ord=p)
    scales = (wanted / norms)[:, None]
    scaled = points * scales
    scaled[zero] = scales[zero]
    return scaled


def check_norm_order(p: float) -> None:
    if not p > 0:
        raise ValueError(f"`p` must be positive, such as 1, 2 or inf. Received: p={p}")


def check_embeddings(embeddings: np.ndarray, first_row: int = 0) -> None:
    if embeddings.ndim != 2:
        raise ValueError(
            "Embeddings must have the shape (rows, width). Received shape "
            f"{embeddings.shape}; pool or flatten them first."
        )
    for row in np.flatnonzero(~np.isfinite(embeddings).all(axis=1))[:1]:
        raise ValueError(
            f"The embedding of row {first_row + row} holds NaN or infinity. "
            "Check that row's input, and whether training diverged."
        )
