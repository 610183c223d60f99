"""The solver's kernel classifier, which stored estimators hold."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from keras_constraints.lazy import row_slices


@dataclass(frozen=True)
class KernelClassifier:
    """A head that is linear in the embedding and in its kernel with some centres.

    Attributes:
        mean: Subtracted from a vector, which divided by `length` is its embedding.
        centres: The embeddings of some training rows.
        weights: The head: a row for each column of the embedding, then one for each
            centre, and last the bias.
    """

    mean: np.ndarray
    length: Any
    centres: np.ndarray
    weights: np.ndarray
    multi_label: bool

    def scores(self, vectors: np.ndarray) -> np.ndarray:
        """Returns the logits."""
        embeddings = (vectors - self.mean) / self.length
        return head_scores(embeddings, self.centres, self.weights)

    def predict(self, vectors: np.ndarray) -> np.ndarray:
        """Returns the probabilities."""
        return activate(self.scores(vectors), self.multi_label)


def mean_and_length(vectors: np.ndarray, units: Any = 1.0) -> tuple[np.ndarray, Any]:
    """Returns the mean, and the typical distance from it, in each column's `units`."""
    length = np.sqrt((vectors.var(axis=0, dtype=float) / units**2).sum()) or 1.0
    return vectors.mean(axis=0, dtype=float), np.float32(length * units)


def head_scores(
    embeddings: np.ndarray, centres: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    linear, kernel, (bias,) = np.split(weights, [embeddings.shape[1], -1])
    used = kernel.any(axis=1)
    centres, kernel, scores = centres[used], kernel[used], embeddings @ linear + bias
    for part in row_slices((len(embeddings), len(centres))):
        scores[part] += rbf_kernel(embeddings[part], centres) @ kernel
    return scores


def rbf_kernel(embeddings: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Computes the Gaussian kernel, whose width suits embeddings of about length 1."""
    exponents = embeddings @ centres.T
    exponents -= np.square(embeddings).sum(axis=1)[:, None] / 2
    exponents -= np.square(centres).sum(axis=1) / 2
    return np.exp(exponents, out=exponents)


def activate(scores: np.ndarray, multi_label: bool) -> np.ndarray:
    return special.expit(scores) if multi_label else special.softmax(scores, axis=1)
