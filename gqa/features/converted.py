"""Converts the TSV features of bottom-up-attention and LXMERT, and reads the result.

It holds every image's regions end to end, without padding.
"""

import base64
import codecs
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

import h5py
import numpy as np

from gqa.features.store import FeatureStore
from gqa.formats.stored import StoredFormat
from gqa.outputs import warn
from keras_constraints.progress import progress
from keras_constraints.storage import staged_hdf5

FORMAT = StoredFormat("gqa converted features", 1, "convert")
_REGIONS_PER_CHUNK = 36
_LINES_FOR_DEPTH = 8
# The positions of width and height by the number of columns: LXMERT swaps them.
_SIZE_COLUMNS = {6: (1, 2), 10: (2, 1)}
_MAX_ID_BYTES = 255


class ConvertedFeatures(FeatureStore):
    """Reads the file that `convert` writes."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        file = self.enter_context(FORMAT.open(path))
        self._features, self._boxes = file["features"], file["boxes"]
        self._starts, names = file["starts"][()], file["images"].asstr()[()]
        self._rows = {image: row for row, image in enumerate(names)}
        self.images = self._rows.keys()
        self.depth = self._features.shape[1]
        self.num_regions = int(np.diff(self._starts).max())

    def regions(self, image: str, limit: int) -> np.ndarray:
        return self._read(self._features, image, limit)

    def boxes(self, image: str) -> np.ndarray:
        return self._read(self._boxes, image, self.num_regions)

    def _read(self, dataset: h5py.Dataset, image: str, limit: int) -> np.ndarray:
        start, end = self._starts[self._rows[image] :][:2]
        try:
            return dataset[start : min(end, start + limit)]
        except OSError as error:
            remedy = "Run `python -m gqa convert` again."
            raise ValueError(f"{self.path} is damaged: {error}. {remedy}") from None


@dataclass
class Line:
    """One image's line. If it has no `problem`, it has `arrays` by dataset name."""

    where: str
    image: str
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    problem: str = ""
    # In a line of one column, the id may be cut too.
    has_whole_id: bool = True


def convert(sources: Sequence[Path], path: Path) -> int:
    """Writes the images to `path`, a few at a time, and returns their number."""
    ends: dict[str, int] = {}
    repeats, broken = [], []
    with staged_hdf5(path) as (file, check):
        FORMAT.stamp(file)
        for line in _of_one_depth(chain.from_iterable(map(read_tsv, sources))):
            check()
            if line.problem:
                broken.append(line)
            elif line.image in ends:
                repeats.append(line.where)
            else:
                for name, rows in line.arrays.items():
                    ends[line.image] = _append(file, name, rows)
        _check_none_missing(broken, ends)
        file["starts"] = np.array([0, *ends.values()], "int64")
        file.create_dataset("images", data=list(ends), dtype=h5py.string_dtype())
    if broken:
        problem = f"{len(broken):,} line(s) are cut off or damaged"
        effect = "They are skipped, as other lines hold their images."
        warn(f"{problem}, such as {broken[0].where}. {effect}")
    if repeats:
        problem = f"{len(repeats):,} line(s) repeat an image, such as {repeats[0]}"
        warn(f"{problem}. The first line of each image is kept.")
    return len(ends)


def read_tsv(path: Path) -> Iterator[Line]:
    found, num_columns = False, max(_SIZE_COLUMNS)
    size = path.stat().st_size // 1000
    with path.open("rb") as stream, progress(path.name, total=size, unit="kB") as bar:
        for number, line in enumerate(stream, 1):
            bar.update(len(line) // 1000)
            cells = line.removeprefix(codecs.BOM_UTF8).strip().split(b"\t")
            if cells == [b""] or (not found and cells[-1] == b"features"):
                continue
            found, where = True, f"{path}, line {number}"
            try:
                parsed = Line(where, *_parse(cells))
            except ValueError as error:
                # Such a line is not one image's beginning, and may hide another.
                if len(cells) > num_columns or len(cells[0]) > _MAX_ID_BYTES:
                    raise ValueError(f"{where} {error}") from None
                image = cells[0].decode(errors="replace").strip()
                yield Line(where, image, {}, str(error), len(cells) > 1)
            else:
                num_columns = len(cells)
                yield parsed
    if not found:
        raise ValueError(f"{path} holds no images. Download it again.")


def _parse(cells: list[bytes]) -> tuple[str, dict[str, np.ndarray]]:
    """Returns the id, the features and the boxes, whose corners are scaled to 0..1."""
    if len(cells) not in _SIZE_COLUMNS:
        raise ValueError(
            f"has {len(cells)} tab-separated column(s). Give the 6 of "
            "bottom-up-attention or the 10 of LXMERT, whole and unzipped."
        )
    try:
        width, height = (float(cells[place]) for place in _SIZE_COLUMNS[len(cells)])
        count = int(cells[-3])
        if not (count > 0 and width > 0 and height > 0):
            raise ValueError("its size and its number of boxes must be above 0")
        boxes = _floats(cells[-2]).reshape(count, 4) / ([width, height] * 2)
        features = _floats(cells[-1]).reshape(count, -1)
        return cells[0].decode().strip(), {"boxes": boxes, "features": features}
    except ValueError as error:
        remedy = "Download the file again."
        raise ValueError(f"is damaged or cut short: {error}. {remedy}") from None


def _floats(cell: bytes) -> np.ndarray:
    values = np.frombuffer(base64.b64decode(cell, validate=True), "<f4")
    if not np.isfinite(values).all():
        raise ValueError("it holds NaN or infinity")
    return values


def _of_one_depth(lines: Iterator[Line]) -> Iterator[Line]:
    """Marks a line as broken if it was cut where it still parses."""
    first = list(islice(lines, _LINES_FOR_DEPTH))
    depth = max((x.arrays["features"].shape[1] for x in first if x.arrays), default=0)
    for line in chain(first, lines):
        own = line.arrays["features"].shape[1] if line.arrays else depth
        if own != (depth := depth or own):
            problem = f"has {own} values per region, and other lines have {depth}"
            remedy = "Convert whole files, from one detector at a time."
            line.problem, line.arrays = f"{problem}. {remedy}", {}
        yield line


def _check_none_missing(broken: Sequence[Line], images: Collection[str]) -> None:
    for line in broken:
        begun = (name.startswith(line.image) for name in images)
        if line.image not in images and (line.has_whole_id or not any(begun)):
            lost = f"No other line holds its image {line.image[:40]!r}."
            raise ValueError(f"{line.where} {line.problem} {lost}")


def _append(file: h5py.File, name: str, rows: np.ndarray) -> int:
    if name not in file:
        width = rows.shape[1]
        layout = {"maxshape": (None, width), "chunks": (_REGIONS_PER_CHUNK, width)}
        file.create_dataset(name, (0, width), "float32", fletcher32=True, **layout)
    dataset = file[name]
    dataset.resize(len(dataset) + len(rows), axis=0)
    dataset[-len(rows) :] = rows
    return len(dataset)
