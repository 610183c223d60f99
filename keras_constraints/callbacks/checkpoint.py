"""Saves the progress of either phase, and resumes it after an interruption."""

import contextlib
import dataclasses
import io
import json
import os
import time
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import callbacks as stock

from keras_constraints import keras_internals
from keras_constraints.backend.trainer import BaseTrainer, TrainingCount
from keras_constraints.callbacks.finite_loss import non_finite_weight
from keras_constraints.layers.constraint import non_negative
from keras_constraints.storage import check_version, staged_file

FORMAT, FORMAT_VERSION = "keras-constraints checkpoint", 2
_CONTENTS, _ARRAY = "contents", "__array__"
# A flipped bit in a header can make zipfile ask for a password or a newer version.
_DAMAGE = zipfile.BadZipFile, ValueError, KeyError, EOFError, OSError, RuntimeError
_STOPPING_STATE = ["wait", "stopped_epoch", "best", "best_weights", "best_epoch"]
# The library's own callbacks list theirs in `state_attributes`.
_STATE_ATTRIBUTES = {
    stock.EarlyStopping: _STOPPING_STATE,
    stock.History: ["epoch", "history"],
    stock.ModelCheckpoint: ["best"],
    stock.ReduceLROnPlateau: ["wait", "cooldown_counter", "best"],
}
# The file's names for the teachers' attributes.
_STORED_NAMES = {"_weight": "_trust", "_pseudo_labels": "_lesson"}


class Checkpoint(stock.Callback):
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


