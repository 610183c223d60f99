"""The interface of whatever trains a model, and its implementation by gradients."""

import abc
import contextlib
import functools
import sys
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_constraints.auditing.callbacks import AuditLogger, EmbeddingProjector
from keras_constraints.backend.tensorflow.workers import Workers
from keras_constraints.callbacks.checkpoint import Checkpoint
from keras_constraints.callbacks.keep_best import KeepBest
from keras_constraints.data import arrays, batches
from keras_constraints.experiments import folders, scoring
from keras_constraints.experiments.checking import margin_of_luck
from keras_constraints.experiments.methods import Method
from keras_constraints.experiments.outputs_file import ScratchArray
from keras_constraints.experiments.task import Split, Task
from keras_constraints.lazy import in_slices
from keras_constraints.models.constrained_model import ConstrainedModel
from keras_constraints.models.outputs import BINARY, CATEGORICAL
from keras_constraints.progress import progress, time_left
from keras_constraints.relations.relations import Relations
from keras_constraints.solvers.answers import BATCH_VALUES, REGRESSION
from keras_constraints.solvers.screening import Screening

PROJECTOR_ROWS = 2000


@dataclass(frozen=True)
class Attempt:
    """What one model of a run is trained with, and where.

    Attributes:
        relations: Those to train with, in place of the task's.
        on_exit: Is closed when the run ends, even by an error.
        name: Of a further attempt, whose logs and checkpoint get their own folders.
    """

    task: Task
    method: Method
    relations: Relations
    weight: float | None
    seed: int
    folder: Path
    workers: Workers
    on_exit: contextlib.ExitStack
    verbose: bool = False
    name: str = ""

    def subfolder(self, name: str) -> Path:
        return self.folder / name / (self.name and folders.ATTEMPT + self.name)


