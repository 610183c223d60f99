"""Saves a plain Keras model's training after each epoch, and resumes it.

`keras.callbacks.BackupAndRestore` would lose the layout sampler's random state, the
history and the best epoch, so a resumed run would end differently.
"""

import json
import zipfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_constraints.storage import check_version, staged_file

FILE_NAME, FORMAT_VERSION = "epoch.npz", 1


class EpochCheckpoint(keras.callbacks.Callback):
    """Saves and restores the model, its optimizer, `history` and `best`.

    It must follow those two in the list of callbacks, and the optimizer must be built.

    Attributes:
        epochs_done: The `initial_epoch` to give to `fit`.
    """

    def __init__(
        self,
        folder: Path,
        history: keras.callbacks.History,
        best: keras.callbacks.EarlyStopping,
    ) -> None:
        super().__init__()
        self._path, self._history, self._best = folder / FILE_NAME, history, best
        self._state, self._arrays = _read(self._path)
        self.epochs_done: int = self._state.get("epochs_done", 0)

    def on_train_begin(self, logs: Any = None) -> None:
        if not self.epochs_done:
            return
        variables = self._variables()
        values, best = self._arrays[: len(variables)], self._arrays[len(variables) :]
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        self._history.history = self._state["history"]
        self._best.best, self._best.best_weights = self._state["best"], best or None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        state = {
            "format_version": FORMAT_VERSION,
            "epochs_done": epoch + 1,
            "history": self._history.history,
            "best": self._best.best,
        }
        arrays = [v.numpy() for v in self._variables()] + (
            self._best.best_weights or []
        )
        with staged_file(self._path) as scratch, scratch.open("wb") as file:
            np.savez(file, *arrays, state=json.dumps(state, default=float))

    def _variables(self) -> list[keras.Variable]:
        return [*self.model.variables, *self.model.optimizer.variables]


def _read(path: Path) -> tuple[dict[str, Any], list[np.ndarray]]:
    if not path.exists():
        return {}, []
    try:
        with path.open("rb") as file, np.load(file) as saved:
            state = json.loads(saved["state"].item())
            arrays = [saved[name] for name in saved if name != "state"]
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError) as error:
        raise ValueError(
            f"{path} is cut short or damaged. Delete it to repeat that training from "
            "its start."
        ) from error
    check_version(path, state["format_version"], FORMAT_VERSION)
    return state, arrays
