"""Keeps a model's outputs on disk: rows times labels may not fit in memory."""

import math
import tempfile
import weakref
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from keras_constraints.lazy import LazyArray, in_slices, row_slices


class ScratchArray(LazyArray):
    """An array, of zeros at first, in a temporary file in `folder`.

    Attributes:
        decision: Which of `scoring.DECISIONS` turns these outputs into predictions.
    """

    def __init__(
        self, shape: Sequence[int], dtype: Any, folder: Path, decision: str
    ) -> None:
        self.decision = decision
        file = self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, file.close)
        # Each read maps the file anew, so that its pages do not stay in the process.
        super().__init__(shape, dtype, lambda rows: _map(file, shape, dtype)[rows])
        self.folder, row_bytes = folder, math.prod(shape[1:]) * self.dtype.itemsize
        # A full disk is an error here, but would be a crash in a write to the map.
        for some in row_slices(shape):
            file.write(bytes(len(range(len(self))[some]) * row_bytes))
        file.flush()

    def __setitem__(self, rows: slice | np.ndarray, values: np.ndarray) -> None:
        _map(self._file, self.shape, self.dtype, "r+")[rows] = values

    def mapped(self) -> np.ndarray:
        """Returns all rows as a NumPy array, whose changes do not reach the file."""
        return np.asarray(_map(self._file, self.shape, self.dtype, "c"))


def write_outputs(path: Path, outputs: Mapping[str, ScratchArray]) -> None:
    """Writes what `np.savez` would, with the decision as the archive's comment."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in outputs.items():
            archive.comment = array.decision.encode()
            header = {"descr": array.dtype.str, "fortran_order": False}
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array_header_1_0(member, {**header, "shape": array.shape})
                for part in in_slices(array):
                    member.write(part.tobytes())


def mean_outputs(paths: Sequence[Path], name: str, folder: Path) -> ScratchArray:
    """Returns the mean of one split's outputs in these files, kept in `folder`."""
    total = None
    for path in paths:
        with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as member:
            npy.read_magic(member)
            shape, _, dtype = npy.read_array_header_1_0(member)
            if total is None:
                total = ScratchArray(shape, dtype, folder, "argmax")
            total.decision = archive.comment.decode() or total.decision
            for some in row_slices(shape):
                part = total[some]
                read = np.frombuffer(member.read(part.nbytes), dtype)
                part = part + read.reshape(part.shape)
                total[some] = part / len(paths) if path == paths[-1] else part
    assert total is not None
    return total


def _map(file: IO[bytes], shape: Sequence[int], dtype: Any, mode: Any = "r") -> Any:
    return np.memmap(file, dtype, mode, shape=tuple(shape))