class Learner(abc.ABC):
    """Trains one model: phase 1 in `fit`, and if it `teaches`, phase 2 in `teach`.

    Attributes:
        model: The latest weights as a Keras model, to audit and to export.
        steps: The gradient steps of both phases.
        kept: The phase whose weights `model` has.
        thresholds: A logit for each label, which is taken off the head's bias.
        tunes_itself: Whether it sets `thresholds`, weighs the relations and says how
            in `screening`, and has a `held_out_accuracy` for the check to go by.
    """

    steps, kept, tunes_itself = 0, "phase 1", False
    thresholds: np.ndarray | None = None
    screening: Screening | None = None
    held_out_accuracy: float | None = None

    def __init__(self, attempt: Attempt) -> None:
        keras.backend.clear_session(free_memory=False)
        keras.utils.set_random_seed(attempt.seed)
        task, method = attempt.task, attempt.method
        self.attempt, self.task, self._started = attempt, task, time.monotonic()
        with attempt.workers.strategy.scope():
            self.model = (task.make_model or ConstrainedModel)(
                *self.build(),
                task.constraints_for(method, attempt.weight),
                agreement_weight=task.agreement_weight if method.agree else 0.0,
            )
        self.projector = EmbeddingProjector(
            attempt.subfolder(folders.LOGS),
            arrays.as_arrays(task.validation.x),
            relations=task.validation.relations,
            labels=scoring.shown_labels(task, task.validation),
            max_rows=PROJECTOR_ROWS,
        )

    def build(self) -> tuple[Any, Any]:
        """Returns a new encoder and head."""
        return self.task.build()

    @abc.abstractmethod
    def fit(self) -> keras.callbacks.History | None:
        """Runs phase 1. Returns its history, if it has epochs."""

    @abc.abstractmethod
    def teaches(self) -> bool:
        """Returns whether phase 2 has anything to do."""

    @abc.abstractmethod
    def teach(self) -> keras.callbacks.History | None:
        """Runs phase 2, and sets `kept`. Returns its history, if it has epochs."""

    def predict(self, split: Split) -> ScratchArray:
        """Returns the outputs on all rows of a split, in a temporary file."""
        x, size = arrays.as_arrays(split.x), self.task.prediction_batch_size
        sample, run = self._sample(split), self.model.batch_runner.predict
        if arrays.is_lazy(x):
            # Keras's `predict` reads ahead, but has the model traced once more.
            run = functools.partial(self.model.predict, verbose=0)
        shape = len(split.y), *sample.shape[1:]
        outputs = ScratchArray(shape, sample.dtype, self.attempt.folder, self.decision)
        order = batches.sharing_order(x)
        order = np.arange(len(outputs)) if order is None else order
        num_batches = BATCH_VALUES // (sample.size * size) + 1
        parts = [*arrays.in_batches(order, num_batches * size)]
        for rows in progress("Scoring", parts, unit="part"):
            outputs[rows] = run(arrays.select(x, rows), size)
        return outputs

    def margin(self, accuracy: float) -> float:
        """Returns by how much relations must beat this `accuracy` to be kept."""
        stated, rows = self.task.train.relations, self.task.validation.scored
        return margin_of_luck(stated, len(rows), accuracy)

    def export(self, folder: Path) -> None:
        if self.task.export:
            self.task.export(self.model, folder)
        else:
            self.model.export(folder / folders.SAVED_MODEL, verbose=False)

    @functools.cached_property
    def decision(self) -> str:
        """Which of `scoring.DECISIONS` the compiled loss, or else the labels, imply."""
        split = self.task.validation
        sample, y = self._sample(split), next(in_slices(split.y, split.scored))
        output, is_wide = self.model.describe_outputs(sample)[0], sample.size > 1
        if output.kind != REGRESSION and split.labelled is None and y.min() < 0:
            raise ValueError(
                f"`validation.y` holds {y.min()}, which is no class. Give the Split a "
                "`labelled` mask that is False for such rows."
            )
        if sample.size > y[0].size or (is_wide and output.kind == CATEGORICAL):
            return "argmax"
        if output.kind == BINARY:
            return "logit" if output.from_logits else "probability"
        if np.isin(y, (0, 1)).all():
            return "argmax" if is_wide and (y.sum(-1) == 1).all() else "probability"
        if np.isin(y, (-1, 1)).all():
            return "logit"
        if (y % 1).any() and not (self.task.decide or self.task.correct):
            raise ValueError(
                f"The labels hold fractions such as {y[y % 1 > 0][0]:g}, so it is "
                "unclear which outputs are right. Give the Task a `correct` function, "
                "such as lambda outputs, y: abs(outputs.ravel() - y.ravel()) < 0.5."
            )
        return "round"

    def show_progress(self, text: str) -> None:
        if self.attempt.verbose:
            check = self.attempt.name and f"check, {self.attempt.name}: "
            seconds = time.monotonic() - self._started
            print(f"{check}{text} ({seconds:.0f} s)", file=sys.stderr, flush=True)

    def _sample(self, split: Split) -> np.ndarray:
        """Returns the outputs on one row."""
        x = arrays.select(arrays.as_arrays(split.x), np.arange(1))
        return self.model.batch_runner.predict(x, 1)


