"""Saves the progress of either phase, and resumes it after an interruption."""

import contextlib
import dataclasses
import os
import time
import warnings
from pathlib import Path
from typing import Any

import keras

from keras_constraints import keras_internals
from keras_constraints.backend.tensorflow.replicas import inner_optimizer
from keras_constraints.backend.tensorflow.workers import Workers
from keras_constraints.callbacks import callback_state
from keras_constraints.callbacks.checkpoint_file import (
    parse_checkpoint,
    write_checkpoint,
)
from keras_constraints.callbacks.finite_loss import non_finite_weight
from keras_constraints.callbacks.training_count import TrainingCount
from keras_constraints.layers.constraint import non_negative

TARGETS_FILE = "targets.h5"


class Checkpoint(keras.callbacks.Callback):
    """Saves the progress of `fit` and `distill`, and resumes from what it finds.

    Pass it to both, and after an interruption run the same script again. A finished
    phase is restored without training, and the other ends with the weights that it
    would have had anyway. To start afresh, delete the directory.

    Args:
        directory: Where the chief keeps a file for each phase, and the targets.
        every_seconds: Progress is saved after each epoch, and within an epoch, this
            often.
    """

    def __init__(
        self, directory: str | os.PathLike[str], every_seconds: float = 300
    ) -> None:
        super().__init__()
        self.directory = Path(directory)
        self.every_seconds = non_negative("every_seconds", every_seconds)

    def on_train_begin(self, logs: Any = None) -> None:
        raise TypeError(
            "`Checkpoint` is for a `ConstrainedModel`. Wrap another model in "
            "`UnconstrainedModel`, or use `keras.callbacks.BackupAndRestore`."
        )


def take_checkpoint(callbacks: list[Any]) -> tuple[Checkpoint | None, list[Any]]:
    """The checkpoint among these callbacks, and the others."""
    found = [c for c in callbacks if isinstance(c, Checkpoint)]
    if len(found) > 1:
        raise ValueError(f"`callbacks` holds {len(found)} checkpoints. Pass one.")
    return next(iter(found), None), [c for c in callbacks if c not in found]


