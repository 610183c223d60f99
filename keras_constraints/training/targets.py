"""Phase 2's targets: the jointly projected embeddings, and their HDF5 file."""

import os
import tempfile
import warnings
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


def write_targets(path: Path, targets: Targets) -> None:
    """Writes one target per row, and replaces `path` only once all are on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".targets-") as folder:
        partial = Path(folder, path.name)
        with h5py.File(partial, "w") as file:
            file.attrs.update(format=FORMAT, format_version=FORMAT_VERSION)
            shape = len(targets.classes), targets.points.shape[1]
            rows = file.create_dataset("targets", shape, "<f4")
            for start in range(0, shape[0], _CHUNK_ROWS):
                chunk = slice(start, start + _CHUNK_ROWS)
                rows[chunk] = targets.points[targets.classes[chunk]]
        partial.replace(path)


def map_targets(path: Path) -> np.ndarray:
    """Maps the file's rows into memory: h5py itself is slow at random rows."""
    with h5py.File(path) as file:
        rows = file["targets"]
        return np.memmap(path, rows.dtype, "r", rows.id.get_offset(), rows.shape)


def check_replaceable(path: str | os.PathLike[str]) -> None:
    if not Path(path).exists():
        return
    if Path(path).is_file() and h5py.is_hdf5(path):
        with h5py.File(path) as file:
            if file.attrs.get("format") == FORMAT:
                return
    raise FileExistsError(
        f"`targets_path` {os.fspath(path)!r} exists and is not a targets file. "
        "Choose another path."
    )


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
