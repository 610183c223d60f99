"""Labels the unlabelled rows from the model's own reconciled answers."""

import contextlib
import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops, tree

from keras_constraints import keras_internals
from keras_constraints.backend.tensorflow.replicas import inner_optimizer
from keras_constraints.data.arrays import class_numbers
from keras_constraints.data.training_data import TrainingData
from keras_constraints.lazy import LazyArray, SparseArray, in_slices
from keras_constraints.models.answering import Answering
from keras_constraints.models.outputs import BINARY, CATEGORICAL, Output
from keras_constraints.models.phase import Phase
from keras_constraints.solvers import teaching
from keras_constraints.solvers.answers import BATCH_VALUES, SINGLE_LABEL

# Where labels are sparse, a row can be taught this many, or as many as any row has.
MAX_TAUGHT_LABELS = 32
# Between these ratios of confidence, unlabelled to labelled, trust rises from 0 to 1.
FAMILIAR = 0.3, 0.45
# In place of a trust: the unlabelled rows are not to be learned from yet.
WAITING = -1.0
MAX_SHOWN_CLASSES, _BATCH_SIZE = 200, 512


class TaughtLabels(keras.Layer):
    """Each row's label and weight. As variables, they are part of a checkpoint.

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
        """These rows as the variable holds them, and a mask of those that fit in it."""
        if not self._is_sparse:
            return labels, True
        room = self.labels.shape[1]
        columns = np.argsort(~labels, axis=1, kind="stable")[:, :room]
        counts = labels.sum(axis=1)
        return np.where(np.arange(room) < counts[:, None], columns, -1), counts <= room

    def fill_in(
        self, rows: Any, labelled: Any, y: Any, sample_weight: Any
    ) -> tuple[Any, Any, Any]:
        """A batch's labels, its sample weights, and the weight of each of its rows."""

        def where_labelled(given: Any, taught: Any) -> Any:
            mask = ops.reshape(labelled, (-1, *[1] * (len(given.shape) - 1)))
            return ops.where(mask, given, ops.cast(taught, given.dtype))

        taught = ops.take(self.labels, rows, axis=0)
        if self._is_sparse:
            taught = ops.any(
                taught[:, :, None] == ops.arange(y.shape[1], dtype="float32"), axis=1
            )
        y = where_labelled(y, taught)
        if sample_weight is not None:
            sample_weight = where_labelled(sample_weight, 1)
        return y, sample_weight, ops.take(self.row_weights, rows)


