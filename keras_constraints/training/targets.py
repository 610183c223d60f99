"""Phase 2's targets: the jointly projected embeddings, and their HDF5 file."""

import os
import warnings
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np

from keras_constraints.core import graphs
from keras_constraints.core.projection import check_embeddings
from keras_constraints.core.relations import EQUIVALENT, OPERATIONS, Relations
from keras_constraints.core.summary import giant_class_warnings
from keras_constraints.layers.constraint import Constraint
from keras_constraints.storage.hdf5 import staged_hdf5
from keras_constraints.storage.versions import check_version
from keras_constraints.training import arrays, measures, steps

if TYPE_CHECKING:
    from keras_constraints.training.model import ConstrainedModel

FORMAT, FORMAT_VERSION = "keras-constraints targets", 1
MAX_ROUNDS = 10
_CHUNK_ROWS = 65536


@dataclass(frozen=True)
class Targets:
    """One point per class of rows, and each row's class."""

    points: np.ndarray
    classes: np.ndarray


def compute_targets(
    model: "ConstrainedModel",
    encoder_inputs: Any,
    relations: Relations,
    constraints: Sequence[Constraint],
    identical: np.ndarray,
    batch_size: int,
) -> Targets:
    """Projects onto classes, half-spaces and norms in turn, and reports what is left.

    Rows with the same id in `identical` cannot be told apart, so they are one row.
    """
    partitions = [identical]
    if any(layer.relation == EQUIVALENT for layer in constraints):
        partitions.append(relations.classes)
    classes = graphs.merge_partitions(*partitions)
    if not giant_class_warnings(relations.classes):
        for text in giant_class_warnings(classes):
            warnings.warn(f"Once identical inputs are joined: {text}", stacklevel=3)
    points = _class_means(model, encoder_inputs, classes, batch_size)

    others = [
        c for c in steps.in_projection_order(constraints) if c.relation != EQUIVALENT
    ]
    best, fewest, left = points, np.inf, {}
    # Each projection can undo another, so several take turns while that helps.
    for _ in range(MAX_ROUNDS if len(others) > 1 else len(others)):
        for layer in others:
            points = layer._project_classes(points, classes, relations)
        counts = {c: _count_violations(c, points, classes, relations) for c in others}
        if sum(counts.values()) >= fewest:
            break
        best, fewest, left = points, sum(counts.values()), counts
    for layer, count in left.items():
        if count:
            what = "rows" if layer.relation == OPERATIONS else "pairs"
            warnings.warn(
                f"After projection, {count} {what} still violate "
                f"{layer.metric_prefix}. Their annotations conflict, or the projection "
                "is not a converging one.",
                stacklevel=3,
            )
    return Targets(best.astype("float32"), classes)


def write_targets(path: Path, targets: Targets, origin: dict[str, str]) -> None:
    """Writes one target per row. `origin` has the digests of what they come from."""
    shape = len(targets.classes), targets.points.shape[1]
    with staged_hdf5(path) as (file, check):
        file.attrs.update(format=FORMAT, format_version=FORMAT_VERSION, **origin)
        rows = file.create_dataset("targets", shape, "<f4")
        checksum = 0
        for start in range(0, shape[0], _CHUNK_ROWS):
            chunk = slice(start, start + _CHUNK_ROWS)
            rows[chunk] = values = targets.points[targets.classes[chunk]]
            checksum = zlib.crc32(values.astype("<f4").tobytes(), checksum)
            check()
        file.attrs["crc32"] = checksum


def reusable(path: Path, origin: dict[str, str]) -> bool:
    """Whether an interrupted run left its targets here. Another's are refused."""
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


def map_targets(path: Path) -> np.ndarray:
    """Maps the file's rows into memory: h5py itself is slow at random rows."""
    with h5py.File(path) as file:
        rows = file["targets"]
        return np.memmap(path, rows.dtype, "r", rows.id.get_offset(), rows.shape)


def check_replaceable(path: str | os.PathLike[str]) -> None:
    if not Path(path).exists():
        return
    is_hdf5 = Path(path).is_file() and h5py.is_hdf5(path)
    if is_hdf5 and _attributes(path).get("format") == FORMAT:
        return
    raise FileExistsError(
        f"`targets_path` {os.fspath(path)!r} exists and is not a targets file. "
        "Choose another path."
    )


def _attributes(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        with h5py.File(path) as file:
            return dict(file.attrs)
    except OSError as error:
        raise ValueError(
            f"{os.fspath(path)} is cut short or damaged. If it holds targets, delete "
            "it to have them made anew."
        ) from error


def _class_means(
    model: "ConstrainedModel", inputs: Any, classes: np.ndarray, batch_size: int
) -> np.ndarray:
    totals = None
    for start in range(0, len(classes), batch_size):
        rows = slice(start, start + batch_size)
        embeddings = model._embed(arrays.take(inputs, rows))
        check_embeddings(embeddings, first_row=start)
        if totals is None:
            totals = np.zeros((classes.max() + 1, embeddings.shape[1]))
        np.add.at(totals, classes[rows], embeddings)
    assert totals is not None
    return totals / np.bincount(classes)[:, None]


def _count_violations(
    layer: Constraint, points: np.ndarray, classes: np.ndarray, relations: Relations
) -> int:
    cases = measures.cases(layer.relation, relations)
    sizes = measures.violation_sizes(
        layer, cases, lambda r: points[classes[r]], relations
    )
    return int((sizes > layer.tolerance).sum())