class GradientLearner(Learner):
    """Trains with `ConstrainedModel.fit` and `distill`, with logs and a checkpoint."""

    def __init__(self, attempt: Attempt) -> None:
        super().__init__(attempt)
        task, logs = self.task, attempt.subfolder(folders.LOGS)
        self.steps = task.epochs * task.epoch_steps
        split, x = task.validation, arrays.as_arrays(task.validation.x)
        self._arguments: dict[str, Any] = {
            "relations": attempt.relations,
            "validation_data": arrays.select((x, split.y), split.scored),
            "batch_size": task.batch_size,
            "validation_batch_size": task.prediction_batch_size,
            "steps_per_epoch": task.epoch_steps,
            "batch_by": task.batch_by,
            "seed": attempt.seed,
            "verbose": 0,
        }
        self._loggers = [
            keras.callbacks.TensorBoard(logs, write_graph=False),
            AuditLogger(logs, x, split.relations),
        ]
        self.callbacks = [
            *self._loggers,
            self.projector,
            keras.callbacks.LambdaCallback(
                on_epoch_begin=self._begin_epoch,
                on_train_batch_begin=lambda n, logs: self._bar.update(n - self._bar.n),
                on_epoch_end=self._show_epoch,
            ),
            Checkpoint(attempt.subfolder(folders.CHECKPOINT)),
        ]

    def fit(self) -> keras.callbacks.History:
        task, method = self.task, self.attempt.method
        # With nothing for phase 2 to do, phase 1 gets the whole budget.
        epochs = task.epochs - (task.distill_epochs if self.teaches() else 0)
        with self.attempt.workers.strategy.scope():
            task.compile(self.model, epochs * task.epoch_steps)
            if self.model.optimizer.built:
                self.model.optimizer = _unused(self.model.optimizer)
        best = KeepBest(self.model, "val_accuracy", "max", before=-np.inf)
        with contextlib.closing(self):
            history = self.model.fit(
                task.train.x,
                task.train.y,
                labelled=task.train.labelled,
                augment=method.augment,
                sampling=task.sampling if method.phase_2 == "full" else "paper",
                epochs=epochs,
                callbacks=[best, *self.callbacks],
                **self._arguments,
            )
        best.restore()
        return history

    def teaches(self) -> bool:
        kind, relations = self.attempt.method.phase_2, self.attempt.relations
        read = {layer.relation for layer in self.model.constraints}
        if kind and read.intersection(relations.all_certain().kinds()):
            return True
        # Rules on answers alone need no constraint, only rows to teach.
        has_rules = bool(relations.all_certain().rule_kinds())
        teaches = self.task.distill_arguments.get("teach", has_rules)
        return kind == "full" and bool(teaches) and self.task.train.has_unlabelled

    def teach(self) -> keras.callbacks.History:
        train, kind = self.task.train, self.attempt.method.phase_2
        if kind == "full":
            own = {"y": train.y, "labelled": train.labelled}
            own.update(self.task.distill_arguments)
            with self.attempt.workers.strategy.scope():
                own["optimizer"] = _unused(own.get("optimizer"))
        else:
            own = {"embedding_weight": 1.0, "output_weight": 0.0, "keep_best": False}
            own["from_scratch"] = kind == "scratch"
        with warnings.catch_warnings(), contextlib.closing(self):
            # The metrics and the report say what was kept, and what is violated.
            warnings.filterwarnings("ignore", "Phase 2 |After projection")
            history = self.model.distill(
                train.x,
                epochs=self.task.distill_epochs,
                monitor="val_accuracy",
                mode="max",
                callbacks=self.callbacks,
                **self._arguments | own,
            )
        self.kept = history.kept
        return history

    def close(self) -> None:
        """Closes the logs. After an error Keras does not, and Windows locks them."""
        for logger in self._loggers:
            logger.on_train_end()

    def _begin_epoch(self, epoch: int, logs: Any) -> None:
        self._bar = progress("This epoch", total=self.task.epoch_steps, unit="step")
        self._epoch_started = time.monotonic()

    def _show_epoch(self, epoch: int, logs: dict[str, float]) -> None:
        self._bar.close()
        left = time_left(self._epoch_started, 1, self.task.epochs - epoch - 1)
        self.show_progress(
            f"epoch {epoch + 1}/{self.task.epochs}: loss {logs['loss']:.4g}, "
            f"validation accuracy {logs['val_accuracy']:.1%}, {left}"
        )


def _unused(optimizer: Any) -> Any:
    """Copies an optimizer that is in use: a task may hold one for all of its models."""
    if isinstance(optimizer, keras.Optimizer) and optimizer.built:
        return type(optimizer).from_config(optimizer.get_config())
    return optimizer
