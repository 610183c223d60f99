"""The layers' base class, and helpers for word vectors and attentions."""

import inspect
from typing import Any, Self

import keras
from keras import ops

from keras_constraints.storage import check_version

Tensor = Any
# The logit of what is absent. It is finite, so that 0 times it is 0.
IMPOSSIBLE = -1e9
register = keras.saving.register_keras_serializable("nmn")
FORMAT_VERSION = 1


class StoredLayer(keras.layers.Layer):
    """Its config has a version, and the attributes that its constructor names."""

    def build(self, *shapes: Any) -> None:
        """Inner layers build themselves when they are first called."""

    def get_config(self) -> dict[str, Any]:
        parameters = inspect.signature(type(self).__init__).parameters.values()
        names = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD][1:]
        own = {name: getattr(self, name) for name in names}
        return {**super().get_config(), **own, "format_version": FORMAT_VERSION}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**without_version(config))


def without_version(config: dict[str, Any]) -> dict[str, Any]:
    config = dict(config)
    check_version("This network", config.pop("format_version"), FORMAT_VERSION)
    return config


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
