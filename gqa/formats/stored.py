"""Stamps and checks the HDF5 files that this application writes."""

from pathlib import Path
from typing import NamedTuple

import h5py

from keras_constraints.storage import check_version


class StoredFormat(NamedTuple):
    """Stamps and opens one kind of file. `name` is stored, and must never change."""

    name: str
    version: int
    command: str

    def stamp(self, file: h5py.File) -> None:
        file.attrs.update(format=self.name, version=self.version)

    def open(self, path: Path) -> h5py.File:
        remedy = f"Make it with `python -m gqa {self.command}`."
        file = open_hdf5(path, remedy)
        try:
            if str(file.attrs.get("format")) != self.name:
                raise ValueError(f"{path} is not a {self.name} file. {remedy}")
            check_version(path, int(file.attrs["version"]), self.version)
        except ValueError:
            file.close()
            raise
        return file


def open_hdf5(path: Path, remedy: str) -> h5py.File:
    if not path.is_file():
        state = "is a folder" if path.is_dir() else "does not exist"
        raise ValueError(f"{path} {state}. {remedy}")
    try:
        # Locks fail on the network and read-only disks where data sets live.
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        problem = f"is damaged or is not HDF5: {error}"
        raise ValueError(f"{path} {problem}. {remedy}") from None
