"""Precomputed vectors that stand in for a table's texts."""

from pathlib import Path

import numpy as np

from keras_constraints.tables import Table

MAX_VECTOR_BYTES = 8 * 1024**3


def read_vectors(path: Path, table: Table) -> np.ndarray:
    if path.stat().st_size > MAX_VECTOR_BYTES:
        raise ValueError(f"{path} is larger than 8 GiB. Use fewer rows or columns.")
    try:
        stored = np.lib.format.open_memmap(path, "r")
    except ValueError:
        raise ValueError(
            f"{path} is not a whole .npy file of numbers. Write it with numpy.save."
        ) from None
    if stored.ndim != 2 or len(stored) != len(table) or not stored.shape[1]:
        raise ValueError(
            f"{path} has the shape {stored.shape}, but {table.path} needs one vector "
            f"for each of its {len(table):,} rows, in order. Save it as (rows, width)."
        )
    if stored.dtype.kind not in "biuf":
        raise ValueError(f"{path} holds {stored.dtype} values. Save it as float32.")
    with np.errstate(over="ignore"):
        vectors = np.array(stored, "float32", order="C")
    broken = np.flatnonzero(~np.isfinite(vectors).all(axis=1))
    if len(broken):
        row = broken[0]
        problem, remedy = "NaN or infinity", "Compute them again, or delete their rows"
        if np.isfinite(stored[row]).all():
            problem, remedy = "a number too large for float32", "Scale them down"
        raise ValueError(
            f"{path}: vector {row}, of the id {table.ids[row]!r}, holds {problem}. "
            f"{len(broken):,} of the {len(table):,} vectors cannot be used. {remedy}."
        )
    return vectors
