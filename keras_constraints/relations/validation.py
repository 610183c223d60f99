"""Turns what users pass as rows, pairs, groups and masks into checked arrays."""

import itertools
from collections import defaultdict
from collections.abc import Container, Iterable, Sized
from typing import Any

import numpy as np
from scipy import sparse

from keras_constraints.relations.rules import Rules

# What NumPy and pandas make of a missing value when they turn a column into text.
NAN_AS_TEXT = {"nan", "<NA>"}
# DBSCAN and pandas give -1 to a row without a group, and files spell it as text.
NO_GROUP = {-1, "-1", "-1.0", b"-1", b"", *NAN_AS_TEXT}


def is_missing(value: Any) -> bool:
    """Tells whether it is None, NaN, pandas' NA or NaT, or the empty string."""
    if isinstance(value, str):
        return not value
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def as_array(values: Any, dtype: Any = None) -> np.ndarray:
    """Converts to NumPy, even a PyTorch tensor that carries gradients."""
    # Asks the type, since a data frame's columns are attributes too.
    if hasattr(type(values), "detach"):
        values = values.detach().cpu()
    return np.asarray(values, dtype)


def check_length(name: str, values: Any, num_rows: int) -> None:
    if isinstance(values, str | bytes | dict | set) or not isinstance(values, Sized):
        raise TypeError(
            f"`{name}` must be a list or array with one entry per row. "
            f"Received a {type(values).__name__}."
        )
    if len(values) != num_rows:
        raise ValueError(
            f"`{name}` has {len(values)} entries, but there are {num_rows} rows. "
            "Give one entry per row."
        )


def non_negative(name: str, value: float) -> float:
    if not isinstance(value, int | float | np.number) or not 0 <= value < np.inf:
        raise ValueError(f"`{name}` must be a number, 0 or more. Received: {value!r}")
    return float(value)


def as_mask(name: str, values: Any, num_rows: int) -> np.ndarray:
    check_length(name, values, num_rows)
    mask = np.asarray(values)
    if mask.ndim != 1 or not np.isin(mask, (0, 1)).all():
        raise ValueError(
            f"`{name}` must hold one True or False per row, not row numbers. "
            f"Received shape {mask.shape}, starting with {mask.ravel()[:5].tolist()}."
        )
    return mask.astype(bool)


def as_rows(name: str, values: Any, num_rows: int) -> np.ndarray:
    rows = np.asarray(values)
    if rows.size and rows.dtype.kind not in "iu":
        raise TypeError(
            f"`{name}` must hold integer row positions. Received {rows.dtype} values "
            f"such as {rows.ravel()[:1].tolist()[0]!r}; `Relations.from_ids` takes ids."
        )
    outside = np.argwhere((rows < 0) | (rows >= num_rows))
    if len(outside):
        raise ValueError(
            f"`{name}[{outside[0][0]}]` names row {rows[tuple(outside[0])]}, but rows "
            f"run from 0 to {num_rows - 1}. Use positions in the data, counted from 0."
        )
    return rows.astype("int64")


