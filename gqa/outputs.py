"""Writes files and folders whole or not at all, and never over a user's own."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_writable(path: Path, overwrite: bool, inputs: Any = ()) -> None:
    """Call this before long work whose result goes to the file `path`.

    `inputs` are files, or folders whose files are read.
    """
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Name a file to write.")
    if not path.exists():
        return
    places = path.resolve(), path.resolve().parent
    if any(source.resolve() in places for source in inputs):
        raise ValueError(f"{path} is also an input. Write to another file.")
    if not overwrite:
        raise ValueError(f"{path} exists. Choose another name, or pass --overwrite.")


@contextlib.contextmanager
def staged_file(path: Path) -> Iterator[Path]:
    """Yields a scratch path, which becomes `path` if the block succeeds."""
    scratch = _scratch_beside(path)
    try:
        with _explaining_full_disk(path):
            yield scratch
            # Otherwise a power cut could leave the name on a file without its data.
            with scratch.open("r+b") as stream:
                os.fsync(stream.fileno())
            scratch.replace(path.resolve())
    finally:
        scratch.unlink(missing_ok=True)
    _sync_folder(scratch.parent)


@contextlib.contextmanager
def staged_folder(path: Path) -> Iterator[Path]:
    """The same for a folder, which must be new or empty."""
    check_new_folder(path)
    scratch = _scratch_beside(path)
    scratch.mkdir()
    try:
        with _explaining_full_disk(path):
            yield scratch
        if path.exists():
            # The user may be standing in it, so the folder itself stays.
            for entry in scratch.iterdir():
                shutil.move(entry, path)
        else:
            scratch.rename(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def check_new_folder(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise ValueError(f"{path} exists and is not an empty folder. Name a new one.")


def _scratch_beside(path: Path) -> Path:
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{os.getpid()}.partial")


def _sync_folder(folder: Path) -> None:
    """Makes a new name last. Windows and some network disks cannot do this."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class _FullDiskError(OSError):
    """Already names its output, which an enclosing one must not replace."""


@contextlib.contextmanager
def _explaining_full_disk(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM or isinstance(error, _FullDiskError):
            raise
        raise _FullDiskError(
            error.errno,
            f"{os.strerror(error.errno)}. Any earlier version is intact. Make room or "
            "choose another place, and run again",
            str(path),
        ) from error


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
