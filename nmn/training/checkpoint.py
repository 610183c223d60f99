"""Saves a plain Keras model's training after each epoch, and resumes it.

`kc.Checkpoint` is for a `ConstrainedModel`, and `keras.callbacks.BackupAndRestore`
would lose the layout sampler's random state, the history and the best epoch.
"""

import json
import zipfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_constraints.storage import check_version, staged_file

FILE_NAME, FORMAT_VERSION = "epoch.npz", 1


class EpochCheckpoint(keras.callbacks.History):
    """Saves and restores the history, the model, its optimizer and `best`.

    It must follow `best` in the list of callbacks, and the optimizer must be built.

    Attributes:
        epochs_done: The `initial_epoch` to give to `fit`.
    """

    def __init__(self, folder: Path, best: keras.callbacks.EarlyStopping) -> None:
        super().__init__()
        self._path, self._best, self.epochs_done = folder / FILE_NAME, best, 0
        if not self._path.exists():
            return
        try:
            with self._path.open("rb") as file, np.load(file) as saved:
                self._state = state = json.loads(saved["state"].item())
                self._arrays = [saved[name] for name in saved if name != "state"]
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError) as error:
            raise ValueError(
                f"{self._path} is cut short or damaged. Delete it to repeat that "
                "training from its start."
            ) from error
        check_version(self._path, state["format_version"], FORMAT_VERSION)
        self.epochs_done, self.history = state["epochs_done"], state["history"]

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin(logs)
        if self.epochs_done:
            for variable in self._variables():
                variable.assign(self._arrays.pop(0))
            self._best.best = self._state["best"]
            self._best.best_weights = self._arrays or None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_end(epoch, logs)
        state = {"format_version": FORMAT_VERSION, "epochs_done": epoch + 1}
        state |= {"history": self.history, "best": self._best.best}
        arrays = [*map(np.asarray, self._variables()), *(self._best.best_weights or [])]
        with staged_file(self._path) as scratch, scratch.open("wb") as file:
            np.savez(file, *arrays, state=json.dumps(state, default=float))

    def _variables(self) -> list[keras.Variable]:
        return [*self.model.variables, *self.model.optimizer.variables]
