"""How a table's model is trained: by gradient steps, or solved on fixed vectors."""

import dataclasses
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import layers
from scipy import special

from keras_constraints.classification.classifier import (
    KernelClassifier,
    choose_thresholds,
    crossentropy,
)
from keras_constraints.classification.encoders import standardized
from keras_constraints.classification.reduction import evenly
from keras_constraints.classification.solver import Rows, Solver, num_centres
from keras_constraints.experiments import inspection
from keras_constraints.experiments.task import Split, Task
from keras_constraints.experiments.trial import Trial
from keras_constraints.solvers.answers import BATCH_VALUES


class TableTrial(Trial):
    """A trial that, with several labels a row, chooses thresholds after each phase.

    They move the head's bias, so that one half stays the threshold everywhere else.
    """

    _logits: np.ndarray | None = None

    def metrics(self) -> dict[str, Any]:
        if self._logits is None:
            return super().metrics()
        names, values = self.task.settings["labels"], special.expit(self._logits)
        thresholds = dict(zip(names, values.round(4).tolist(), strict=True))
        return {**super().metrics(), "thresholds": thresholds}

    def _measure(self) -> dict[str, Any]:
        task, split = self.task, self.task.validation
        if task.settings["multi_label"]:
            rows = evenly(split.scored, BATCH_VALUES // split.y.shape[1] + 1)
            outputs = inspection.predict(self.model, task, split, self.folder)[rows]
            at_least_one = task.settings["none_label"] is None
            self._logits = choose_thresholds(outputs, split.y[rows] == 1, at_least_one)
            self._shift(-1)
        return super()._measure()

    def _distill(self) -> keras.callbacks.History:
        self._shift(+1)
        history = self._phase_two()
        if history.kept == "phase 1":
            self._shift(-1)
        return history

    def _phase_two(self) -> keras.callbacks.History:
        return super()._distill()

    def _shift(self, sign: int) -> None:
        if self._logits is not None:
            bias = self.model.head.weights[-1]
            bias.assign_add(sign * self._logits)


class SolvedTrial(TableTrial):
    """Takes its weights from the solver. Each phase counts as one epoch."""

    def __init__(self, task: Task, *arguments: Any, **solver_options: Any) -> None:
        self._train, self._options = _rows(task, task.train), solver_options
        self._validation = _rows(task, task.validation)[task.validation.scored]
        self._multi_label = task.settings["multi_label"]
        task = dataclasses.replace(task, build=self._build, epochs=2, distill_epochs=1)
        super().__init__(task, *arguments)

    def metrics(self) -> dict[str, Any]:
        return {**super().metrics(), "steps": 0}

    def scores(self) -> dict[str, Any]:
        return {**super().scores(), "steps": 0}

    def _build(self) -> tuple[keras.Model, keras.Model]:
        vectors = self._train.vectors
        num_rows, width = vectors.shape
        vector = keras.Input((width,), name="vector")
        embedding = keras.Input((width,), name="embedding")
        with_square = layers.concatenate([embedding, layers.dot([embedding] * 2, 1)])
        nearness = layers.Dense(num_centres(num_rows), "exponential", **_UNSET)
        nearness.trainable = False
        features = layers.concatenate([embedding, nearness(with_square)])
        activation = "sigmoid" if self._multi_label else "softmax"
        scores = layers.Dense(self._train.targets.shape[1], activation, **_UNSET)
        standard = standardized(vector, vectors, self._options["units"])
        encoder = keras.Model(vector, standard, name="encoder")
        return encoder, keras.Model(embedding, scores(features), name="head")

    def _distills(self) -> bool:
        return not self._train.labelled.all()

    def _fit(self, epochs: int) -> keras.callbacks.History:
        self.model(self._train.vectors[:1])  # Only a model that has run is saved whole.
        compile_for_saving(self.task.compile, self.model)
        relations = self.relations if self.method.constrain else None
        self._solver = Solver(
            self._train,
            self._validation[self._validation.labelled],
            relations,
            multi_label=self._multi_label,
            seed=self.common["seed"],
            stated=self.task.train.relations,
            **self._options,
        )
        return self._record(epoch=0)

    def _phase_two(self) -> keras.callbacks.History:
        self._solver.teach()
        history = self._record(epoch=1)
        history.kept = "phase 2"
        return history

    def _record(self, epoch: int) -> keras.callbacks.History:
        """Takes the solver's weights, and tells the callbacks as Keras's loop would."""
        classifier, history = self._solver.classifier, keras.callbacks.History()
        self._set_weights(classifier)
        train = self._train[evenly(np.flatnonzero(self._train.labelled), 1000)]
        logs = _logs(classifier, train, "")
        logs |= _logs(classifier, self._validation, "val_")
        # Without the checkpoint, as solving again is as quick as resuming.
        callbacks = keras.callbacks.CallbackList([*self.callbacks[:-1], history])
        callbacks.set_model(self.model)
        callbacks.on_train_begin()
        callbacks.on_epoch_end(epoch, logs)
        callbacks.on_train_end()
        return history

    def _set_weights(self, classifier: KernelClassifier) -> None:
        """Sets the head, whose first layer reads an embedding and its square."""
        centres = classifier.centres
        kernel = np.vstack([centres.T, np.full(len(centres), -0.5, "float32")])
        bias, weights = -np.square(centres).sum(axis=1) / 2, classifier.weights
        self.model.head.set_weights([kernel, bias, weights[:-1], weights[-1]])


_UNSET = {"kernel_initializer": "zeros"}


def compile_for_saving(compile_model: Callable[[Any, int], None], model: Any) -> None:
    """Compiles and builds the optimizer, or Keras would warn on loading."""
    compile_model(model, 1)
    model.optimizer.build(model.trainable_variables)


def _logs(classifier: KernelClassifier, rows: Rows, prefix: str) -> dict[str, float]:
    scores, multi_label = classifier.scores(rows.vectors), classifier.multi_label
    said = scores > 0 if multi_label else scores == scores.max(1, keepdims=True)
    loss = crossentropy(scores, rows.targets, multi_label)[0] / len(scores)
    right = (said == rows.targets).all(axis=1)
    return {f"{prefix}loss": loss, f"{prefix}accuracy": float(right.mean())}


def _rows(task: Task, split: Split) -> Rows:
    """A split for the solver, in which a label that training never saw is none."""
    y, labelled = split.y[:], np.isin(np.arange(len(split.y)), split.scored)
    if y.ndim == 1:
        y = y[:, None] == np.arange(len(task.settings["labels"]))
        labelled &= y.any(axis=1)
    return Rows(split.x[:], (y == 1).astype("float32"), labelled)
