"""Checks that a folder is new, and writes one atomically."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from keras_constraints.storage import files
from keras_constraints.storage.locks import LOCK, lock_file


@contextlib.contextmanager
def staged_folder(path: Path) -> Iterator[Path]:
    """Yields a scratch folder, which becomes `path`. That must be new or empty."""
    with lock_file(path):
        check_new_folder(path)
        scratch = files.scratch_beside(path)
        scratch.mkdir()
        try:
            with files.explaining_full_disk(path):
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
    files.check_can_create(path)
