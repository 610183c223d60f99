"""The digest by which stored files recognise the data that they were made from."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np


def digest(*parts: Any) -> str:
    """Returns the hexadecimal SHA-256 of the parts' contents, one after another.

    A part is bytes, an array, the `Path` of a file to read, or a list, tuple, dict or
    iterator of parts. Shapes, types and keys do not count. An iterator lets data
    that is too large for memory come in pieces.
    """
    whole = hashlib.sha256()
    for part in flatten(parts):
        if isinstance(part, bytes):
            whole.update(part)
        elif isinstance(part, Path):
            with part.open("rb") as file:
                hashlib.file_digest(file, lambda: whole)
        elif (array := np.asarray(part)).dtype == object:
            whole.update(repr(array.tolist()).encode())
        else:
            whole.update(np.ascontiguousarray(array).reshape(-1).view("uint8").data)
    return whole.hexdigest()


def flatten(value: Any) -> Iterator[Any]:
    """Yields the leaves of nested lists, tuples, iterators and dicts (by key)."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list | tuple | Iterator):
        for part in value:
            yield from flatten(part)
    else:
        yield value
