"""Checks the data arguments of `fit` and `distill`, and opens them as a `Source`."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import tree

from keras_constraints.data import arrays, datasets
from keras_constraints.data.datasets import DatasetSource, Stream
from keras_constraints.data.source import ArraySource, ModelInputs
from keras_constraints.lazy import SparseArray, row_slices
from keras_constraints.relations import validation
from keras_constraints.relations.relations import Relations, check_relations

# The kinds of input that come in batches and hold their own labels.
_STREAMS = {
    tf.data.Dataset: datasets.TensorFlowStream,
    keras.utils.PyDataset: datasets.PyDatasetStream,
}
Source = ArraySource | DatasetSource


class TrainingData:
    """Holds the rows to train on. The arguments are those of `ConstrainedModel.fit`.

    Attributes:
        labelled: A mask of the rows that have a label.
        batch_by: A code for each row, or None.
        class_weight: A dataset's, to apply to each batch. Arrays have theirs already.
        held_out: `(x, y, sample_weight)` of the rows of `validation_split`, or None.
        batch_size: That of a dataset which has been read into arrays.
    """

    def __init__(
        self,
        model: ModelInputs,
        x: Any,
        y: Any,
        sample_weight: Any = None,
        relations: Relations | None = None,
        labelled: Any = None,
        class_weight: dict[int, float] | None = None,
        batch_by: Any = None,
        validation_split: float = 0.0,
    ) -> None:
        if is_dataset(x) and validation_split:
            raise ValueError(
                "A dataset cannot be split. Pass `validation_data` instead."
            )
        self.batch_size = self.batch_by = None
        self.held_out: tuple[Any, ...] | None = None
        data, self.class_weight = (x, y, sample_weight), class_weight
        if relations is None and labelled is not None:
            relations = Relations(len(labelled))
        elif relations is None and is_dataset(x):
            stream = _open_stream(data, None, model)
            rows, copy, self.batch_size = stream.read_once()
            relations = Relations(int(rows.max()) + 1)
            if not stream.numbered:
                # It may shuffle, and then only a copy gives its rows lasting numbers.
                data = keras.utils.unpack_x_y_sample_weight(copy)
        relations = relations or Relations(arrays.count_rows(x=arrays.as_arrays(x)))
        check_relations(relations)
        self.relations, count = relations, relations.num_rows
        self.labelled = np.ones(count, bool)
        if labelled is not None:
            self.labelled = validation.as_mask("labelled", labelled, count)
        if batch_by is not None:
            codes = validation.as_groups("batch_by", batch_by, count)
            # A row without an id is a group of its own.
            self.batch_by = np.where(codes < 0, count + np.arange(count), codes)
        self.source: Source
        if is_dataset(data[0]):
            stream = _open_stream(data, count, model)
            self.source = DatasetSource(stream, count, model, self.labelled)
            self._set_labelled(self.source.labelled)
        else:
            self.source = self._open_arrays(data, model, validation_split)

    @property
    def x(self) -> Any:
        """Returns the inputs at hand as arrays: of a dataset, only the encoder's."""
        is_arrays = isinstance(self.source, ArraySource)
        return self.source.all_rows()[0] if is_arrays else self.source.encoder_inputs

    def spread_labels(self, classes: np.ndarray) -> np.ndarray:
        """Gives each unlabelled row its group's label. Returns the rows that have one.

        A group whose labels disagree has none to give.
        """
        labelled, rows = self.labelled, np.flatnonzero(self.labelled)
        donors = np.full(classes.max() + 1, -1)
        donors[classes[rows[::-1]]] = rows[::-1]
        if not (donors[classes[~labelled]] >= 0).any():
            return labelled
        others = rows[donors[classes[rows]] != rows]
        firsts = donors[classes[others]]
        for y in tree.flatten(self.source.labels()[:1]) if len(others) else []:
            for some in row_slices((len(others), *y.shape[1:])):
                differs = y[others[some]] != y[firsts[some]]
                differs = differs.reshape(len(differs), -1).any(axis=1)
                donors[classes[others[some][differs]]] = -1
        given = ~labelled & (donors[classes] >= 0)
        self.source.copy_labels(np.where(given, donors[classes], np.arange(len(given))))
        return labelled | given

    def _open_arrays(self, data: Any, model: ModelInputs, share: float) -> ArraySource:
        x, y, weights = _checked_arrays(data, self.relations)
        self._set_labelled(arrays.has_label(y, model.has_classes, self.labelled))
        y = None if y is None else _numeric_labels(y, self.labelled)
        if share:
            kept, others = _split_rows(self.labelled, share)
            self.held_out = tuple(arrays.select(p, others) for p in (x, y, weights))
            x, y, weights = (arrays.select(part, kept) for part in (x, y, weights))
            self.labelled = self.labelled[kept]
            self.batch_by = arrays.select(self.batch_by, kept)
            self.relations = self.relations.subset(kept)
        if self.class_weight and y is not None:
            weights = arrays.class_weights(self.class_weight, y, weights)
        self.class_weight = None
        return ArraySource((x, y, weights), model)

    def _set_labelled(self, labelled: np.ndarray) -> None:
        if not labelled.any():
            raise ValueError(
                "No row has a label: `labelled` is False for every row, or `y` is "
                "None, NaN or -1 there. Mark the rows with a label."
            )
        self.labelled = labelled


def is_dataset(x: Any) -> bool:
    return isinstance(x, (*_STREAMS, tf.distribute.DistributedDataset))


def open_source(x: Any, relations: Relations, model: ModelInputs) -> Source:
    """Opens the rows of `x`, for a use that needs no labels."""
    check_relations(relations)
    data, count = (x, None, None), relations.num_rows
    if is_dataset(x):
        return DatasetSource(_open_stream(data, count, model), count, model)
    return ArraySource(_checked_arrays(data, relations), model)


def _checked_arrays(data: Any, relations: Relations) -> tuple[Any, ...]:
    x, y, sample_weight = map(arrays.as_arrays, data)
    check_relations(relations, arrays.count_rows(x=x, y=y, sample_weight=sample_weight))
    return x, y, sample_weight


def _open_stream(data: Any, num_rows: int | None, model: ModelInputs) -> Stream:
    x, y, sample_weight = data
    if isinstance(x, tf.distribute.DistributedDataset):
        raise TypeError(
            "Partners are drawn for whole batches, which the model then shares out "
            "itself. Pass the dataset as it was before you distributed it."
        )
    if y is not None or sample_weight is not None:
        raise ValueError(
            "When `x` is a dataset, it must yield `y` and `sample_weight` itself."
        )
    kind = next(kind for kind in _STREAMS if isinstance(x, kind))
    return _STREAMS[kind](x, num_rows, model)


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
