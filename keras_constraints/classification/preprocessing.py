"""Scales columns that are in different units, and narrows wide features."""

from typing import Any

import numpy as np
from scipy import linalg, sparse
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.utils.extmath import safe_sparse_dot

from keras_constraints.lazy import in_slices

# Spreads that differ by this factor usually come from different units.
UNLIKE = 10
PROBED_ROWS, NEIGHBOURS = 1000, 3
# The directions are found from the products of this many rows with each other.
MAX_ROWS, WIDTH = 3000, 1024


def column_scaling(x: Any, y: Any, labelled: np.ndarray) -> tuple[np.ndarray, Any]:
    """Returns what to subtract from each column, and what to divide it by.

    In an embedding, a larger spread means a more important column, so all share one
    divisor. Spreads alone cannot tell that from different units, but labels can.

    Args:
        x: An array or a `csr_array`.
        y: A class number for each row, or a 1 or 0 for each of its labels.
        labelled: The positions of the rows that have a label.
    """
    moments, filled = StandardScaler(with_mean=False).fit(x), (x != 0).sum(axis=0)
    offsets = np.where(filled == x.shape[0], moments.mean_, 0)
    # A column that is mostly zero, such as a rare word's, is in no smaller a unit.
    spreads = np.sqrt(moments.var_ * x.shape[0] / filled.clip(1))
    varying = spreads > 1e-12 * abs(moments.mean_) + 1e-30
    if not varying.any():
        return offsets, 1.0
    options = float(spreads.max()), np.where(varying, spreads, np.inf)
    unlike = bool(spreads.max() > UNLIKE * np.quantile(spreads[varying], 0.25))
    usual, other = options[unlike], options[not unlike]
    rows = subsample(labelled, PROBED_ROWS)
    if len(rows) <= NEIGHBOURS:
        return offsets, usual
    first, second = (
        _agreement(scaled(x[rows], offsets, divisors), y, rows)
        for divisors in (usual, other)
    )
    luck = 2 * (second - first).std() / len(rows) ** 0.5
    return offsets, other if second.mean() > first.mean() + luck else usual


def scaled(x: Any, offsets: Any, divisors: Any) -> Any:
    """Scales the columns, and only then rounds, to keep large, close numbers apart."""
    if sparse.issparse(x):
        ones = sparse.csr_array(np.ones((x.shape[0], 1)))
        x = x - ones @ sparse.csr_array(np.broadcast_to(offsets, (1, x.shape[1])))
        return sparse.csr_array(x * (1 / divisors), dtype="float32")
    return ((x - offsets) / divisors).astype("float32")


def subsample(rows: Any, limit: int = MAX_ROWS) -> Any:
    """Returns at most `limit` of the rows, evenly spaced."""
    count = rows.shape[0]
    return rows[np.linspace(0, count - 1, min(count, limit)).round().astype(int)]


def main_directions(features: Any, width: int = WIDTH) -> np.ndarray:
    """Returns a matrix that keeps what it can of the rows' dot products, as in LSA.

    With no more rows than `width`, nothing that could tell them apart is lost.
    """
    features = subsample(features).astype("float32")
    products = safe_sparse_dot(features, features.T, dense_output=True)
    shape = len(products), min(width, len(products))
    sketch = products @ np.random.default_rng(0).standard_normal(shape, "float32")
    basis = linalg.qr(sketch, mode="economic")[0]
    squares, turn = linalg.eigh(basis.T @ products @ basis, driver="evd")
    # Repeated rows leave directions that are only rounding errors.
    lengths = np.sqrt(squares.clip(0) + 1e-5 * squares[-1] + 1e-12)
    return features.T @ (basis @ (turn / lengths))


def _agreement(x: Any, y: Any, rows: np.ndarray) -> np.ndarray:
    """Measures how far the nearest neighbours of each row in `x` have its labels."""
    near = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(x).kneighbors()[1]
    if y.ndim == 1:
        return (y[rows][near] == y[rows, None]).mean(axis=1)
    parts = [sparse.csr_array(part == 1, dtype=float) for part in in_slices(y, rows)]
    labels = normalize(sparse.vstack(parts))
    return np.mean([(labels[one] * labels).sum(axis=1) for one in near.T], axis=0)
