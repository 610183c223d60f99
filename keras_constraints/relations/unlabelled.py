"""Which rows have no label. None, NaN and "" always mean that, and -1 often does."""

from typing import Any

import numpy as np

from keras_constraints.relations import validation


def find_unlabelled(name: str, labels: Any, remedy: str | None = None) -> np.ndarray:
    """Marks the entries of `labels` that are missing, or a -1 that stands for that.

    As in scikit-learn, -1 means no label among class numbers or names. It is a label
    beside 1 alone, and among negative or fractional numbers. Where it is text among
    numbers, or labels are also missing, it is a label if they look like the scale
    -1, 0, 1. Otherwise that is unclear.

    Args:
        remedy: If given, an unclear -1 is an error that ends with this. If not, it
            means no label.
    """
    codes = validation.as_codes(name, labels, len(labels))
    missing, (distinct, firsts) = codes < 0, np.unique(codes, return_index=True)
    values = np.fromiter(labels, object)[firsts[distinct >= 0]]
    numbers = np.array([*map(_number, values), np.nan])
    marked, others = numbers[codes] == -1, np.sort(numbers[:-1][numbers[:-1] != -1])
    on_a_scale = (others < 0) | (others > np.floor(others))
    if others.tolist() == [1] or on_a_scale.any():
        return missing
    is_text = any(isinstance(value, str) for value in values[numbers[:-1] == -1])
    if marked.any() and (missing.any() or (is_text and np.isfinite(others).all())):
        if others.tolist() == [0, 1] and marked[~missing].mean() <= 0.5:
            return missing
        if remedy:
            raise ValueError(
                f"Row {marked.argmax()} of `{name}` is -1, which could be a class or "
                f"mean no label. {remedy}"
            )
    return missing | marked


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return np.nan
