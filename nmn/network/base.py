"""What the modules share: their word vectors, and how they give an attention."""

from typing import Any

import keras
from keras import ops

Tensor = Any
# The logit of what is absent. It is finite, so that 0 times it is 0.
IMPOSSIBLE = -1e9
register = keras.saving.register_keras_serializable("nmn")


@register
class WordVectors(keras.layers.Layer):
    """An embedding whose gradient is dense. XLA fails on Adadelta's sparse update."""

    def __init__(
        self, num_words: int, width: int, scale: float = 0.1, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        initializer = keras.initializers.RandomUniform(-scale, scale)
        self.table = self.add_weight((num_words, width), initializer, name="table")

    def call(self, words: Tensor) -> Tensor:
        return ops.take(self.table * 1.0, words, axis=0)


def one_hot(positions: Tensor, count: Tensor) -> Tensor:
    """All zero for a position outside 0..count-1. `count` may vary between calls."""
    return ops.cast(ops.equal(positions[..., None], ops.arange(count)), "float32")


def pool(attention: Tensor, vectors: Tensor) -> Tensor:
    """The attention-weighted sum of a world's vectors, for each node."""
    return ops.matmul(attention, vectors)


def to_attention(logits: Tensor, present: Tensor, activation: str) -> Tensor:
    """Entities that are padding get 0."""
    present = present[:, None, :]
    if activation == "softmax":
        logits = ops.where(present > 0, logits, IMPOSSIBLE)
        return ops.softmax(logits) * present
    return ops.sigmoid(logits) * present
