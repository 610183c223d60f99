"""Digests that tell one set of data, relations or weights from another."""

import hashlib
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_constraints.lazy import LazyArray, SparseArray, in_slices
from keras_constraints.relations.relations import Relations


def fingerprint(*values: Any) -> str:
    """Of nested arrays and relations. A lazy array's first row stands for it."""
    digest = hashlib.sha256()
    for part in _parts(values):
        digest.update(part)
    return digest.hexdigest()


def row_checksums(array: np.ndarray) -> list[int]:
    rows = array.reshape(len(array), -1)
    if array.dtype == object:
        return [zlib.crc32(repr(row.tolist()).encode()) for row in rows]
    return [zlib.crc32(row.tobytes()) for row in rows]


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, Relations):
        tags = (
            value.operation_matrix.indptr,
            value.operation_matrix.indices,
            value.annotated,
        )
        names = np.array(value.operation_names)
        value = value.classes, dict(value.pairs), names, tags, value.rule_arrays()
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list | tuple):
        for part in value:
            yield from _parts(part)
        return
    if isinstance(value, SparseArray):
        # The same digest as that of its dense form, which older checkpoints hold.
        yield repr((value.shape, value.dtype.name)).encode()
        yield from (part.tobytes() for part in in_slices(value))
        return
    array = value[:1] if isinstance(value, LazyArray) else np.asarray(value)
    yield repr((getattr(value, "shape", ()), array.dtype.name)).encode()
    if array.dtype == object:
        yield repr(array.tolist()).encode()
    else:
        yield np.ascontiguousarray(array).reshape(-1).view("uint8")
