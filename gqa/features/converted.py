"""Features converted from TSV: every image's regions end to end, without padding."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np

from gqa.features.store import FeatureStore
from gqa.features.tsv import read_tsv
from gqa.formats.stored import StoredFormat
from keras_constraints.storage import staged_hdf5

FORMAT = StoredFormat("gqa converted features", 1, "convert")
_REGIONS_PER_CHUNK = 36


class ConvertedFeatures(FeatureStore):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = FORMAT.open(path)
        self._features, self._boxes = self._file["features"], self._file["boxes"]
        self._starts = self._file["starts"][()]
        names = self._file["images"].asstr()[()]
        self._rows = {image: row for row, image in enumerate(names)}
        self.images = self._rows.keys()
        self.depth = self._features.shape[1]
        self.num_regions = int(np.diff(self._starts).max())

    def regions(self, image: str, limit: int) -> np.ndarray:
        start, end = self._span(image)
        return self._features[start : min(end, start + limit)]

    def boxes(self, image: str) -> np.ndarray:
        return self._boxes[slice(*self._span(image))]

    def close(self) -> None:
        self._file.close()

    def _span(self, image: str) -> tuple[int, int]:
        row = self._rows[image]
        return self._starts[row], self._starts[row + 1]


def convert(sources: Sequence[Path], path: Path) -> int:
    """Holds one image in memory at a time. Returns the number of images."""
    ends: dict[str, int] = {}
    repeats = []
    with staged_hdf5(path) as (file, check):
        FORMAT.stamp(file)
        for source in sources:
            for where, image, boxes, features in read_tsv(source):
                check()
                if image in ends:
                    repeats.append(where)
                    continue
                _append(file, "boxes", boxes, where)
                ends[image] = _append(file, "features", features, where)
        file["starts"] = np.array([0, *ends.values()], "int64")
        file.create_dataset("images", data=list(ends), dtype=h5py.string_dtype())
    if repeats:
        warnings.warn(
            f"{len(repeats):,} line(s) repeat an image, such as {repeats[0]}. The "
            "first line of each image is kept.",
            stacklevel=2,
        )
    return len(ends)


def _append(file: h5py.File, name: str, rows: np.ndarray, where: str) -> int:
    width = rows.shape[1]
    if name not in file:
        file.create_dataset(
            name,
            (0, width),
            "float32",
            maxshape=(None, width),
            chunks=(_REGIONS_PER_CHUNK, width),
        )
    dataset = file[name]
    if dataset.shape[1] != width:
        raise ValueError(
            f"{where} has {width} values per region, and earlier lines have "
            f"{dataset.shape[1]}. Convert the output of one detector at a time."
        )
    start = len(dataset)
    dataset.resize(start + len(rows), axis=0)
    dataset[start:] = rows
    return len(dataset)
