"""Features converted from TSV: every image's regions end to end, without padding."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import h5py
import numpy as np

from gqa.features.store import FeatureStore
from gqa.features.tsv import BrokenLine, Detections, read_tsv
from gqa.formats.stored import StoredFormat
from gqa.outputs import warn
from keras_constraints.storage import staged_hdf5

FORMAT = StoredFormat("gqa converted features", 1, "convert")
_REGIONS_PER_CHUNK = 36
_LINES_FOR_DEPTH = 8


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
        return self._read(self._features, start, min(end, start + limit))

    def boxes(self, image: str) -> np.ndarray:
        return self._read(self._boxes, *self._span(image))

    def close(self) -> None:
        self._file.close()

    def _span(self, image: str) -> tuple[int, int]:
        row = self._rows[image]
        return self._starts[row], self._starts[row + 1]

    def _read(self, dataset: h5py.Dataset, start: int, end: int) -> np.ndarray:
        try:
            return dataset[start:end]
        except OSError as error:
            remedy = "Run `python -m gqa convert` again."
            raise ValueError(f"{self.path} is damaged: {error}. {remedy}") from None


def convert(sources: Sequence[Path], path: Path) -> int:
    """Writes the images to `path`, a few at a time, and returns their number."""
    ends: dict[str, int] = {}
    repeats, broken = [], []
    with staged_hdf5(path) as (file, check):
        FORMAT.stamp(file)
        for line in _of_one_depth(chain.from_iterable(map(read_tsv, sources))):
            check()
            if isinstance(line, BrokenLine):
                broken.append(line)
            elif line.image in ends:
                repeats.append(line.where)
            else:
                _append(file, "boxes", line.boxes)
                ends[line.image] = _append(file, "features", line.features)
        _check_none_missing(broken, ends)
        file["starts"] = np.array([0, *ends.values()], "int64")
        file.create_dataset("images", data=list(ends), dtype=h5py.string_dtype())
    if broken:
        warn(
            f"{len(broken):,} line(s) are cut off or damaged, such as "
            f"{broken[0].where}. They are skipped, as other lines hold their images."
        )
    if repeats:
        warn(
            f"{len(repeats):,} line(s) repeat an image, such as {repeats[0]}. The "
            "first line of each image is kept."
        )
    return len(ends)


def _of_one_depth(
    lines: Iterator[Detections | BrokenLine],
) -> Iterator[Detections | BrokenLine]:
    """Marks a line as broken if it was cut where it still parses."""
    first = list(islice(lines, _LINES_FOR_DEPTH))
    depths = [line.features.shape[1] for line in first if isinstance(line, Detections)]
    depth = max(depths, default=0)
    for line in chain(first, lines):
        if isinstance(line, Detections):
            own = line.features.shape[1]
            depth = depth or own
            if own != depth:
                problem = (
                    f"has {own} values per region, and other lines have {depth}. "
                    "Convert whole files, from one detector at a time."
                )
                line = BrokenLine(line.where, line.image, problem)
        yield line


def _check_none_missing(broken: Sequence[BrokenLine], images: Collection[str]) -> None:
    for line in broken:
        if line.image not in images and (
            line.has_whole_id or not any(name.startswith(line.image) for name in images)
        ):
            raise ValueError(
                f"{line.where} {line.problem} No other line holds its image "
                f"{line.image[:40]!r}."
            )


def _append(file: h5py.File, name: str, rows: np.ndarray) -> int:
    if name not in file:
        width = rows.shape[1]
        layout = {"maxshape": (None, width), "chunks": (_REGIONS_PER_CHUNK, width)}
        file.create_dataset(name, (0, width), "float32", fletcher32=True, **layout)
    dataset = file[name]
    dataset.resize(len(dataset) + len(rows), axis=0)
    dataset[-len(rows) :] = rows
    return len(dataset)
