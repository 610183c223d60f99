"""Chooses above which probability each of several labels applies."""

import numpy as np
from scipy import special

# As logits: from about 0.02 to 0.98.
STEPS = np.linspace(-4, 4, 33)
# A label needs this many rows before they decide half of its threshold.
ROWS_FOR_HALF = 30


def choose_thresholds(
    probabilities: np.ndarray, truth: np.ndarray, at_least_one: bool
) -> np.ndarray:
    """For each label, the logit above which micro F1 is highest on these rows.

    All labels share a threshold, from which a common label's may stray.

    Args:
        at_least_one: Whether a row's best label applies, however improbable.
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
    trust = truth.sum(axis=0) / (truth.sum(axis=0) + ROWS_FOR_HALF)
    return STEPS[shared] + trust * (STEPS[own] - STEPS[shared])


def chosen_labels(probabilities: np.ndarray, at_least_one: bool) -> np.ndarray:
    """Those above one half. Thresholds are folded into the probabilities."""
    best = probabilities == probabilities.max(axis=-1, keepdims=True)
    return (probabilities > 0.5) | (best & at_least_one)
