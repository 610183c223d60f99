"""Means over seeds, and whether a difference between two methods exceeds the noise."""

from collections.abc import Sequence
from typing import Any

import numpy as np

CONFIDENCE = 0.95
# Fewer can all agree by luck, which would read as no noise at all.
MIN_GROUPS = 10


def spread(values: Sequence[float | None]) -> dict[str, Any]:
    """Returns the mean and sample standard deviation, or None for too few values."""
    known = [value for value in values if value is not None]
    return {
        "mean": float(np.mean(known)) if known else None,
        "std": float(np.std(known, ddof=1)) if len(known) > 1 else None,
        "values": list(values),
    }


def gain(right: np.ndarray, other: np.ndarray, groups: np.ndarray) -> dict[str, Any]:
    """Returns the gain in accuracy, with a margin for the luck of seeds and rows.

    Args:
        right: 1 or 0 for each seed and row, under one method.
        other: The same under the method that it is compared with.
        groups: Each row's class. Equivalent rows count as one draw, not as several.
    """
    if min(len(right), len(other)) < 2:
        return _judged(float(right.mean() - other.mean()), None)
    means = right.mean(axis=1), other.mean(axis=1)
    seeds = [(mean.var(ddof=1) / len(mean), len(mean)) for mean in means]
    return gain_of_one_seed(right.mean(axis=0), other.mean(axis=0), groups, *seeds)


def gain_of_one_seed(
    right: np.ndarray, other: np.ndarray, groups: np.ndarray, *luck: tuple[float, int]
) -> dict[str, Any]:
    """Returns one model's gain over another, with a margin for the luck of rows.

    Each further source of `luck` is given as its variance and its sample size.
    """
    from scipy import stats

    difference = float((right - other).mean())
    groups = np.unique(groups, return_inverse=True)[1]
    sums = np.bincount(groups, right - other - difference)
    if len(sums) < MIN_GROUPS:
        return _judged(difference, None)
    of_rows = len(sums) * sums.var(ddof=1) / len(groups) ** 2, len(sums)
    variances, counts = np.array([*luck, of_rows]).T
    if not variances.any():
        return _judged(difference, 0.0)
    # Welch and Satterthwaite's degrees of freedom for a sum of variances.
    freedom = variances.sum() ** 2 / (variances**2 / (counts - 1)).sum()
    quantile = stats.t.ppf((1 + CONFIDENCE) / 2, freedom)
    return _judged(difference, float(quantile * np.sqrt(variances.sum())))


def _judged(difference: float, margin: float | None) -> dict[str, Any]:
    exceeds = None if margin is None else abs(difference) > margin
    return {"difference": difference, "margin": margin, "exceeds_noise": exceeds}
