"""Reads bottom-up-attention's TSV files, and LXMERT's."""

import base64
import codecs
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

# The positions of width and height by the number of columns: LXMERT swaps them.
_SIZE_COLUMNS = {6: (1, 2), 10: (2, 1)}
_MAX_ID_BYTES = 255


class Detections(NamedTuple):
    where: str
    image: str
    # Corners scaled to 0..1.
    boxes: np.ndarray
    features: np.ndarray


class BrokenLine(NamedTuple):
    """A line that cannot be used. If it has one column, `image` may be cut too."""

    where: str
    image: str
    problem: str
    has_whole_id: bool = True


def read_tsv(path: Path) -> Iterator[Detections | BrokenLine]:
    found, num_columns = False, max(_SIZE_COLUMNS)
    with path.open("rb") as stream:
        for number, line in enumerate(stream, 1):
            cells = line.removeprefix(codecs.BOM_UTF8).strip().split(b"\t")
            if cells == [b""] or (not found and cells[-1] == b"features"):
                continue
            found, where = True, f"{path}, line {number}"
            try:
                detections = _parse(cells, where)
            except ValueError as error:
                # Such a line is not one image's beginning, and may hide another.
                if len(cells) > num_columns or len(cells[0]) > _MAX_ID_BYTES:
                    raise ValueError(f"{where} {error}") from None
                image = cells[0].decode(errors="replace").strip()
                yield BrokenLine(where, image, str(error), len(cells) > 1)
            else:
                num_columns = len(cells)
                yield detections
    if not found:
        raise ValueError(f"{path} holds no images. Download it again.")


def _parse(cells: list[bytes], where: str) -> Detections:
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
        return Detections(where, cells[0].decode().strip(), boxes, features)
    except ValueError as error:
        raise ValueError(
            f"is damaged or cut short: {error}. Download the file again."
        ) from None


def _floats(cell: bytes) -> np.ndarray:
    values = np.frombuffer(base64.b64decode(cell, validate=True), "<f4")
    if not np.isfinite(values).all():
        raise ValueError("it holds NaN or infinity")
    return values
