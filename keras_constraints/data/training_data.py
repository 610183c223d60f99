"""Checks the data arguments of `fit` and `distill`, and opens them as a `Source`."""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import tree

from keras_constraints.data import arrays, streams
from keras_constraints.data.array_source import ArraySource
from keras_constraints.data.dataset_source import DatasetSource
from keras_constraints.data.source import ModelInputs, Plan, Source
from keras_constraints.lazy import SparseArray, row_slices
from keras_constraints.relations import validation
from keras_constraints.relations.fingerprints import row_checksums
from keras_constraints.relations.relations import Relations, check_relations

# The kinds of input that come in batches and hold their own labels.
_STREAM_READERS = {
    tf.data.Dataset: streams.from_tf_dataset,
    keras.utils.PyDataset: streams.from_py_dataset,
}


@dataclass(frozen=True)
class TrainingData:
    """The rows to train on, without those that `validation_split` held out.

    Attributes:
        labelled: A mask of the rows that have a label.
        batch_by: A code for each row, or None.
        class_weight: A dataset's, to apply to each batch. Arrays have theirs already.
        held_out: `(x, y, sample_weight)` of the rows held out, or None.
        batch_size: That of a dataset which has been read into arrays.
    """

    source: Source
    relations: Relations
    labelled: np.ndarray
    batch_by: np.ndarray | None
    class_weight: dict[int, float] | None
    held_out: tuple[Any, ...] | None
    batch_size: int | None = None

    def plan(
        self, batch_size: int | None, steps: int | None, block: int, seed: int | None
    ) -> Plan:
        """A plan to visit all rows, shuffled, with `steps` in an epoch."""
        size, every = batch_size or self.batch_size, np.ones_like(self.labelled)
        return Plan(every, size, steps, block, True, seed, self.batch_by)

    @property
    def x(self) -> Any:
        """The inputs that are at hand as arrays: of a dataset, only the encoder's."""
        is_arrays = isinstance(self.source, ArraySource)
        return self.source.all_rows()[0] if is_arrays else self.source.encoder_inputs


def is_dataset(x: Any) -> bool:
    return isinstance(x, (*_STREAM_READERS, tf.distribute.DistributedDataset))


def open_source(
    x: Any,
    relations: Relations,
    model: ModelInputs,
    y: Any = None,
    sample_weight: Any = None,
    labelled: np.ndarray | None = None,
) -> Source:
    """The one place that chooses how an `x` is read."""
    check_relations(relations)
    if is_dataset(x):
        stream = _open_stream(x, y, sample_weight, relations.num_rows, model)
        return DatasetSource(stream, relations.num_rows, model, labelled)
    source = ArraySource(x, y, sample_weight, model)
    check_relations(relations, source.num_rows)
    return source


def open_training_data(
    x: Any,
    y: Any,
    model: ModelInputs,
    *,
    relations: Relations | None = None,
    labelled: Any = None,
    sample_weight: Any = None,
    class_weight: dict[int, float] | None = None,
    batch_by: Any = None,
    validation_split: float = 0.0,
) -> TrainingData:
    """The arguments are those of `ConstrainedModel.fit`."""
    if is_dataset(x) and validation_split:
        raise ValueError("A dataset cannot be split. Pass `validation_data` instead.")
    batch_size = None
    if relations is None and labelled is not None:
        relations = Relations(len(labelled))
    elif relations is None and is_dataset(x):
        stream = _open_stream(x, y, sample_weight, None, model)
        rows, data, batch_size = _read_once(stream)
        relations = Relations(int(rows.max()) + 1)
        if not stream.numbered:
            # It may shuffle, and then only a copy gives its rows lasting numbers.
            x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    relations = relations or Relations(arrays.count_rows(x=arrays.as_arrays(x)))
    check_relations(relations)
    has_label = np.ones(relations.num_rows, bool)
    if labelled is not None:
        has_label = validation.as_mask("labelled", labelled, relations.num_rows)
    groups, held_out = _batch_groups(batch_by, relations.num_rows), None
    if is_dataset(x):
        source: Any = open_source(x, relations, model, y, sample_weight, has_label)
        has_label = _require_label(source.labelled)
        return TrainingData(source, relations, has_label, groups, class_weight, None)

    x, y, sample_weight = map(arrays.as_arrays, (x, y, sample_weight))
    check_relations(relations, arrays.count_rows(x=x, y=y, sample_weight=sample_weight))
    has_label = _require_label(arrays.has_label(y, model.has_classes, has_label))
    if y is not None:
        y = _numeric_labels(y, has_label)
    if validation_split:
        kept, others = _split_rows(has_label, validation_split)
        held_out = tuple(arrays.select(part, others) for part in (x, y, sample_weight))
        x, y, sample_weight, has_label, groups = (
            arrays.select(part, kept)
            for part in (x, y, sample_weight, has_label, groups)
        )
        relations = relations.subset(kept)
    if class_weight and y is not None:
        sample_weight = arrays.class_weights(class_weight, y, sample_weight)
    source = open_source(x, relations, model, y, sample_weight)
    return TrainingData(
        source, relations, has_label, groups, None, held_out, batch_size
    )


