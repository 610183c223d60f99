"""Mixes heads on held-out rows, which also calibrates their scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize

from keras_constraints.classification.classifier import activate
from keras_constraints.relations import graphs

# Without evidence, heads get equal shares, and scores this standard deviation.
USUAL_SPREAD, PULL_TO_EQUAL, PULL_TO_USUAL = 2.0, 0.3, 0.01
SHIFT_STEPS = 20


@dataclass(frozen=True)
class Mixture:
    """A factor for each head, a shift for each label, and `mix`'s whole smoothing."""

    factors: np.ndarray
    shifts: np.ndarray
    smoothing: float

    def of(self, heads: list[np.ndarray], thresholds: Any = 0.0) -> np.ndarray:
        weights = np.tensordot(self.factors, heads, 1).astype("float32")
        weights[-1] += self.shifts - thresholds
        return weights


def mix(
    scores: np.ndarray,
    targets: np.ndarray,
    groups: np.ndarray,
    multi_label: bool,
    smoothing: float,
) -> Mixture:
    """Fits a mixture to the targets, from scores of shape (heads, rows, labels).

    Args:
        groups: A number for each row. The rows of a group tell less than others.
        smoothing: The share of the targets to take as unknown, for lower scores.
    """
    num_heads, num_rows, _ = scores.shape
    means = scores.mean(axis=(1, 2) if multi_label else 2, keepdims=True, dtype=float)
    spreads = (scores - means).std(axis=(1, 2)).clip(1e-6)
    standard = (scores - means) / spreads[:, None, None]

    def loss(point: np.ndarray, shifts: Any) -> tuple[float, np.ndarray]:
        shares = point[:-1]
        mixed = np.tensordot(shares, standard, 1) + point[-1] + shifts
        # A few rows may all be right by luck, so one of ten more is taken as wrong.
        unknown = max(1 / (num_rows + 10), smoothing)
        softened = targets + (targets.mean() - targets) * unknown
        value, slopes = _brier_score(mixed, softened, multi_label)
        uneven, unusual = shares - shares.mean(), shares.sum() - USUAL_SPREAD
        value += PULL_TO_EQUAL * uneven @ uneven + PULL_TO_USUAL * unusual**2
        pull = 2 * (PULL_TO_EQUAL * uneven + PULL_TO_USUAL * unusual)
        return value, np.append(np.tensordot(standard, slopes) + pull, slopes.sum())

    point = np.append(np.full(num_heads, USUAL_SPREAD / num_heads), 0)
    # Some share is always left, so that no held-out rows can silence every head.
    bounds = [(1e-3, None)] * num_heads + [(None, None) if multi_label else (0, 0)]
    point = optimize.minimize(loss, point, (0,), jac=True, bounds=bounds).x
    mixed = np.tensordot(point[:-1], standard, 1) + point[-1]
    shifts, freedom = _label_shifts(mixed, targets, groups, multi_label)
    # The shifts flatter the very rows that they were fitted to.
    smoothing += freedom / (targets.size if multi_label else num_rows) / 4
    point = optimize.minimize(loss, point, (shifts,), jac=True, bounds=bounds).x
    factors = point[:-1] / spreads
    shifts += point[-1] - factors @ means.mean(axis=(1, 2))
    return Mixture(factors, shifts, smoothing)


def _label_shifts(
    scores: np.ndarray, targets: np.ndarray, groups: np.ndarray, multi_label: bool
) -> tuple[np.ndarray, float]:
    """Returns a logit for each label that is rarer or commoner than the scores expect.

    Five labels for each class say nothing of the classes' shares. The shifts have a
    normal prior, whose variance is that of the surprises beyond what luck explains.
    The second result is their degrees of freedom.
    """
    errors, shifts = targets - activate(scores, multi_label), np.zeros(scores.shape[1])
    by_group = np.square(graphs.membership(groups) @ errors).sum()
    weight, variance = min((np.square(errors).sum() + 1) / (by_group + 1), 1), None
    for _ in range(SHIFT_STEPS):
        answers = activate(scores + shifts, multi_label)
        surprise = weight * (targets - answers).sum(axis=0)
        luck = weight * (answers * (1 - answers)).sum(axis=0) + 1
        if variance is None:
            variance = np.clip((surprise**2 - luck).sum() / (luck**2).sum(), 0, 1)
        newton = (variance * surprise - shifts) / (variance * luck + 1)
        shifts += newton.clip(-1, 1) / 2
    return shifts, float((1 - 1 / (variance * (luck - 1) + 1)).sum())


def _brier_score(
    scores: np.ndarray, targets: np.ndarray, multi_label: bool
) -> tuple[float, np.ndarray]:
    """Returns the Brier score and its gradient. Crossentropy would cost accuracy."""
    answers = activate(scores, multi_label)
    errors = answers - targets
    own = answers * errors
    shared = own if multi_label else own.sum(axis=1, keepdims=True)
    return float(np.square(errors).sum()), 2 * (own - answers * shared)
