"""Labels the unlabelled rows from the model's own reconciled answers."""

import contextlib
import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops, tree
from keras.callbacks import TensorBoard

from keras_constraints import keras_internals
from keras_constraints.data import batches
from keras_constraints.data.arrays import class_numbers
from keras_constraints.lazy import LazyArray, SparseArray, in_slices
from keras_constraints.models.outputs import CATEGORICAL, Output, with_label_rules
from keras_constraints.models.phase import Phase
from keras_constraints.solvers import teaching
from keras_constraints.solvers.answers import BATCH_VALUES, SINGLE_LABEL

# Where labels are sparse, a row can be taught this many, or as many as any row has.
MAX_TAUGHT_LABELS = 32
# Between these ratios of confidence, unlabelled to labelled, the weight of the model's
# own answers rises from 0 to 1.
FAMILIAR = 0.3, 0.45
MAX_SHOWN_CLASSES, _BATCH_SIZE = 200, 512


class TaughtLabels(keras.Layer):
    """Holds each row's label and weight as variables, which a checkpoint saves.

    If `y` is sparse, a row lists the columns of its labels, padded with -1.
    """

    def __init__(self, y: Any) -> None:
        super().__init__(name="taught_labels", dtype="float32", trainable=False)
        shape, self._is_sparse = y.shape, isinstance(y, SparseArray)
        if self._is_sparse:
            longest = int(np.diff(y.matrix.indptr).max())
            shape = len(y), min(max(longest, MAX_TAUGHT_LABELS), shape[1])
        self.labels = self.add_weight(shape, "zeros", trainable=False)
        self.row_weights = self.add_weight(shape[:1], "zeros", trainable=False)
        self.built = True

    def stored_form(self, labels: np.ndarray) -> tuple[np.ndarray, Any]:
        """Returns rows as the variable holds them, and a mask of those that fit."""
        if not self._is_sparse:
            return labels, True
        room = self.labels.shape[1]
        columns = np.argsort(~labels, axis=1, kind="stable")[:, :room]
        counts = labels.sum(axis=1)
        return np.where(np.arange(room) < counts[:, None], columns, -1), counts <= room

    def fill_in(
        self, rows: Any, labelled: Any, y: Any, sample_weight: Any
    ) -> tuple[Any, Any, Any]:
        """Returns a batch's labels, its sample weights, and each row's weight."""

        def where_labelled(given: Any, taught: Any) -> Any:
            mask = ops.reshape(labelled, (-1, *[1] * (len(given.shape) - 1)))
            return ops.where(mask, given, ops.cast(taught, given.dtype))

        taught = ops.take(self.labels, rows, axis=0)
        if self._is_sparse:
            columns = ops.arange(y.shape[1], dtype="float32")
            taught = ops.any(taught[:, :, None] == columns, axis=1)
        y = where_labelled(y, taught)
        if sample_weight is not None:
            sample_weight = where_labelled(sample_weight, 1)
        return y, sample_weight, ops.take(self.row_weights, rows)


