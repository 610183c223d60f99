"""Phase 2's targets: made once, kept in a file, and found again after a restart."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from keras_constraints.backend.tensorflow.workers import Workers
from keras_constraints.data import targets_file
from keras_constraints.lazy import LazyArray


@contextlib.contextmanager
def open_targets(
    path: str | os.PathLike[str] | None,
    workers: Workers,
    origin: dict[str, str],
    project: Callable[[], tuple[np.ndarray, np.ndarray]],
) -> Iterator[LazyArray]:
    """Gives the projected embedding of every row, to be read within the block.

    Args:
        path: Where the chief keeps them. None stands for a temporary file.
        origin: Digests of the "encoder" and, if a file may be reused, of the "data".
        project: Returns the projected points, and each row's point.
    """
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        # Other workers make their own, so that they need no disk in common.
        own = Path(path if path and workers.is_chief else Path(scratch, "targets.h5"))
        found = "data" in origin and workers.on_chief(
            lambda: targets_file.reusable(own, origin)
        )

        def write() -> None:
            if not (found and workers.is_chief):
                targets_file.write_targets(own, *project(), origin)

        workers.on_all(write)
        with targets_file.reading_targets(own) as targets:
            yield targets
