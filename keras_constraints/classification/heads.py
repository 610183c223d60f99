"""Fits heads of several kinds and strengths, and mixes them on validation data.

Each is the `weights` of a `KernelClassifier`, so their mixture is one too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize
from threadpoolctl import ThreadpoolController

from keras_constraints.classification.classifier import activate, rbf_kernel
from keras_constraints.classification.decisions import chosen_labels
from keras_constraints.lazy import row_slices

_THREADS = ThreadpoolController()
MAX_ITERATIONS = 40
# Without evidence, heads get equal shares, and scores this standard deviation.
USUAL_SPREAD, PULL_TO_EQUAL, PULL_TO_USUAL = 2.0, 0.3, 0.01


def logistic_heads(
    embeddings: np.ndarray,
    targets: np.ndarray,
    num_features: int,
    penalties: Sequence[float],
    multi_label: bool,
) -> Iterator[np.ndarray]:
    """Fits logistic regression with each penalty, starting from the one before."""
    inputs = np.hstack([embeddings, np.ones_like(embeddings[:, :1])])
    weights = np.zeros((inputs.shape[1], targets.shape[1]), inputs.dtype)

    def loss(flat: np.ndarray, penalty: float) -> tuple[float, np.ndarray]:
        tried = flat.reshape(weights.shape).astype(inputs.dtype)
        value, slopes = _crossentropy(inputs @ tried, targets, multi_label)
        gradient = inputs.T @ slopes
        gradient[:-1] += penalty * tried[:-1]
        return value + penalty / 2 * np.square(tried[:-1]).sum(), gradient.ravel()

    options = {"maxiter": MAX_ITERATIONS, "maxcor": 5}
    for penalty in penalties:
        # NumPy and SciPy each have BLAS threads, which would spin against each other.
        with _THREADS.limit(limits=1, user_api="blas"):
            found = optimize.minimize(
                loss, weights.ravel(), (penalty,), "L-BFGS-B", jac=True, options=options
            )
        weights = found.x.reshape(weights.shape).astype(inputs.dtype)
        yield np.insert(weights, [-1] * (num_features - len(weights)), 0, axis=0)


def kernel_heads(
    embeddings: np.ndarray,
    targets: np.ndarray,
    sample_weight: np.ndarray,
    centres: np.ndarray,
    penalties: Sequence[float],
) -> Iterator[np.ndarray]:
    """Fits kernel ridge regression with each penalty.

    Args:
        centres: The positions of the rows that are centres.
    """
    rows, used = np.flatnonzero(sample_weight), np.flatnonzero(sample_weight[centres])
    mean, near = targets[rows].mean(axis=0), embeddings[centres[used]]
    if len(used) == len(rows):
        rows = centres[used]
        matrix, right = rbf_kernel(near, near), targets[rows] - mean
        ridge = np.diag(1 / sample_weight[rows])
    else:
        # Nyström's approximation, whose equations need double precision.
        near = near.astype(float)
        ridge = rbf_kernel(near, near) + 1e-5 * np.eye(len(used))
        matrix, right = np.zeros_like(ridge), np.zeros((len(used), len(mean)))
        for some in (rows[part] for part in row_slices((len(rows), len(used)))):
            roots = np.sqrt(sample_weight[some, None])
            block = roots * rbf_kernel(embeddings[some].astype(float), near)
            matrix += block.T @ block
            right += block.T @ (roots * (targets[some] - mean))
    width = embeddings.shape[1]
    for penalty in penalties:
        # The transpose is the same matrix, in the order that LAPACK need not copy.
        factor = linalg.cho_factor((matrix + penalty * ridge).T, overwrite_a=True)
        weights = np.zeros((width + len(centres) + 1, len(mean)), embeddings.dtype)
        weights[width + used], weights[-1] = linalg.cho_solve(factor, right), mean
        yield weights


@dataclass(frozen=True)
class Mixture:
    """A factor for each head and a shift of every score, and the errors then left."""

    factors: np.ndarray
    shift: float
    errors: int

    def of(self, heads: list[np.ndarray]) -> np.ndarray:
        weights = np.zeros_like(heads[0])
        for factor, head in zip(self.factors, heads, strict=True):
            weights += factor * head
        weights[-1] += self.shift
        return weights


def mix(scores: np.ndarray, targets: np.ndarray, multi_label: bool) -> Mixture:
    """Fits a mixture to the targets, from scores of shape (heads, rows, labels)."""
    num_heads, num_rows, _ = scores.shape
    means = scores.mean(axis=(1, 2) if multi_label else 2, keepdims=True, dtype=float)
    spreads = (scores - means).std(axis=(1, 2)).clip(1e-6)
    standard = (scores - means) / spreads[:, None, None]
    # A few rows may all be right by luck, so one more is assumed to be wrong.
    softened = targets + (targets.mean() - targets) / (num_rows + 1)

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        shares, shift = point[:-1], point[-1]
        mixed = np.tensordot(shares, standard, 1) + shift
        value, slopes = _brier_score(mixed, softened, multi_label)
        uneven, unusual = shares - shares.mean(), shares.sum() - USUAL_SPREAD
        value += PULL_TO_EQUAL * uneven @ uneven + PULL_TO_USUAL * unusual**2
        pull = 2 * (PULL_TO_EQUAL * uneven + PULL_TO_USUAL * unusual)
        return value, np.append(np.tensordot(standard, slopes) + pull, slopes.sum())

    start = np.append(np.full(num_heads, USUAL_SPREAD / num_heads), 0)
    # Some share is always left, so that no validation set can silence every head.
    bounds = [(1e-3, None)] * num_heads + [(None, None) if multi_label else (0, 0)]
    found = optimize.minimize(loss, start, jac=True, bounds=bounds)
    factors = found.x[:-1] / spreads
    shift = found.x[-1] - factors @ means.mean(axis=(1, 2))
    mixed = activate(np.tensordot(factors, scores, 1) + shift, multi_label)
    wrong = chosen_labels(mixed, multi_label, False) != targets
    return Mixture(factors, shift, int((wrong if multi_label else wrong.any(1)).sum()))


def _crossentropy(
    scores: np.ndarray, targets: np.ndarray, multi_label: bool
) -> tuple[float, np.ndarray]:
    """Returns the loss, summed over the rows, and its gradient."""
    if multi_label:
        totals = np.logaddexp(0, scores)
    else:
        highest = scores.max(axis=1, keepdims=True)
        totals = highest + np.log(np.exp(scores - highest).sum(axis=1, keepdims=True))
    loss = totals.sum(dtype=float) - (targets * scores).sum(dtype=float)
    return float(loss), np.exp(scores - totals) - targets


def _brier_score(
    scores: np.ndarray, targets: np.ndarray, multi_label: bool
) -> tuple[float, np.ndarray]:
    """Returns the Brier score and its gradient. Crossentropy would cost accuracy."""
    answers = activate(scores, multi_label)
    errors = answers - targets
    own = answers * errors
    shared = own if multi_label else own.sum(axis=1, keepdims=True)
    return float(np.square(errors).sum()), 2 * (own - answers * shared)
