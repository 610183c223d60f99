"""The solver's kernel classifier, which stored estimators hold."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from keras_constraints.lazy import row_slices
from keras_constraints.relations.label_graph import LabelGraph


@dataclass(frozen=True)
class KernelClassifier:
    """A head that is linear in the kernel between an embedding and some centres.

    Attributes:
        mean: Subtracted from a vector, which divided by `length` is its embedding.
        centres: The embeddings of some training rows.
        weights: The head: a row for each centre, and last the bias. Earlier releases
            began with a row for each column of the embedding.
        least_familiarity: Below it, a row is unlike the training rows.
        label_rules: The arguments of the `LabelGraph` that the probabilities obey.
    """

    mean: np.ndarray
    length: Any
    centres: np.ndarray
    weights: np.ndarray
    multi_label: bool
    least_familiarity: float | None = None
    label_rules: dict[str, Any] | None = None

    @cached_property
    def graph(self) -> LabelGraph | None:
        return LabelGraph(**self.label_rules) if self.label_rules else None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "graph"}

    def scores(self, vectors: np.ndarray) -> np.ndarray:
        """Returns the logits."""
        embeddings = (vectors - self.mean) / self.length
        return head_scores(embeddings, self.centres, self.weights)

    def predict(self, vectors: np.ndarray) -> np.ndarray:
        """Returns the probabilities."""
        answers, graph = activate(self.scores(vectors), self.multi_label), self.graph
        return graph.enforce(answers) if graph else answers


def mean_and_length(vectors: np.ndarray, units: Any = 1.0) -> tuple[np.ndarray, Any]:
    """Returns the mean, and the typical distance from it, in each column's `units`."""
    length = np.sqrt((vectors.var(axis=0, dtype=float) / units**2).sum()) or 1.0
    return vectors.mean(axis=0, dtype=float), np.float32(length * units)


def head_scores(
    embeddings: np.ndarray, centres: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    linear, kernel, (bias,) = np.split(weights, [-len(centres) - 1, -1])
    used, scores = kernel.any(axis=1), embeddings[:, : len(linear)] @ linear + bias
    centres, kernel = centres[used], kernel[used]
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


def to_logits(probabilities: np.ndarray, multi_label: bool) -> np.ndarray:
    """Undoes `activate`, with finite values for 0 and 1."""
    logs = np.log(probabilities + 1e-4)
    rival = np.log(1 - probabilities + 1e-4) if multi_label else logs.max(1)[:, None]
    return logs - rival