def as_subset(rows: Any, num_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Reads positions or a mask as the rows, and each row's place among them or -1."""
    if np.asarray(rows).dtype == bool:
        rows = np.flatnonzero(as_mask("rows", rows, num_rows))
    rows = as_rows("rows", rows, num_rows)
    if rows.ndim != 1 or np.bincount(rows).max(initial=0) > 1:
        raise ValueError(
            f"`rows` must list each row at most once. Received: {rows!r:.80}"
        )
    positions = np.full(num_rows, -1)
    positions[rows] = np.arange(len(rows))
    return rows, positions


def as_pairs(name: str, values: Any, num_rows: int) -> np.ndarray:
    if values is None:
        values = []
    elif isinstance(values, Iterable) and not hasattr(values, "shape"):
        values = list(values)
        for index, pair in enumerate(values):
            if not isinstance(pair, Sized) or len(pair) != 2:
                raise ValueError(
                    f"`{name}[{index}]` is {pair!r}. Give a list of pairs of rows, "
                    "such as [(3, 7), (3, 9)]."
                )
    pairs = np.asarray(values)
    if pairs.size and (pairs.ndim != 2 or pairs.shape[1] != 2):
        raise ValueError(
            f"`{name}` must have the shape (pairs, 2). Received shape {pairs.shape}."
        )
    return as_rows(name, pairs.reshape(-1, 2), num_rows)


def as_rules(name: str, values: Any, num_rows: int) -> Rules:
    """Reads the pairs and label rules of the argument "entails" or "excludes"."""
    ruled, labels = np.empty(0, bool), np.empty(0)
    if isinstance(values, Iterable) and not hasattr(values, "shape"):
        values = list(values)
        ruled = np.array([isinstance(v, Sized) and len(v) == 4 for v in values], bool)
        labels = np.asarray([list(v)[2:] for v in itertools.compress(values, ruled)])
        for index in np.flatnonzero(ruled):
            values[index] = list(values[index])[:2]
    elif np.ndim(values) == 2 and values.shape[1] == 4:
        values, labels = np.hsplit(np.asarray(values), 2)
        ruled = np.ones(len(values), bool)
    rules = Rules.of(as_pairs(name, values, num_rows), name == "excludes")
    if labels.size:
        if labels.dtype.kind not in "iu" or labels.min() < 0:
            wrong = labels.min() if labels.dtype.kind in "iu" else labels.flat[0]
            raise ValueError(
                f"The labels in `{name}` must be column numbers, counted from 0. "
                f"Received {labels.dtype} values such as {wrong}."
            )
        rules.labels[ruled] = labels
    return rules


def as_weights(values: Any, num_rows: int) -> np.ndarray:
    """Checks that weights are positive, and scales them so that the largest is 1."""
    if values is None:
        return np.ones(num_rows)
    check_length("weights", values, num_rows)
    weights = as_array(values, "float64")
    if weights.ndim != 1:
        raise ValueError(
            f"`weights` must hold one number per row. Received shape {weights.shape}."
        )
    for row in np.flatnonzero(~(np.isfinite(weights) & (weights > 0)))[:1]:
        raise ValueError(f"`weights[{row}]` is {weights[row]}. Give a positive number.")
    return weights / weights.max(initial=0)


def as_groups(name: str, values: Any, num_rows: int) -> np.ndarray:
    """Numbers the groups from 0, with -1 for a row that is in none."""
    return as_codes(name, values, num_rows, NO_GROUP)


def as_codes(
    name: str, values: Any, num_rows: int, also_missing: Container[Any] = ()
) -> np.ndarray:
    """Numbers the distinct values from 0, with -1 where a value is missing."""
    check_length(name, values, num_rows)
    values = values.numpy() if hasattr(type(values), "numpy") else values
    is_array = isinstance(values, np.ndarray) and values.ndim == 1
    if is_array and values.dtype.kind in "iu":
        codes = np.unique(values, return_inverse=True)[1]
        return np.where(values == -1, -1, codes) if -1 in also_missing else codes
    known: dict[Any, int] = {}
    codes = np.full(num_rows, -1)
    for row, value in enumerate(values):
        try:
            if not (is_missing(value) or value in also_missing):
                codes[row] = known.setdefault(value, len(known))
        except TypeError:
            raise TypeError(
                f"`{name}[{row}]` is {value!r}. Give one id or None per row."
            ) from None
    return codes


def as_operations(
    values: Any, num_rows: int
) -> tuple[tuple[str, ...], sparse.csr_array, np.ndarray]:
    """Returns the sorted names, a (rows, names) matrix and the annotated rows."""
    if values is not None:
        check_length("operations", values, num_rows)
    lists = [] if values is None else list(values)
    annotated = np.zeros(num_rows, bool)
    annotated[: len(lists)] = True
    # Only what is not a plain list needs a closer look.
    for row in [row for row, names in enumerate(lists) if type(names) is not list]:
        names = lists[row]
        if is_missing(names):
            annotated[row], lists[row] = False, ()
        elif isinstance(names, str | bytes) or not isinstance(names, Iterable):
            raise TypeError(
                f"`operations[{row}]` is {names!r}. Give a list of names such as "
                f"[{names!r}], or None for a row that is not annotated."
            )
        else:
            lists[row] = tuple(names)
    codes: dict[str, int] = defaultdict(itertools.count().__next__)
    used = map(str, itertools.chain.from_iterable(lists))
    columns = np.fromiter(map(codes.__getitem__, used), "int64")
    names = sorted(codes)
    columns = np.argsort([codes[name] for name in names])[columns]
    rows = np.arange(len(lists)).repeat(np.fromiter(map(len, lists), "int64"))
    entries = np.ones(len(rows), bool), (rows, columns)
    matrix = sparse.csr_array(entries, shape=(num_rows, len(names)))
    return tuple(names), matrix, annotated