class Teacher(keras.callbacks.Callback):
    """Renews `taught` before each epoch, so each epoch is one round of teaching.

    It logs the shares of the unlabelled rows that are trained on, and that changed.

    Attributes:
        num_classes: 0 unless each row has one class.
        trust: For each row, how far the model's own answers may teach one another.
    """

    _state_attributes: tuple[str, ...] = "_logs", "_shares", "_trust"

    def __init__(self, answering: Answering, data: TrainingData, phase: Phase) -> None:
        super().__init__()
        x, y = data.source.all_rows()
        self.taught, self._labelled = TaughtLabels(y), data.labelled
        self._y = y if y.ndim == 2 else y.reshape(len(y), -1)
        answer = answering.answerer(x, _BATCH_SIZE)
        assert answer is not None
        self._answer = answer
        callbacks = phase.callbacks if phase.workers.is_chief else []
        self._boards = [
            c for c in callbacks if isinstance(c, keras.callbacks.TensorBoard)
        ]
        sample, self._kind = answer(np.arange(1))
        self.num_classes = max(sample.shape[1], 2) * (self._kind == SINGLE_LABEL)
        size = BATCH_VALUES // sample.size + 1
        self._batches = [
            (rows, among)
            for rows, among in data.relations.in_batches(size)
            if not data.labelled[rows].all()
        ]
        # Loggers fix their columns in the first epoch.
        names = ["kept", "changed", *["largest_class"] * bool(self.num_classes)]
        self._logs = {
            f"taught_{name}": 0.0 for name in names if not data.labelled.all()
        }
        self._shares: list[float] = []
        self._trust: float | None = None
        self.trust = LazyArray(data.labelled.shape, "float32", self._trust_of)

    def label_shares(self) -> np.ndarray:
        """Each class's share of the given labels, raised a little so that none is 0."""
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
            if self._trust is None:
                earlier[rows] = taught.stored_form(teaching.decide(answers, kind, y))[0]
        used, others = self._labelled.copy(), ~self._labelled & fits
        used[others] = teaching.surest(labels[others], confidence[others], self._kind)
        taught.labels.assign(labels.reshape(shape))
        taught.row_weights.assign(used / used.mean())
        if others.any():
            self._describe(labels[others], earlier[others], used[others])
        if self._trust is None:
            self._trust = self._first_trust()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs.update(self._logs)
        for board in self._boards if self._shares else []:
            writer = tf.summary.create_file_writer(f"{board.log_dir}/taught")
            with contextlib.closing(writer), writer.as_default(epoch):
                for number, share in enumerate(self._shares[:MAX_SHOWN_CLASSES]):
                    tf.summary.scalar(f"taught_shares/class_{number}", share)

    def _trust_of(self, rows: np.ndarray) -> np.ndarray:
        return np.full(len(rows), self._trust or 0)

    def _first_trust(self) -> float:
        """1 if the model is about as sure of unlabelled rows as of labelled ones.

        In a language without labels it is not, and its answers there would mislead.
        """
        if self._labelled.all() or not self.num_classes:
            return 1.0
        random, sureness = np.random.default_rng(0), []
        for mask in ~self._labelled, self._labelled:
            rows = random.permutation(np.flatnonzero(mask))[:_BATCH_SIZE]
            sure = teaching.confidence(*self._answer(rows)).mean()
            sureness.append(sure - 1 / self.num_classes)
        return float(np.interp(sureness[0] / max(sureness[1], 1e-9), FAMILIAR, [0, 1]))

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
            while it has no trust. A model that has settled knows what it does not know.

    Attributes:
        classes: Each row's, or -1 if it is not taught. It changes in place.
    """

    _state_attributes = *Teacher._state_attributes, "_epoch", "_lesson"

    def __init__(
        self,
        answering: Answering,
        data: TrainingData,
        phase: Phase,
        delays: tuple[float, float],
    ) -> None:
        super().__init__(answering, data, phase)
        self._delays, self._epoch = delays, -1
        self.classes = np.full(len(data.labelled), -1, "int32")

    @property
    def _lesson(self) -> list[np.ndarray]:
        return [self.taught.labels.numpy(), self.classes]

    @_lesson.setter
    def _lesson(self, saved: list[np.ndarray]) -> None:
        self.taught.labels.assign(saved[0])
        self.classes[:] = saved[1]

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        step = keras_internals.step_counter(inner_optimizer(self.model.optimizer))
        # A resumed epoch goes on with the labels that it began with.
        is_resumed, self._epoch = epoch == self._epoch, epoch
        if is_resumed or step.numpy() < self._delays[0]:
            return
        if self._trust in (None, WAITING):
            is_early = step.numpy() < self._delays[1]
            if is_early and not self._first_trust():
                self._trust = WAITING
                return
            self._trust = None
        super().on_epoch_begin(epoch)
        labels = self.taught.labels.numpy().reshape(len(self.classes), -1)
        used = self.taught.row_weights.numpy() > 0
        self.classes[:] = np.where(used, class_numbers(labels), -1)


def has_one_class(described: list[Output], outputs: Any, y: Any) -> bool:
    """Whether each row of this batch has one class, which can be taught."""
    if y is None or not can_teach(described, outputs, y):
        return False
    columns = math.prod(tree.flatten(outputs)[0].shape[1:])
    kind = described[0].kind
    return kind == CATEGORICAL or (kind == BINARY and columns == 1)


def will_teach(
    wanted: bool | None, has_side: bool, described: list[Output], outputs: Any, y: Any
) -> bool:
    """Settles `distill`'s `teach`, given a batch's outputs and its labels or None."""
    if y is not None and can_teach(described, outputs, y):
        return wanted or not has_side
    if wanted:
        raise ValueError(
            "`teach=True` needs `y`, and one output of shape (rows, columns) with "
            "labels of that shape or class numbers. Pass `teach=False`."
        )
    return False


def can_teach(described: list[Output], outputs: Any, y: Any) -> bool:
    """Whether an answer of this batch of outputs can be written as a label like `y`."""
    output = tree.flatten(outputs)[0]
    if len(described) > 1 or tree.is_nested(y) or len(output.shape) > 2:
        return False
    columns, label_columns = (math.prod(t.shape[1:]) for t in (output, y))
    return label_columns == columns or (
        label_columns == 1 and described[0].kind == CATEGORICAL
    )
