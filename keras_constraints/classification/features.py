"""Fixed vectors for texts: a pretrained encoder's, beside their character n-grams."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from scipy import sparse

from keras_constraints.classification import preprocessing
from keras_constraints.classification.classifier import mean_and_length
from keras_constraints.classification.ngrams import NgramBag, learn_vocabulary, tf_idf
from keras_constraints.classification.normalization import TextNormalization
from keras_constraints.models.constrained_model import ConstrainedModel
from keras_constraints.pretrained.cache import BATCH_SIZE, cached_vectors
from keras_constraints.pretrained.files import ModelFiles
from keras_constraints.pretrained.loading import build_encoder
from keras_constraints.progress import progress

# A pretrained encoder blurs the one word that may decide a label, and n-grams do not.
NGRAM_WIDTH, NGRAM_SHARE = 768, 0.45


class TextFeatures:
    """Learns the n-grams and the scales from the training texts, and pickles.

    Args:
        files: The pretrained encoder's. Without one, only n-grams are used.

    Attributes:
        name: Where the pretrained encoder is looked for after unpickling.
    """

    def __init__(self, texts: Sequence[str], files: ModelFiles | None) -> None:
        self.name, texts = files and files.name, _encodable(texts)
        self._digest = files and files.digest
        self._keys, self._rarity = learn_vocabulary(texts)
        bags = self._bags(preprocessing.subsample(np.array(texts, object)))
        width = NGRAM_WIDTH if files else preprocessing.WIDTH
        self._directions, self._scale = preprocessing.main_directions(bags, width), 1.0
        if files:
            self.files = files
            own = pretrained_vectors(files, texts)
            views = own, _unit(bags @ self._directions)
            own_length, length = (mean_and_length(view)[1] for view in views)
            self._scale = own_length / length * (NGRAM_SHARE / (1 - NGRAM_SHARE)) ** 0.5

    @functools.cached_property
    def files(self) -> ModelFiles | None:
        """The encoder's files, found by name after unpickling on any machine."""
        files = ModelFiles(self.name) if self.name else None
        if files:
            files.restore(files.files_digest, str(self._digest))
        return files

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "files"}

    def vectors(self, texts: Sequence[str]) -> np.ndarray:
        texts, starts = _encodable(texts), range(0, len(texts), 8 * BATCH_SIZE)
        shown = progress("Counting n-grams", starts, unit="batch")
        parts = (self._bags(texts[start : start + starts.step]) for start in shown)
        ngrams = np.concatenate([_unit(bags @ self._directions) for bags in parts])
        own = [pretrained_vectors(self.files, texts)] if self.files else []
        return np.hstack([*own, self._scale * ngrams], dtype="float32")

    def in_front_of(self, model: ConstrainedModel) -> ConstrainedModel:
        """Turns a model of `vectors` into one of raw strings."""
        text = keras.Input((), dtype="string", name="text")
        bag = NgramBag(len(self._keys), self._directions.shape[1], 0.0, trainable=False)
        bag.set_vocabulary(self._keys, self._rarity)
        bag.kernel.assign(self._directions)
        tidy = TextNormalization()(text)
        ngrams = layers.Rescaling(self._scale)(layers.UnitNormalization()(bag(tidy)))
        own = [_frozen_encoder(self.files)(tidy)] if self.files else []
        embedding = model.encoder(layers.concatenate([*own, ngrams]))
        encoder = keras.Model(text, embedding, name="text_encoder")
        whole = ConstrainedModel(encoder, model.head, model.constraints)
        # What a first call would record, without the time that it would take.
        whole.build_from_config({"keys": None, "shapes": [[]], "dtypes": ["string"]})
        return whole

    def _bags(self, texts: Any) -> sparse.csr_array:
        rarity, texts = self._rarity.astype("float32"), tf.constant(list(texts))
        rows, columns, values = map(np.asarray, tf_idf(texts, self._keys, rarity))
        return sparse.csr_array((values, (rows, columns)), (len(texts), len(rarity)))


def pretrained_vectors(files: ModelFiles, texts: Sequence[str]) -> np.ndarray:
    """Encodes the texts. The encoder is not even built if every vector was kept."""

    def encode(batch: list[str]) -> np.ndarray:
        return _frozen_encoder(files).predict_on_batch(tf.constant(batch))

    return cached_vectors(files.digest, texts, encode)


@functools.lru_cache(maxsize=1)
def _frozen_encoder(files: ModelFiles) -> keras.Model:
    return build_encoder(files)


def _encodable(texts: Sequence[str]) -> list[str]:
    """Replaces half a surrogate pair, as a text that was cut within an emoji has."""
    halves = (text.encode("utf-16", "surrogatepass") for text in texts)
    return [text.decode("utf-16", "replace") for text in halves]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-7)
