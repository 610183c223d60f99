"""Loads run folders, and averages their models' scores and attention."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gqa.network.shortcut import Shortcut
from keras_constraints.training.arrays import compiled


class Ensemble:
    def __init__(self, models: Sequence[Any]) -> None:
        self._models = models
        self._run = compiled(self._average)

    def __call__(
        self, tokens: np.ndarray, regions: np.ndarray | None, index: np.ndarray
    ) -> list[Any]:
        """The scores, and given regions and each row's index in them, the attention."""
        return self._run(tokens, () if regions is None else (regions, index))

    def _average(self, tokens: Any, seen: tuple[Any, ...]) -> list[Any]:
        outputs = []
        for model in self._models:
            shortcut = Shortcut(model.encoder, model.head)
            questions = shortcut.encode(tokens)
            if not seen:
                outputs.append([model.head(questions)])
            else:
                images = shortcut.prepare(seen[0])
                outputs.append(
                    shortcut.scores_and_attention(questions, images, seen[1])
                )
        return [tf.add_n(parts) / len(parts) for parts in zip(*outputs, strict=True)]


def load_run(folder: Path) -> Any:
    path = folder / "model.keras"
    if not zipfile.is_zipfile(path):
        raise ValueError(
            f"{path} is missing or cut short. Train or copy the run again."
        )
    try:
        return keras.saving.load_model(path, compile=False)
    except zipfile.BadZipFile as error:
        raise ValueError(f"{path} is damaged: {error}. Copy the run again.") from None