class PhaseCheckpoint(keras.callbacks.Callback):
    """Writes and restores one phase's file. It must come after all other callbacks.

    Attributes:
        calls_done: How many calls of the train function the epoch had made.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        phase: int,
        workers: Workers,
        trained: TrainingCount,
    ) -> None:
        super().__init__()
        self._path = checkpoint.directory / f"phase-{phase}.npz"
        self._next_path = checkpoint.directory / f"phase-{phase + 1}.npz"
        self._muted = contextlib.ExitStack()
        self._interval, self._workers = checkpoint.every_seconds, workers
        self._trained = trained
        self.calls_done = 0
        self._saved: dict[str, Any] | None = None
        if workers.on_chief(self._path.exists):
            content = workers.bytes_from_chief(self._path.read_bytes)
            self._saved = parse_checkpoint(self._path, content)

    def agree_on(self, settings: dict[str, Any], seed: int) -> int:
        """Refuses a file with other settings. Returns the seed that it began with."""
        self._settings, self._seed = settings, seed
        if self._saved:
            # A file from an earlier release records fewer settings.
            earlier, self._seed = self._saved["settings"], self._saved["seed"]
            self._refuse([k for k, v in settings.items() if earlier.get(k, v) != v])
        return self._seed

    def attach(
        self, trainer: Any, callbacks: list[Any], first_epoch: int, epochs: int
    ) -> int:
        """Returns the epoch to go on from."""
        self._callbacks, self._epoch, self._epochs = callbacks, first_epoch, epochs
        self._first_rate = _rate(trainer.optimizer)
        if not self._saved:
            return first_epoch
        self._refuse(
            [
                part
                for part, variables in _variables(trainer).items()
                if [tuple(v.shape) for v in variables]
                != [value.shape for value in self._saved[part]]
            ]
        )
        # Phase 2 goes on from where phase 1 ended, so that end cannot move.
        is_fixed = self._workers.on_chief(self._next_path.exists)
        if epochs < self._saved["epoch"] or (
            is_fixed and epochs != self._saved["epochs"]
        ):
            self._refuse(["epochs"])
        self._adopt_new_rate(trainer.optimizer, self._saved)
        for callback in callbacks:
            if isinstance(callback, keras.callbacks.CSVLogger):
                callback.append = True
        self.calls_done = self._saved["calls_done"]
        return epochs if self._saved["stopped"] else self._saved["epoch"]

    def on_train_begin(self, logs: Any = None) -> None:
        self._last_saved = time.monotonic()
        if self._saved:
            self._restore()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch, self._calls = epoch, 0
        if self.calls_done:
            self._muted.enter_context(
                callback_state.without_batch_hooks(self._callbacks)
            )

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._calls += 1
        if self._calls == self.calls_done:
            self.close()
            # Again, because the epoch's start reset metrics and ran schedules.
            self._restore()
        if self._calls <= self.calls_done or batch + 1 >= self.params["steps"]:
            return
        waited = time.monotonic() - self._last_saved
        is_due = self._workers.on_chief(lambda: waited >= self._interval)
        if is_due and not self.model.stop_training:
            self._save(self._epoch, self._calls)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._saved, self.calls_done = None, 0
        self._save(epoch + 1, 0)

    def close(self) -> None:
        self._muted.close()

    def _adopt_new_rate(self, optimizer: Any, saved: dict[str, Any]) -> None:
        """A lower rate is the usual cure for a NaN, so the saved one gives way."""
        rate = _rate_variable(optimizer)
        for place, variable in enumerate(optimizer.variables):
            last = saved["optimizer"][place]
            if variable is rate and self._first_rate not in (saved["first_rate"], last):
                saved["optimizer"][place] = self._first_rate
                warnings.warn(
                    f"{self._path} has a learning rate of {last:.3g}. Any steps that "
                    f"remain are taken at the new one, {self._first_rate:.3g}.",
                    stacklevel=1,
                )
                return
        self._first_rate = saved["first_rate"]

    def _save(self, epoch: int, calls_done: int) -> None:
        if non_finite_weight(self.model):
            return
        with self._workers.explaining_lost_peer():
            metrics = [v.numpy() for v in self.model.metrics_variables]
        state = {
            "settings": self._settings,
            "seed": self._seed,
            "epoch": epoch,
            "epochs": self._epochs,
            "first_rate": self._first_rate,
            "calls_done": calls_done,
            "stopped": bool(self.model.stop_training),
            "trained": dataclasses.astuple(self._trained),
            "callbacks": callback_state.read_states(self._callbacks),
            "metrics": metrics,
            **_variables(self.model),
        }
        self._workers.on_chief(lambda: write_checkpoint(self._path, state))
        self._last_saved = time.monotonic()

    def _restore(self) -> None:
        saved = self._saved
        assert saved is not None
        groups = _variables(self.model)
        metrics = self.model.metrics_variables
        # Other metrics are no reason to refuse; they then cover part of one epoch.
        if [tuple(v.shape) for v in metrics] == [v.shape for v in saved["metrics"]]:
            groups["metrics"] = metrics
        for part, variables in groups.items():
            for variable, value in zip(variables, saved[part], strict=True):
                variable.assign(value)
        vars(self._trained).update(vars(TrainingCount(*saved["trained"])))
        callback_state.write_states(self._callbacks, saved["callbacks"])

    def _refuse(self, changed: list[str]) -> None:
        if changed:
            raise ValueError(
                f"{self._path} is from a run that differs in its {', '.join(changed)}. "
                "Repeat that run as it was, or use another checkpoint directory."
            )


def _rate_variable(optimizer: Any) -> keras.Variable | None:
    """None under a schedule, which is code and not state."""
    rate = keras_internals.learning_rate(inner_optimizer(optimizer))
    return rate if isinstance(rate, keras.Variable) else None


def _rate(optimizer: Any) -> float | None:
    variable = _rate_variable(optimizer)
    return None if variable is None else float(variable.numpy())


def _variables(trainer: keras.Model) -> dict[str, list[keras.Variable]]:
    return {"model": trainer.variables, "optimizer": trainer.optimizer.variables}
