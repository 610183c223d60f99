"""Locks a folder against other processes, and writes a new one atomically."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from keras_constraints.storage.files import explaining_full_disk, scratch_beside

LOCK = ".keras-constraints.lock"


@contextlib.contextmanager
def lock_folder(path: Path) -> Iterator[None]:
    """Makes the folder if need be, and keeps other processes and threads out of it.

    Raises FileExistsError at once if another holds the lock. The holder may take it
    again. The operating system releases it when the process ends, even if killed.
    A folder that was made here is removed if it is left empty.
    """
    import filelock

    real = path.resolve()
    made = [folder for folder in (real, *real.parents) if not folder.exists()]
    if made:
        _check_can_write(path)
    real.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(real / LOCK, blocking=False, is_singleton=True)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise FileExistsError(
            f"{path} is in use by another command that is still running. Wait for it "
            "to end, or choose another folder."
        ) from None
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            # Deleted while it is held, so that it cannot be another's by then.
            # Windows forbids that, and there `release` deletes it.
            with contextlib.suppress(OSError):
                (real / LOCK).unlink()
        lock.release()
        with contextlib.suppress(OSError):
            for folder in made:
                folder.rmdir()


@contextlib.contextmanager
def staged_folder(path: Path) -> Iterator[Path]:
    """Yields a scratch folder, which becomes `path`. That must be new or empty."""
    check_new_folder(path)
    scratch = scratch_beside(path)
    scratch.mkdir(parents=True)
    try:
        with explaining_full_disk(path):
            yield scratch
        if path.exists():
            # It may be a shell's working directory, so the folder itself stays.
            for entry in scratch.iterdir():
                shutil.move(entry, path)
        else:
            scratch.rename(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def check_new_folder(path: Path) -> None:
    """Raises ValueError unless `path` is an empty folder, or can be made one."""
    if path.exists() and (
        not path.is_dir() or any(entry.name != LOCK for entry in path.iterdir())
    ):
        raise ValueError(f"{path} exists and is not an empty folder. Name a new one.")
    _check_can_write(path)


def _check_can_write(path: Path) -> None:
    nearest = next(p for p in (path, *path.absolute().parents) if p.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise ValueError(
            f"{path} cannot be made: {nearest} is no folder that you may write to. "
            "Choose another place."
        )
