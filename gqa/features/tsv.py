"""Reads bottom-up-attention's TSV files, and LXMERT's."""

import base64
import codecs
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

# The positions of width and height by the number of columns: LXMERT swaps them.
_SIZE_COLUMNS = {6: (1, 2), 10: (2, 1)}


class Detections(NamedTuple):
    where: str
    image: str
    # Corners scaled to 0..1.
    boxes: np.ndarray
    features: np.ndarray


def read_tsv(path: Path) -> Iterator[Detections]:
    found = False
    with path.open("rb") as stream:
        for number, line in enumerate(stream, 1):
            cells = line.removeprefix(codecs.BOM_UTF8).strip().split(b"\t")
            is_header = not found and cells[-1] == b"features"
            if cells != [b""] and not is_header:
                found = True
                yield _parse(cells, f"{path}, line {number}")
    if not found:
        raise ValueError(f"{path} holds no images. Download it again.")


def _parse(cells: list[bytes], where: str) -> Detections:
    if len(cells) not in _SIZE_COLUMNS:
        raise ValueError(
            f"{where} has {len(cells)} tab-separated column(s). Give the 6 of "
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
            f"{where} is damaged or cut short: {error}. Download the file again."
        ) from None


def _floats(cell: bytes) -> np.ndarray:
    values = np.frombuffer(base64.b64decode(cell, validate=True), "<f4")
    if not np.isfinite(values).all():
        raise ValueError("it holds NaN or infinity")
    return values
