"""Keeps phase 2's targets, a projected embedding for each row, in an HDF5 file."""

import contextlib
import os
import tempfile
import threading
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from keras_constraints.backend.tensorflow.workers import Workers
from keras_constraints.lazy import LazyArray
from keras_constraints.storage import check_version, staged_hdf5

FORMAT, FORMAT_VERSION = "keras-constraints targets", 1
_CHUNK_ROWS = 65536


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
    if path is not None:
        workers.on_chief(lambda: _check_replaceable(path))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        # Other workers make their own, so that they need no disk in common.
        own = Path(path if path and workers.is_chief else Path(scratch, "targets.h5"))
        found = "data" in origin and workers.on_chief(lambda: _reusable(own, origin))
        is_made = found and workers.is_chief
        workers.on_all(lambda: None if is_made else _write(own, *project(), origin))
        # Windows cannot move or delete a mapped file, and a `tf.data` pipeline keeps
        # what it reads from until it is collected. So nobody else is given the map.
        mapped, lock = [map_targets(own)], threading.Lock()

        def fetch(rows: np.ndarray) -> np.ndarray:
            with lock:
                return np.asarray(mapped[0][rows])

        try:
            yield LazyArray(mapped[0].shape, mapped[0].dtype, fetch)
        finally:
            with lock:
                mapped.clear()


def map_targets(path: Path) -> np.ndarray:
    """Maps the file's rows into memory: h5py itself is slow at random rows."""
    with h5py.File(path) as file:
        rows = file["targets"]
        return np.memmap(path, rows.dtype, "r", rows.id.get_offset(), rows.shape)


def _check_replaceable(path: str | os.PathLike[str]) -> None:
    is_hdf5 = Path(path).is_file() and h5py.is_hdf5(path)
    is_ours = is_hdf5 and _attributes(path).get("format") == FORMAT
    if Path(path).exists() and not is_ours:
        raise FileExistsError(
            f"`targets_path` {os.fspath(path)!r} exists and is not a targets file. "
            "Choose another path."
        )


def _write(
    path: Path, points: np.ndarray, classes: np.ndarray, origin: dict[str, str]
) -> None:
    """Writes `points[classes]`. `origin` has the digests of what they come from."""
    shape = len(classes), points.shape[1]
    with staged_hdf5(path) as (file, check):
        file.attrs.update(format=FORMAT, format_version=FORMAT_VERSION, **origin)
        rows = file.create_dataset("targets", shape, "<f4")
        checksum = 0
        for start in range(0, shape[0], _CHUNK_ROWS):
            chunk = slice(start, start + _CHUNK_ROWS)
            rows[chunk] = values = points[classes[chunk]]
            checksum = zlib.crc32(values.astype("<f4").tobytes(), checksum)
            check()
        file.attrs["crc32"] = checksum


def _reusable(path: Path, origin: dict[str, str]) -> bool:
    """Tells whether an interrupted run left its targets here. Refuses another's."""
    if not path.exists():
        return False
    stored = _attributes(path)
    check_version(path, stored["format_version"], FORMAT_VERSION)
    others = {"data": "other data or relations", "encoder": "another encoder"}
    for name, other in others.items():
        if stored.get(name, origin[name]) != origin[name]:
            raise ValueError(
                f"The targets in {path} were made from {other}. Repeat that run as it "
                "was, or delete the file to have them made anew."
            )
    if not origin.keys() <= stored.keys():
        return False
    if zlib.crc32(map_targets(path).data) != stored["crc32"]:
        raise ValueError(f"{path} is damaged. Delete it to have the targets made anew.")
    return True


def _attributes(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        with h5py.File(path) as file:
            return dict(file.attrs)
    except OSError as error:
        raise ValueError(
            f"{os.fspath(path)} is cut short or damaged. If it holds targets, delete "
            "it to have them made anew."
        ) from error
