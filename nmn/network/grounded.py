"""What pretrained word vectors add to the network for photographs.

A few thousand questions cannot teach which cells show a word. So each word comes with
a meaning, and with the direction of its cells, from the model that made the features.
"""

from typing import Any

import numpy as np
from keras import layers, ops
from sklearn.preprocessing import normalize

from nmn.network import base
from nmn.network.base import StoredLayer, Tensor, WordVectors

_FIRST_GAIN, _SHARPNESS = 0.5, 2.0
# The range of a cell's coordinates, and of an attention's strength.
_PLACE_RANGE, _STRENGTH_RANGE = 7.0, 8.0


def principal_axes(sample: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the leading axes as columns, and the standard deviation along each."""
    variances, axes = np.linalg.eigh(np.cov(sample, rowvar=False, bias=True))
    floor = max(1e-4 * variances[-1], 1e-12)
    return axes[:, -count:], np.sqrt(np.maximum(variances[-count:], floor))


def reduce_words(
    word_vectors: np.ndarray, to_cells: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns unit vectors: `size` wide of meaning, and directions in whitened cells.

    Args:
        word_vectors: As from `Backbone.word_vectors`. Zeros, for no word, stay so.
        to_cells: The matrix that undoes the whitening.
    """
    is_word = word_vectors[0].any(axis=1, keepdims=True)
    meanings, *directions = is_word * (word_vectors - word_vectors.mean(1)[:, None])
    meanings = normalize(meanings)
    meanings = normalize(meanings @ principal_axes(meanings, size)[0])
    # The cells' last columns may be colours, of which the words say nothing.
    total = sum(normalize(own @ to_cells[: own.shape[1]]) for own in directions)
    return np.pad(meanings, [(0, 0), (0, size - meanings.shape[1])]), normalize(total)


class Places(StoredLayer):
    """Encodes where a layout and its two finds attend, and how strongly those do."""

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.encode = base.small_dense(size)

    def call(self, attention: Tensor, body: Tensor, inputs: Tensor) -> Tensor:
        cells = ops.cast(ops.arange(ops.shape(body)[-1]), "float32")
        side = ops.round(ops.sqrt(cells[-1] + 1))
        positions = ops.stack([ops.mod(cells, side), ops.floor_divide(cells, side)], -1)
        places = _PLACE_RANGE * ((positions + 0.5) / side - 0.5)
        strength = _STRENGTH_RANGE * (ops.max(attention, -1, keepdims=True) - 0.5)
        finds = ops.concatenate([base.attend(attention, places), strength], -1)
        chosen = base.one_hot(inputs[..., :2], ops.shape(attention)[1])
        own = ops.unstack(ops.einsum("bosn,bnc->bosc", chosen, finds), 2, axis=2)
        return self.encode(ops.concatenate([base.attend(body, places), *own], -1))


class AnswerMatches(StoredLayer):
    """Scores each answer by its meaning, and by the cells that show it.

    The question decides how far the attended cells count, and how far all others.
    """

    def __init__(self, count: int, channels: int, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.meanings = WordVectors(count, size, trainable=False)
        self.directions = WordVectors(count, channels, trainable=False)
        self.to_meaning = base.small_dense(size)
        self.gains = layers.Dense(2, kernel_initializer="zeros")

    def call(
        self, question: Tensor, hidden: Tensor, pooled: Tensor, vectors: Tensor
    ) -> Tensor:
        directions = ops.transpose(self.directions.table)
        shown = _SHARPNESS * ops.matmul(vectors, directions)
        anywhere = ops.logsumexp(shown, axis=1, keepdims=True)
        anywhere -= ops.mean(anywhere, axis=-1, keepdims=True)
        near, far = ops.split(self.gains(question) + _FIRST_GAIN, 2, axis=-1)
        meant = ops.matmul(self.to_meaning(hidden), ops.transpose(self.meanings.table))
        attended = ops.matmul(pooled, directions)
        return meant + near * attended + far * anywhere / _SHARPNESS
