"""What the solver finds: a kernel classifier on centred and scaled vectors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from keras_constraints.core.lazy import row_slices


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
