"""Means over seeds, and whether a difference between two methods exceeds the noise."""

from collections.abc import Sequence
from typing import Any

import numpy as np

CONFIDENCE = 0.95
# Fewer can all agree by luck, which would read as no noise at all.
MIN_GROUPS = 10


def spread(values: Sequence[float | None]) -> dict[str, Any]:
    """The mean and sample standard deviation; None where there are too few values."""
    known = [value for value in values if value is not None]
    return {
        "mean": float(np.mean(known)) if known else None,
        "std": float(np.std(known, ddof=1)) if len(known) > 1 else None,
        "values": list(values),
    }


def gain(right: np.ndarray, other: np.ndarray, groups: np.ndarray) -> dict[str, Any]:
    """The difference in accuracy, with a margin for the luck of seeds and of rows.

    Args:
        right: 1 or 0 for each seed and row, under one method.
        other: The same under the method that it is compared with.
        groups: Each row's class. Equivalent rows count as one draw, not as several.
    """
    if min(len(right), len(other)) < 2:
        difference = float(right.mean() - other.mean())
        return {"difference": difference, "margin": None, "exceeds_noise": None}
    seeds = [
        (runs.mean(axis=1).var(ddof=1) / len(runs), len(runs))
        for runs in (right, other)
    ]
    return _with_margin(right.mean(axis=0) - other.mean(axis=0), groups, seeds)


def gain_of_one_seed(
    right: np.ndarray, other: np.ndarray, groups: np.ndarray
) -> dict[str, Any]:
    """As `gain`, for two models. The margin covers the luck of the rows alone."""
    return _with_margin(right - other, groups, [])


def _with_margin(
    differences: np.ndarray, groups: np.ndarray, further: list[tuple[float, int]]
) -> dict[str, Any]:
    """`further` has the variance of each other source of luck, and its sample size."""
    from scipy import stats

    difference = float(differences.mean())
    groups = np.unique(groups, return_inverse=True)[1]
    sums = np.bincount(groups, differences - difference)
    if len(sums) < MIN_GROUPS:
        return {"difference": difference, "margin": None, "exceeds_noise": None}
    of_rows = len(sums) * sums.var(ddof=1) / len(groups) ** 2, len(sums)
    variances, counts = np.array([*further, of_rows]).T
    margin = 0.0
    if variances.any():
        # Welch and Satterthwaite's degrees of freedom for a sum of variances.
        freedom = variances.sum() ** 2 / (variances**2 / (counts - 1)).sum()
        quantile = stats.t.ppf((1 + CONFIDENCE) / 2, freedom)
        margin = float(quantile * np.sqrt(variances.sum()))
    return {
        "difference": difference,
        "margin": margin,
        "exceeds_noise": abs(difference) > margin,
    }
