"""Loads run folders, and averages their models' scores and attention."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gqa.network.butd import with_attention


class Ensemble:
    def __init__(self, folders: Sequence[Path], sighted: bool) -> None:
        models = [_load(folder / "model.keras") for folder in folders]
        self._encoders = [model.encoder for model in models]
        self._heads = [with_attention(m.head) if sighted else m.head for m in models]
        self._run = tf.function(self._average, reduce_retracing=True, autograph=False)

    def __call__(self, tokens: np.ndarray, regions: np.ndarray | None) -> list[Any]:
        """The scores, and given the regions of the one image, the attention."""
        return [output.numpy() for output in self._run(tokens, regions)]

    def _average(self, tokens: Any, regions: Any) -> list[Any]:
        outputs = [
            [head(encoder(tokens))]
            if regions is None
            else head([encoder(tokens), regions])
            for encoder, head in zip(self._encoders, self._heads, strict=True)
        ]
        return [tf.add_n(parts) / len(parts) for parts in zip(*outputs, strict=True)]


def _load(path: Path) -> Any:
    if not zipfile.is_zipfile(path):
        raise ValueError(
            f"{path} is missing or cut short. Train or copy the run again."
        )
    try:
        return keras.saving.load_model(path, compile=False)
    except zipfile.BadZipFile as error:
        raise ValueError(f"{path} is damaged: {error}. Copy the run again.") from None
