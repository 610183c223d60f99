"""Replaces a file all at once, or not at all."""

import contextlib
import errno
import os
import sqlite3
import zlib
from collections.abc import Iterator
from pathlib import Path

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# A name may have 255 bytes, and a hidden one needs room for its suffix.
_STEM_BYTES = 220


def hidden_beside(path: Path, suffix: str) -> Path:
    path = path.resolve()
    name = os.fsencode(path.name)
    stem = path.name if len(name) <= _STEM_BYTES else f"{zlib.crc32(name):08x}"
    return path.parent / f".{stem}{suffix}"


def scratch_beside(path: Path) -> Path:
    return hidden_beside(path, f".{os.getpid()}.partial")


@contextlib.contextmanager
def staged_file(path: Path) -> Iterator[Path]:
    """Yields a scratch path, which becomes `path` if the block succeeds."""
    scratch = scratch_beside(path)
    with explaining_full_disk(path):
        scratch.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            # Otherwise a power cut could leave the name on a file without its data.
            with scratch.open("r+b") as stream:
                os.fsync(stream.fileno())
            scratch.replace(path.resolve())
        finally:
            scratch.unlink(missing_ok=True)
    # Flushes the rename to disk. Windows and some network disks cannot do this.
    with contextlib.suppress(OSError), contextlib.ExitStack() as on_exit:
        folder = os.open(scratch.parent, os.O_RDONLY)
        on_exit.callback(os.close, folder)
        os.fsync(folder)


def check_can_create(path: Path) -> None:
    """Raises ValueError unless `path` is a folder to write in, or can be made."""
    nearest = next(p for p in (path, *path.absolute().parents) if p.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise ValueError(
            f"{path} cannot be made: {nearest} is no folder that you may write to. "
            "Choose another place."
        )


def check_whole_database(link: sqlite3.Connection, path: Path) -> None:
    """Raises if the file ends within a page, whose rest SQLite would read as zeros."""
    [(count, size)] = link.execute("SELECT * FROM pragma_page_count, pragma_page_size")
    if path.stat().st_size < count * size:
        raise sqlite3.DatabaseError("the file is cut short")


class _FullDiskError(OSError):
    """Already names its output, which an enclosing one must not replace."""


@contextlib.contextmanager
def explaining_full_disk(path: Path) -> Iterator[None]:
    """Turns a full disk's error into an OSError that names `path` and the remedy."""
    try:
        yield
    except Exception as error:
        # TensorFlow's errors are no OSErrors, but quote the system's words too.
        code = next((c for c in _NO_ROOM if os.strerror(c) in str(error)), None)
        if code is None or isinstance(error, _FullDiskError):
            raise
        raise _FullDiskError(
            code,
            f"{os.strerror(code)}. Any earlier version is intact. Make room or "
            "choose another place, and run again",
            str(path),
        ) from error
