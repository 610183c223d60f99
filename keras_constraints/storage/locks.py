"""Keeps two commands from writing the same folder or file at once.

The operating system holds each lock, and releases it when the process ends. The empty
lock file that a killed process leaves blocks nothing, and the next holder deletes it.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from keras_constraints.storage import files

LOCK = ".keras-constraints.lock"


def lock_folder(path: Path) -> contextlib.AbstractContextManager[None]:
    """Reserves a folder for a `with` block, and makes it if need be.

    Raises FileExistsError at once if another process or thread has reserved it. The
    holder may do so again. A folder that was made here is removed if left empty.
    """
    return _lock(path, path.resolve() / LOCK)


def lock_file(path: Path) -> contextlib.AbstractContextManager[None]:
    """Reserves the name of a file, as `lock_folder` does a folder."""
    return _lock(path, files.hidden_beside(path, LOCK))


@contextlib.contextmanager
def _lock(subject: Path, file: Path) -> Iterator[None]:
    # Imported here, since it would slow the start of every command.
    import filelock

    made = [folder for folder in file.parents if not folder.exists()]
    if made or not file.parent.is_dir():
        files.check_can_create(subject)
    file.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(file, blocking=False, is_singleton=True)
    try:
        with files.explaining_full_disk(subject):
            lock.acquire()
    except filelock.Timeout:
        raise FileExistsError(
            f"{subject} is in use by another command that is still running. Wait for "
            "it to end, or choose another place."
        ) from None
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            # Deleted while it is held, since afterwards it may be another's. Windows
            # forbids that, and there `release` deletes it.
            with contextlib.suppress(OSError):
                file.unlink()
        lock.release()
        with contextlib.suppress(OSError):
            for folder in made:
                folder.rmdir()
