"""Turns probabilities into labels, for runs, exports and the estimator alike."""

from typing import Any

import numpy as np
from scipy import special

from keras_constraints.classification.classifier import rbf_kernel
from keras_constraints.lazy import row_slices
from keras_constraints.relations.label_graph import LabelGraph

# As logits: from about 0.02 to 0.98.
STEPS = np.linspace(-4, 4, 33)
# A label needs this many rows before they decide half of its threshold.
ROWS_FOR_HALF = 30
# In the first column, for a row with a label that training never saw.
UNSEEN = 0.5
# The share of held-out rows that abstaining may refuse.
REFUSED_SHARE = 0.05


def chosen_labels(
    probabilities: Any,
    multi_label: bool,
    at_least_one: bool,
    ops: Any = np,
    graph: LabelGraph | None = None,
) -> Any:
    """Returns a mask of each row's best label, or of its labels above one half.

    Args:
        at_least_one: Whether a row's best label applies, however improbable.
        ops: NumPy, or `keras.ops` for tensors.
        graph: Rules that the probabilities obey. Two tied rivals then both give way.
    """
    if not multi_label:
        columns = ops.arange(probabilities.shape[1])
        return ops.argmax(probabilities, axis=1)[:, None] == columns
    best = probabilities == ops.max(probabilities, axis=1, keepdims=True)
    chosen = (probabilities > 0.5) | (best & at_least_one)
    return graph.enforce(ops.where(chosen, 1.0, 0.0), ops) > 0.5 if graph else chosen


def confidence(probabilities: Any, chosen: Any, ops: Any = np) -> Any:
    """Returns each row's lowest chosen probability, or with none, 1 minus its best."""
    lowest = ops.min(ops.where(chosen, probabilities, 1.0), axis=1)
    return ops.where(ops.any(chosen, axis=1), lowest, 1 - ops.max(probabilities, 1))


def familiarity(nearest: Any, probabilities: Any, chosen: Any, ops: Any = np) -> Any:
    """Returns a number from 0 to 1, which is low for a row unlike the training rows.

    Args:
        nearest: The kernel with the nearest of them, which alone finds fewer such rows.
    """
    return nearest * ops.sqrt(confidence(probabilities, chosen, ops))


def nearest_kernel(embeddings: np.ndarray, centres: np.ndarray) -> np.ndarray:
    nearest = np.zeros(len(embeddings))
    for part in row_slices((len(embeddings), len(centres))):
        nearest[part] = rbf_kernel(embeddings[part], centres).max(axis=1, initial=0)
    return nearest


def least_familiarity(held_out: np.ndarray) -> float:
    """Returns the threshold for abstaining. Rounding keeps a row that is just at it."""
    return float(np.quantile(held_out, REFUSED_SHARE, method="lower") * (1 - 1e-4))


def choose_thresholds(
    probabilities: np.ndarray, truth: np.ndarray, at_least_one: bool
) -> np.ndarray:
    """Returns each label's logit above which micro F1 is highest on these rows.

    All labels share a threshold, from which a common label's may stray.
    """
    num_labels, num_true = truth.shape[1], truth.sum()
    passed = np.searchsorted(special.expit(STEPS), probabilities)
    if at_least_one:
        passed[np.arange(len(passed)), probabilities.argmax(axis=1)] = len(STEPS)
    cells = np.arange(num_labels) * (len(STEPS) + 1) + passed

    def above(some: np.ndarray) -> np.ndarray:
        counts = np.bincount(some, minlength=num_labels * (len(STEPS) + 1))
        return counts.reshape(num_labels, -1)[:, :0:-1].cumsum(axis=1)[:, ::-1]

    def smoothed_f1(hits: np.ndarray, said: np.ndarray) -> np.ndarray:
        f1 = 2 * hits / np.maximum(said + num_true, 1)
        # Averaging with the neighbours passes over a peak that is only luck.
        padded = np.concatenate([f1[..., :1], f1, f1[..., -1:]], axis=-1)
        return padded[..., :-2] + 2 * f1 + padded[..., 2:]

    hits, said = above(cells[truth]), above(cells.ravel())
    all_hits, all_said = hits.sum(axis=0), said.sum(axis=0)
    # Ties go to the nearest to one half, and then to the shared threshold.
    shared = (smoothed_f1(all_hits, all_said) - 1e-9 * abs(STEPS)).argmax()
    with_own = smoothed_f1(
        all_hits[shared] + hits - hits[:, [shared]],
        all_said[shared] + said - said[:, [shared]],
    )
    own = (with_own - 1e-9 * abs(STEPS - STEPS[shared])).argmax(axis=1)
    share = truth.sum(axis=0) / (truth.sum(axis=0) + ROWS_FOR_HALF)
    return STEPS[shared] + share * (STEPS[own] - STEPS[shared])
