"""Arrays that are too large for memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

_SLICE_VALUES = 2**20


class LazyArray:
    """Stands in for an array, and reads rows only when a batch needs them.

    Use it for a large side input, such as image features on disk.

    Args:
        shape: The shape of the whole array, rows first.
        dtype: Its NumPy type.
        fetch: Given row positions, in any order and with repeats, returns them.

    Example:
        >>> images, image_of_row = np.eye(2), np.array([0, 1, 1])
        >>> lazy = LazyArray((3, 2), "float32", lambda rows: images[image_of_row[rows]])
        >>> lazy[1:].tolist()
        [[0.0, 1.0], [0.0, 1.0]]
    """

    def __init__(
        self, shape: Sequence[int], dtype: Any, fetch: Callable[[np.ndarray], Any]
    ) -> None:
        self.shape, self.dtype, self.ndim = tuple(shape), np.dtype(dtype), len(shape)
        self._fetch = fetch

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(len(self)))
        values = np.asarray(self._fetch(rows), self.dtype)
        if values.shape != (len(rows), *self.shape[1:]):
            raise ValueError(
                f"`fetch` must return shape {(len(rows), *self.shape[1:])} for "
                f"{len(rows)} rows. It returned {values.shape}."
            )
        return values

    def select(self, rows: np.ndarray) -> "LazyArray":
        shape = (len(rows), *self.shape[1:])
        return LazyArray(shape, self.dtype, lambda some: self._fetch(rows[some]))


class SharedArray(LazyArray):
    """A side input whose rows repeat, as when many questions ask about one image.

    Row `i` is `source[places[i]]`. A batch reads each of its distinct values once.

    Args:
        source: The distinct values, as an array or a `LazyArray`.
        places: For each row, the position of its value in `source`.
    """

    def __init__(self, source: Any, places: np.ndarray) -> None:
        shape = len(places), *source.shape[1:]
        super().__init__(shape, source.dtype, self._read)
        self.source, self.places = source, places

    def distinct(self, rows: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the values that these rows have, and which of them each row has."""
        places, index = np.unique(self.places[rows], return_inverse=True)
        return self.source[places], index.astype("int32")

    def _read(self, rows: np.ndarray) -> np.ndarray:
        values, index = self.distinct(rows)
        return values[index]

    def select(self, rows: np.ndarray) -> "SharedArray":
        return SharedArray(self.source, self.places[rows])


class SparseArray(LazyArray):
    """A SciPy CSR matrix, such as that of multi-label targets, read as dense rows."""

    def __init__(self, matrix: Any, dtype: Any) -> None:
        super().__init__(matrix.shape, dtype, lambda rows: matrix[rows].toarray())
        self.matrix = matrix

    def select(self, rows: np.ndarray) -> "SparseArray":
        return SparseArray(self.matrix[rows], self.dtype)


def row_slices(shape: Sequence[int]) -> Iterator[slice]:
    """Cuts an array of this shape into runs of rows that are small enough to hold."""
    size = _SLICE_VALUES // max(math.prod(shape[1:]), 1) + 1
    return (slice(start, start + size) for start in range(0, shape[0], size))


def in_slices(array: Any, rows: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """Reads an array, lazy or not, a run at a time. By default, all of its rows."""
    rows = np.arange(len(array)) if rows is None else rows
    return (array[rows[some]] for some in row_slices((len(rows), *array.shape[1:])))
