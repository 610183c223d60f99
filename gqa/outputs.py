"""Checks where a command may write its output, and writes large JSON files."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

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
            raise ValueError(
                f"{path} exists. Choose another name, or pass --overwrite."
            )
        yield


class JsonStream:
    """Writes one JSON array or object a piece at a time, in constant memory."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._separator = stream, b""

    def extend(self, items: list[Any] | dict[str, Any]) -> None:
        if items:
            self._stream.write(self._separator + msgspec.json.encode(items)[1:-1])
            self._separator = b","


@contextlib.contextmanager
def json_stream(path: Path, brackets: bytes) -> Iterator[JsonStream]:
    """`brackets` is b"[]" for an array and b"{}" for an object."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as stream:
        stream.write(brackets[:1])
        yield JsonStream(stream)
        stream.write(brackets[1:] + b"\n")