def spread_labels(data: TrainingData, classes: np.ndarray) -> np.ndarray:
    """Gives each unlabelled row its group's label. Returns the rows that have one now.

    A group whose labels disagree has none to give.
    """
    labelled, rows = data.labelled, np.flatnonzero(data.labelled)
    donors = np.full(classes.max() + 1, -1)
    donors[classes[rows[::-1]]] = rows[::-1]
    if not (donors[classes[~labelled]] >= 0).any():
        return labelled
    others = rows[donors[classes[rows]] != rows]
    firsts = donors[classes[others]]
    for y in tree.flatten(data.source.labels()[:1]) if len(others) else []:
        for some in row_slices((len(others), *y.shape[1:])):
            differs = y[others[some]] != y[firsts[some]]
            differs = differs.reshape(len(differs), -1).any(axis=1)
            donors[classes[others[some][differs]]] = -1
    given = ~labelled & (donors[classes] >= 0)
    data.source.copy_labels(np.where(given, donors[classes], np.arange(len(given))))
    return labelled | given


def _open_stream(
    x: Any, y: Any, sample_weight: Any, num_rows: int | None, model: ModelInputs
) -> streams.Stream:
    if isinstance(x, tf.distribute.DistributedDataset):
        raise TypeError(
            "Partners are drawn for whole batches, which the model then shares out "
            "itself. Pass the dataset as it was before you distributed it."
        )
    if y is not None or sample_weight is not None:
        raise ValueError(
            "When `x` is a dataset, it must yield `y` and `sample_weight` itself."
        )
    kind = next(kind for kind in _STREAM_READERS if isinstance(x, kind))
    return _STREAM_READERS[kind](x, num_rows, model)


def _read_once(stream: streams.Stream) -> tuple[np.ndarray, tuple[Any, ...], int]:
    """A pass's row numbers and data, and its batch size."""
    if stream.endless:
        raise ValueError(
            "An endless dataset does not tell how many rows it has. Leave out "
            "`repeat()`, or pass `relations=Relations(num_rows)`."
        )
    batches = list(stream.read(None))
    rows, data = arrays.concatenate(batches)
    if not stream.numbered:
        # In an order of their own, so that a checkpoint knows them after any shuffle.
        again = arrays.concatenate(list(stream.read(None)))[1]
        sums, later = (
            np.array([*map(row_checksums, tree.flatten(d))]) for d in (data, again)
        )
        if not np.array_equal(np.sort(sums), np.sort(later)):
            raise ValueError(f"The dataset changes its rows at random. {stream.remedy}")
        data = arrays.take(data, np.lexsort(sums))
    return rows, data, len(batches[0][0])


def _require_label(labelled: np.ndarray) -> np.ndarray:
    if not labelled.any():
        raise ValueError(
            "No row has a label: `labelled` is False for every row, or `y` is None, "
            "NaN or -1 there. Mark the rows with a label."
        )
    return labelled


def _batch_groups(batch_by: Any, num_rows: int) -> np.ndarray | None:
    if batch_by is None:
        return None
    codes = validation.as_groups("batch_by", batch_by, num_rows)
    # A row without an id is a group of its own.
    return np.where(codes < 0, num_rows + np.arange(num_rows), codes)


def _numeric_labels(y: Any, labelled: np.ndarray) -> Any:
    """Overwrites the placeholders of unlabelled rows, which may be None or NaN."""
    places = np.where(labelled, np.arange(len(labelled)), labelled.argmax())

    def fill(labels: Any) -> Any:
        if isinstance(labels, SparseArray):
            return labels.select(places)
        filled = labels[places]
        filled = np.array(filled.tolist()) if filled.dtype == object else filled
        if filled.dtype.kind not in "biuf" or np.isnan(filled).any():
            cells = filled.reshape(len(filled), -1).tolist()
            row = np.argmax([any(map(validation.is_missing, own)) for own in cells])
            raise ValueError(
                f"`y` must hold numbers, but row {row} is {labels[row]!r:.60}. "
                "Encode the labels, and mark rows that have none with `labelled=`."
            )
        return filled

    return tree.map_structure(fill, y)


def _split_rows(labelled: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows to train on, and the last labelled ones, which are held out."""
    rows = np.flatnonzero(labelled)
    count = int(len(rows) * (1 - share))
    if not 0 < count < len(rows):
        raise ValueError(
            f"`validation_split={share}` of {len(rows)} labelled rows leaves one "
            "side empty. Choose another share between 0 and 1."
        )
    return np.setdiff1d(np.arange(len(labelled)), rows[count:]), rows[count:]
