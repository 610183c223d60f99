"""Reserves a command's output files, writes large JSON files, and words warnings."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from keras_constraints.storage import lock_file


@contextlib.contextmanager
def reserve_file(path: Path, overwrite: bool, inputs: Any = ()) -> Iterator[None]:
    """Checks and locks the file `path`, around long work whose result goes there.

    `inputs` are files, or folders whose files are read.
    """
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Name a file to write.")
    with lock_file(path):
        places = path.resolve(), path.resolve().parent
        if path.exists() and any(source.resolve() in places for source in inputs):
            raise ValueError(f"{path} is also an input. Write to another file.")
        if path.exists() and not overwrite:
            remedy = "Choose another name, or pass --overwrite."
            raise ValueError(f"{path} exists. {remedy}")
        yield


@contextlib.contextmanager
def json_stream(path: Path, brackets: bytes) -> Iterator[Callable[[Any], None]]:
    """Yields a function that adds items to one JSON array, b"[]", or object, b"{}"."""

    def extend(items: list[Any] | dict[str, Any]) -> None:
        if items:
            stream.write(b"," * (stream.tell() > 1) + msgspec.json.encode(items)[1:-1])

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as stream:
        stream.write(brackets[:1])
        yield extend
        stream.write(brackets[1:] + b"\n")


def warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)
