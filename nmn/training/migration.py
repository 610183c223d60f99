"""Resumes from `epoch.npz`, the checkpoint that earlier releases wrote."""

import json
import zipfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_constraints.storage import check_version

FILE_NAME, FORMAT_VERSION = "epoch.npz", 1


def read(path: Path, model: Any, best: Any, history: Any) -> tuple[int, Any]:
    """Returns the `initial_epoch`, and a callback that restores the file's state.

    It must follow `best`, an `EarlyStopping`, which resets itself as training begins.
    """
    try:
        with path.open("rb") as file, np.load(file) as saved:
            state = json.loads(saved["state"].item())
            arrays = [saved[name] for name in saved if name != "state"]
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError) as error:
        raise ValueError(
            f"{path} is cut short or damaged. Delete it to repeat that training."
        ) from error
    check_version(path, state["format_version"], FORMAT_VERSION)

    def restore(logs: Any) -> None:
        for variable in *model.variables, *model.optimizer.variables:
            variable.assign(arrays.pop(0))
        best.best, best.best_weights = state["best"], arrays or None
        history.history = state["history"]

    return state["epochs_done"], keras.callbacks.LambdaCallback(on_train_begin=restore)
