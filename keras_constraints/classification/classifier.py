"""The solver's kernel classifier, and the thresholds that turn scores into labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from keras_constraints.lazy import row_slices

# As logits: from about 0.02 to 0.98.
STEPS = np.linspace(-4, 4, 33)
# A label needs this many rows before they decide half of its threshold.
ROWS_FOR_HALF = 30


@dataclass(frozen=True)
class KernelClassifier:
    """Scores are linear in the embedding, and in its nearness to some training rows.

    Attributes:
        mean: Subtracted from a vector, which divided by `length` is its embedding.
        centres: The embeddings of those rows.
        weights: The head: a row for each column of the embedding, then one for each
            centre, and last the bias.
    """

    mean: np.ndarray
    length: Any
    centres: np.ndarray
    weights: np.ndarray
    multi_label: bool

    def scores(self, vectors: np.ndarray) -> np.ndarray:
        """The logits."""
        embeddings = (vectors - self.mean) / self.length
        return head_scores(embeddings, self.centres, self.weights)


def mean_and_length(vectors: np.ndarray, units: Any = 1.0) -> tuple[np.ndarray, Any]:
    """The mean, and the typical distance from it, in each column's `units`."""
    length = np.sqrt((vectors.var(axis=0, dtype=float) / units**2).sum()) or 1.0
    return vectors.mean(axis=0, dtype=float), np.float32(length * units)


def head_scores(
    embeddings: np.ndarray, centres: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    linear, kernel, (bias,) = np.split(weights, [embeddings.shape[1], -1])
    used = kernel.any(axis=1)
    centres, kernel, scores = centres[used], kernel[used], embeddings @ linear + bias
    for part in row_slices((len(embeddings), len(centres))):
        scores[part] += nearness(embeddings[part], centres) @ kernel
    return scores


def nearness(embeddings: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The Gaussian kernel. Embeddings have about length 1, which sets its width."""
    exponents = embeddings @ centres.T
    exponents -= np.square(embeddings).sum(axis=1)[:, None] / 2
    exponents -= np.square(centres).sum(axis=1) / 2
    return np.exp(exponents, out=exponents)


def activate(scores: np.ndarray, multi_label: bool) -> np.ndarray:
    return special.expit(scores) if multi_label else special.softmax(scores, axis=1)


def crossentropy(
    scores: np.ndarray, targets: np.ndarray, multi_label: bool
) -> tuple[float, np.ndarray]:
    """The sum over the rows, and its gradient."""
    if multi_label:
        totals = np.logaddexp(0, scores)
    else:
        highest = scores.max(axis=1, keepdims=True)
        totals = highest + np.log(np.exp(scores - highest).sum(axis=1, keepdims=True))
    loss = totals.sum(dtype=float) - (targets * scores).sum(dtype=float)
    return float(loss), np.exp(scores - totals) - targets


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
    """A mask of the labels above one half, to which all thresholds were moved."""
    best = probabilities == probabilities.max(axis=-1, keepdims=True)
    return (probabilities > 0.5) | (best & at_least_one)
