"""Loads run folders, and averages their models' scores and attention."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gqa.network import attention, prefixes
from gqa.network.butd import with_attention
from gqa.network.reading import Reader
from gqa.text import RESERVED
from gqa.vocabulary import Vocabulary


class Ensemble:
    def __init__(self, models: Sequence[Any]) -> None:
        self._models = models
        self._traced = tf.function(self._average, autograph=False)

    def __call__(
        self, tokens: np.ndarray, regions: np.ndarray | None, index: np.ndarray
    ) -> list[Any]:
        """Returns the scores, and given regions and their index, the attention."""
        arrays = [tokens] if regions is None else [tokens, regions, index]
        # One trace serves any number of rows.
        specs = [tf.TensorSpec((None, *a.shape[1:]), a.dtype) for a in arrays]
        run = self._traced.get_concrete_function(*specs)
        return [part.numpy() for part in run(*map(tf.constant, arrays))]

    def knows(self, tokens: np.ndarray) -> bool:
        """Tells whether training has seen any of these words."""
        return bool((tokens >= RESERVED).any())

    def _average(self, tokens: Any, regions: Any = None, index: Any = None) -> Any:
        outputs = []
        for model in self._models:
            questions = prefixes.encode(model.encoder, tf.cast(tokens, tf.int32))
            if regions is None:
                outputs.append([model.head(questions)])
            else:
                images = attention.project(model.head, tf.cast(regions, tf.float32))
                outputs.append(attention.answer(model.head, questions, images, index))
        return [tf.add_n(parts) / len(parts) for parts in zip(*outputs, strict=True)]


class CompactEnsemble:
    """The same for compact models, which take texts in place of tokens."""

    def __init__(self, models: Sequence[Any], reader: Reader) -> None:
        self._models, self._reader = models, reader

    def __call__(
        self, texts: np.ndarray, regions: np.ndarray | None, index: np.ndarray
    ) -> list[Any]:
        arrays = self._reader.arrays(texts)
        own, mentions = keras.tree.map_structure(tf.constant, arrays)
        outputs = []
        for model in self._models:
            questions = model.encoder(own)
            if regions is None:
                outputs.append([model.head([questions, mentions])])
            else:
                head = with_attention(model.head)
                outputs.append(head([questions, tf.gather(regions, index), mentions]))
        return [np.mean(parts, axis=0) for parts in zip(*outputs, strict=True)]

    def knows(self, texts: np.ndarray) -> bool:
        return bool(self._reader.encoder or self._reader.arrays(texts)[0].any())


def load_ensemble(runs: Sequence[Path], vocabulary: Vocabulary) -> Any:
    """Loads the runs' models as one, which takes what `vocabulary.encode` returns."""
    models = [load_run(folder) for folder in runs]
    if not vocabulary.reading:
        return Ensemble(models)
    reader = Reader(vocabulary.words, vocabulary.answers, vocabulary.reading.encoder)
    return CompactEnsemble(models, reader)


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