class Teacher(keras.callbacks.Callback):
    """Renews `taught` before each epoch, so each epoch is one round of teaching.

    It adds itself to the phase's callbacks, and what it knows to the batches. It logs
    the shares of the unlabelled rows that are trained on, and that changed.

    Attributes:
        num_classes: 0 unless each row has one class.
    """

    state_attributes: tuple[str, ...] = "_logs", "_shares", "_weight"

    def __init__(self, phase: Phase, labelled: np.ndarray) -> None:
        super().__init__()
        x, y = phase.data.source.all_rows()
        self.taught, self._labelled = TaughtLabels(y), labelled
        self._y = y if y.ndim == 2 else y.reshape(len(y), -1)
        self._answer = phase.model.batch_runner.answerer(x, _BATCH_SIZE)
        callbacks = phase.callbacks if phase.workers.is_chief else []
        self._boards = [c for c in callbacks if isinstance(c, TensorBoard)]
        sample, self._kind = self._answer(np.arange(1))
        self.num_classes = max(sample.shape[1], 2) * (self._kind == SINGLE_LABEL)
        relations = with_label_rules(phase.data.relations, phase.model.head)
        linked = relations.in_batches(BATCH_VALUES // sample.size + 1)
        self._batches = [one for one in linked if not labelled[one[0]].all()]
        # Loggers fix their columns in the first epoch.
        names = ["kept", "changed", *["largest_class"] * bool(self.num_classes)]
        self._logs = {f"taught_{name}": 0.0 for name in names if not labelled.all()}
        self._shares: list[float] = []
        # How far the model's own answers may teach one another.
        self._weight: float | None = None
        # It adds to an epoch's logs, so it comes before all that read them.
        phase.callbacks.insert(0, self)
        phase.extras[batches.PSEUDO_LABEL_WEIGHT] = LazyArray(
            labelled.shape, "float32", lambda r: np.full(len(r), self._weight or 0)
        )
        if self.num_classes and not phase.model.input_layout.side:
            phase.add_constant(batches.SHARES, self._label_shares())

    def _label_shares(self) -> np.ndarray:
        """Returns each class's share of the labels, raised a little so none is 0."""
        parts = in_slices(self._y, np.flatnonzero(self._labelled))
        classes, count = np.concatenate([*map(class_numbers, parts)]), self.num_classes
        counts = np.bincount(classes.clip(0), minlength=count)[:count]
        return counts / len(classes) + 0.01 / count

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        taught, shape = self.taught, self.taught.labels.shape
        earlier = taught.labels.numpy().reshape(shape[0], -1).copy()
        labels = np.zeros_like(earlier)
        confidence, fits = np.ones(len(labels)), np.ones(len(labels), bool)
        for rows, among in self._batches:
            answers, kind = self._answer(rows)
            y = self._y[rows]
            found, confidence[rows] = teaching.reconciled_labels(
                answers, kind, among, y, self._labelled[rows]
            )
            labels[rows], fits[rows] = taught.stored_form(found)
            if self._weight is None:
                earlier[rows] = taught.stored_form(teaching.decide(answers, kind, y))[0]
        used, others = self._labelled.copy(), ~self._labelled & fits
        used[others] = teaching.surest(labels[others], confidence[others], self._kind)
        taught.labels.assign(labels.reshape(shape))
        taught.row_weights.assign(used / used.mean())
        if others.any():
            self._describe(labels[others], earlier[others], used[others])
        if self._weight is None:
            self._weight = self._first_weight()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs.update(self._logs)
        for board in self._boards if self._shares else []:
            writer = tf.summary.create_file_writer(f"{board.log_dir}/taught")
            with contextlib.closing(writer), writer.as_default(epoch):
                for number, share in enumerate(self._shares[:MAX_SHOWN_CLASSES]):
                    tf.summary.scalar(f"taught_shares/class_{number}", share)

    def _first_weight(self) -> float:
        """Returns 1 if the model is about as confident without labels as with them.

        In a language without labels it is not, and its answers there would mislead.
        """
        if self._labelled.all() or not self.num_classes:
            return 1.0
        random, margins = np.random.default_rng(0), []
        for mask in ~self._labelled, self._labelled:
            rows = random.permutation(np.flatnonzero(mask))[:_BATCH_SIZE]
            mean = teaching.confidence(*self._answer(rows)).mean()
            margins.append(mean - 1 / self.num_classes)
        return float(np.interp(margins[0] / max(margins[1], 1e-9), FAMILIAR, [0, 1]))

    def _describe(self, labels: np.ndarray, earlier: np.ndarray, used: Any) -> None:
        values = [used.mean(), 1 - np.isclose(labels, earlier).all(axis=1).mean()]
        if self.num_classes:
            counts = np.bincount(class_numbers(labels), minlength=self.num_classes)
            self._shares = (counts / len(labels)).tolist()
            values.append(max(self._shares))
        self._logs = dict(zip(self._logs, map(float, values), strict=True))


class EarlyTeacher(Teacher):
    """Teaches in phase 1, by way of the batches.

    Args:
        delays: The step from which it teaches, and the later one that it waits for
            while its answers have no weight: a settled model is better calibrated.
    """

    state_attributes = *Teacher.state_attributes, "_epoch", "_pseudo_labels"

    def __init__(
        self, phase: Phase, labelled: np.ndarray, delays: tuple[float, float]
    ) -> None:
        super().__init__(phase, labelled)
        self._delays, self._epoch = delays, -1
        self._classes = np.full(len(labelled), -1, "int32")
        # Each row's class, or -1 if it is not taught. It changes in place.
        phase.extras[batches.PSEUDO_LABELS] = self._classes

    @property
    def _pseudo_labels(self) -> list[np.ndarray]:
        return [self.taught.labels.numpy(), self._classes]

    @_pseudo_labels.setter
    def _pseudo_labels(self, saved: list[np.ndarray]) -> None:
        self.taught.labels.assign(saved[0])
        self._classes[:] = saved[1]

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        step = keras_internals.step_counter(self.model.optimizer)
        # A resumed epoch goes on with the labels that it began with.
        is_resumed, self._epoch = epoch == self._epoch, epoch
        if is_resumed or step.numpy() < self._delays[0]:
            return
        if self._weight in (None, batches.WAITING):
            is_early = step.numpy() < self._delays[1]
            if is_early and not self._first_weight():
                self._weight = batches.WAITING
                return
            self._weight = None
        super().on_epoch_begin(epoch)
        labels = self.taught.labels.numpy().reshape(len(self._classes), -1)
        used = self.taught.row_weights.numpy() > 0
        self._classes[:] = np.where(used, class_numbers(labels), -1)


def can_teach(described: list[Output], outputs: Any, y: Any) -> bool:
    """Tells whether an answer in these outputs can be written as a label like `y`."""
    output = tree.flatten(outputs)[0]
    if y is None or tree.is_nested(y) or len(described) > 1 or len(output.shape) > 2:
        return False
    columns, label_columns = (math.prod(t.shape[1:]) for t in (output, y))
    is_class_number = label_columns == 1 and described[0].kind == CATEGORICAL
    return label_columns == columns or is_class_number
