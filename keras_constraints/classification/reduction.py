"""Makes wide, sparse features narrow enough for the solver."""

from typing import Any

import numpy as np
from sklearn.utils.extmath import randomized_svd, safe_sparse_dot

# The directions are found from the products of this many rows with each other.
MAX_ROWS, WIDTH = 3000, 1024


def evenly(rows: Any, limit: int = MAX_ROWS) -> Any:
    """At most `limit` of the rows, from all over."""
    count = rows.shape[0]
    return rows[np.linspace(0, count - 1, min(count, limit)).round().astype(int)]


def main_directions(features: Any, width: int = WIDTH) -> np.ndarray:
    """A matrix that keeps what it can of the rows' dot products, as LSA does.

    With no more rows than `width`, nothing that could tell them apart is lost.
    """
    features = evenly(features).astype("float32")
    products = safe_sparse_dot(features, features.T, dense_output=True)
    width = min(width, len(products))
    rows, squares, _ = randomized_svd(products, width, n_iter=1, random_state=0)
    # Repeated rows leave directions that are only rounding errors.
    return features.T @ (rows / np.sqrt(squares + 1e-5 * squares[0] + 1e-12))
