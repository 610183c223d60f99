"""Digests that tell one set of data, relations or weights from another."""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_constraints.lazy import LazyArray, SparseArray, in_slices
from keras_constraints.relations.relations import Relations
from keras_constraints.storage.digests import digest, flatten


def fingerprint(*values: Any) -> str:
    """Digests nested arrays and relations, with the arrays' shapes and types.

    A lazy array's first row stands for it, but a sparse one counts as its dense form.
    """
    return digest(_described(values))


def row_checksums(array: np.ndarray) -> list[int]:
    rows = array.reshape(len(array), -1)
    if array.dtype == object:
        return [zlib.crc32(repr(row.tolist()).encode()) for row in rows]
    return [zlib.crc32(row.tobytes()) for row in rows]


def _described(values: Any) -> Iterator[Any]:
    for value in flatten(values):
        if isinstance(value, Relations):
            matrix, names = value.operation_matrix, np.array(value.operation_names)
            tags = names, matrix.indptr, matrix.indices, value.annotated
            yield _described([value.classes, value.pairs, tags, value.rule_arrays()])
        else:
            array = value[:1] if isinstance(value, LazyArray) else np.asarray(value)
            yield repr((getattr(value, "shape", ()), array.dtype.name)).encode()
            yield in_slices(value) if isinstance(value, SparseArray) else array
