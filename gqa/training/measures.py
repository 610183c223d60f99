"""The figures of a run beside accuracy. Each is a share, or None without any pairs."""

import numpy as np

from gqa.preparation.prepared import Rows


def consistency(predicted: np.ndarray, rows: Rows) -> float | None:
    """Computes the official metric, over the links that the prepared data holds."""
    right = predicted == rows.answers
    premises, conclusions = rows.implied[right[rows.implied[:, 0]]].T
    if not len(premises):
        return None
    counts, hits = np.bincount(premises), np.bincount(premises, right[conclusions])
    return float(np.mean(hits[counts > 0] / counts[counts > 0]))


def agreement(predicted: np.ndarray, rows: Rows, classes: np.ndarray) -> float | None:
    """Returns the share of equivalent pairs on one image that get the same answer."""

    def count_pairs(*columns: np.ndarray) -> int:
        sizes = np.unique(np.column_stack(columns), axis=0, return_counts=True)[1]
        return int((sizes * (sizes - 1)).sum())

    total = count_pairs(classes, rows.images)
    return count_pairs(classes, rows.images, predicted) / total if total else None


def complements_differ(predicted: np.ndarray, rows: Rows) -> float | None:
    """Returns the share of VQA v2's complementary pairs that get different answers."""
    if rows.complements is None or not len(rows.complements):
        return None
    first, second = predicted[rows.complements].T
    return float(np.mean(first != second))