class PhaseCheckpoint(stock.Callback):
    """Writes and restores one phase's file. It must come after all other callbacks.

    Args:
        settings: What decides the result. A file with others is refused.

    Attributes:
        seed: The given one, or that which the saved run began with.
        calls_done: How many calls of the train function the epoch had made.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        phase: int,
        model: BaseTrainer,
        settings: dict[str, Any],
        seed: int,
    ) -> None:
        super().__init__()
        self._path = checkpoint.directory / f"phase-{phase}.npz"
        self._next_path = checkpoint.directory / f"phase-{phase + 1}.npz"
        self._interval, self._muted = checkpoint.every_seconds, contextlib.ExitStack()
        self._workers, self._trained = model.get_workers(), model.training_count
        self._settings, self.seed, self.calls_done = settings, seed, 0
        self._saved: dict[str, Any] = {}
        if self._workers.on_chief(self._path.exists):
            content = self._workers.bytes_from_chief(self._path.read_bytes)
            self._saved = _parse(self._path, content)
            # A file from an earlier release records fewer settings.
            earlier, self.seed = self._saved["settings"], self._saved["seed"]
            self._refuse([k for k, v in settings.items() if earlier.get(k, v) != v])

    def attach(
        self, trainer: Any, callbacks: list[Any], first_epoch: int, epochs: int
    ) -> int:
        """Returns the epoch to go on from."""
        self._callbacks, self._epoch, self._epochs = callbacks, first_epoch, epochs
        # A schedule is code and not state, so it has no rate to save.
        rate = keras_internals.learning_rate(trainer.optimizer)
        is_variable = isinstance(rate, keras.Variable)
        self._first_rate = float(rate.numpy()) if is_variable else None
        if not self._saved:
            return first_epoch
        parts = _variables(trainer).items()
        self._refuse([part for part, own in parts if not self._fits(part, own)])
        # Phase 2 goes on from where phase 1 ended, so that end cannot move.
        is_fixed = self._workers.on_chief(self._next_path.exists)
        is_moved = is_fixed and epochs != self._saved["epochs"]
        if epochs < self._saved["epoch"] or is_moved:
            self._refuse(["epochs"])
        self._adopt_new_rate(trainer.optimizer, self._saved)
        for callback in callbacks:
            if isinstance(callback, stock.CSVLogger):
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
            self._mute_batch_hooks()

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
        self._saved, self.calls_done = {}, 0
        self._save(epoch + 1, 0)

    def close(self) -> None:
        self._muted.close()

    def _mute_batch_hooks(self) -> None:
        """Silences the callbacks until `close`, as a resumed epoch skips its steps."""
        hooks = "on_train_batch_begin", "on_train_batch_end"
        for callback in self._callbacks:
            own = vars(callback)
            self._muted.callback(own.update, {h: own[h] for h in hooks if h in own})
            for hook in hooks:
                self._muted.callback(own.pop, hook, None)
                own[hook] = lambda *args, **kwargs: None

    def _adopt_new_rate(self, optimizer: Any, saved: dict[str, Any]) -> None:
        """Lets a new learning rate replace the saved one: the usual cure for a NaN."""
        rate = keras_internals.learning_rate(optimizer)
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
            "seed": self.seed,
            "epoch": epoch,
            "epochs": self._epochs,
            "first_rate": self._first_rate,
            "calls_done": calls_done,
            "stopped": bool(self.model.stop_training),
            "trained": dataclasses.astuple(self._trained),
            "callbacks": {
                key: {stored: getattr(callback, name) for stored, name in names.items()}
                for key, callback, names in _callback_states(self._callbacks)
            },
            "metrics": metrics,
            **_variables(self.model),
        }
        self._workers.on_chief(lambda: _write(self._path, state))
        self._last_saved = time.monotonic()

    def _restore(self) -> None:
        saved, groups = self._saved, _variables(self.model)
        # Other metrics are no reason to refuse; they then cover part of one epoch.
        if self._fits("metrics", self.model.metrics_variables):
            groups["metrics"] = self.model.metrics_variables
        for part, variables in groups.items():
            for variable, value in zip(variables, saved[part], strict=True):
                variable.assign(value)
        vars(self._trained).update(vars(TrainingCount(*saved["trained"])))
        for key, callback, names in _callback_states(self._callbacks):
            for stored, value in saved["callbacks"].get(key, {}).items():
                setattr(callback, names.get(stored, stored), value)

    def _fits(self, part: str, own: list[keras.Variable]) -> bool:
        return [tuple(v.shape) for v in own] == [v.shape for v in self._saved[part]]

    def _refuse(self, changed: list[str]) -> None:
        if changed:
            raise ValueError(
                f"{self._path} is from a run that differs in its {', '.join(changed)}. "
                "Repeat that run as it was, or use another checkpoint directory."
            )


def _variables(trainer: keras.Model) -> dict[str, list[keras.Variable]]:
    return {"model": trainer.variables, "optimizer": trainer.optimizer.variables}


def _write(path: Path, state: dict[str, Any]) -> None:
    """Writes nested values and arrays, as JSON in a NumPy archive."""
    arrays: dict[str, Any] = {}

    def set_aside(value: Any) -> dict[str, str]:
        name, array = str(len(arrays)), np.asarray(value)
        # NumPy cannot store bfloat16, which float32 holds exactly.
        arrays[name] = array.astype("float32") if array.dtype.kind == "V" else array
        return {_ARRAY: name}

    stamped = {"format": FORMAT, "format_version": FORMAT_VERSION, **state}
    text = json.dumps(stamped, default=set_aside).encode()
    arrays[_CONTENTS] = np.frombuffer(text, "uint8")
    with staged_file(path) as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def _parse(path: Path, content: bytes) -> dict[str, Any]:
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            state = json.loads(
                arrays[_CONTENTS].tobytes(),
                object_hook=lambda d: arrays[d[_ARRAY]][()] if _ARRAY in d else d,
            )
    except _DAMAGE as error:
        raise ValueError(
            f"{path} is cut short or damaged. Copy it again, or delete it to repeat "
            "that phase from its start."
        ) from error
    check_version(path, state["format_version"], FORMAT_VERSION)
    if state["format_version"] == 1 and state["settings"].get("automatic weights"):
        # It recorded defaults of these constraints, which need not be today's.
        for name in "constraints", "constraints' arguments":
            state["settings"].pop(name, None)
    return state


def _callback_states(callbacks: list[Any]) -> Iterator[tuple[str, Any, dict[str, str]]]:
    """Yields each stateful callback with its key, and its attributes by stored name."""
    known = [*_STATE_ATTRIBUTES.items(), *keras_internals.CALLBACK_COUNTERS.items()]
    seen: Counter[str] = Counter()
    for callback in callbacks:
        names = list(getattr(callback, "state_attributes", ()))
        for stock_class, more in known:
            names += more if isinstance(callback, stock_class) else []
        if names:
            seen[kind := type(callback).__name__] += 1
            stored = {_STORED_NAMES.get(name, name): name for name in names}
            yield f"{kind} {seen[kind]}", callback, stored
