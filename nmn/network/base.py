"""The layers' base class, and helpers for word vectors and attentions."""

import inspect
from typing import Any, Self

import keras
from keras import ops

from keras_constraints.storage import check_version
from nmn.layouts.tables import MODULE, UNKNOWN_WORD, WORD, Code

Tensor = Any
# The logit of what is absent. It is finite, so that 0 times it is 0.
IMPOSSIBLE = -1e9
register = keras.saving.register_keras_serializable("nmn")
FORMAT_VERSION = 1
# The layer at which `kc.ConstrainedModel.from_model` cuts the model.
QUESTION = "question"


class Stored:
    """Gives a layer or loss a config: a version, and its constructor's arguments."""

    def get_config(self) -> dict[str, Any]:
        parameters = inspect.signature(type(self).__init__).parameters.values()
        names = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD][1:]
        own = {name: getattr(self, name) for name in names}
        config = super().get_config()  # type: ignore[misc]
        return {**config, **own, "format_version": FORMAT_VERSION}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(config)
        check_version("This network", config.pop("format_version"), FORMAT_VERSION)
        return cls(**config)


class StoredLayer(Stored, keras.layers.Layer):
    def build(self, *shapes: Any) -> None:
        """Does nothing, as inner layers build themselves when first called."""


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
    """Encodes as `ops.one_hot` does, for a `count` that may vary between calls."""
    return ops.cast(ops.equal(positions[..., None], ops.arange(count)), "float32")


def runs(table: Tensor, code: Code) -> Tensor:
    """Marks a table's rows that are of this module, with an axis for entities."""
    return ops.equal(table[..., MODULE, None], int(code))


def module_words(table: Tensor) -> Tensor:
    """Returns a table's word ids. A lookup's column holds an entity, not a word."""
    return ops.where(runs(table, Code.LOOKUP)[..., 0], UNKNOWN_WORD, table[..., WORD])


def to_attention(logits: Tensor, present: Tensor, activation: str) -> Tensor:
    """Applies the activation, and gives 0 to entities that are padding."""
    present = present[:, None, :]
    if activation == "softmax":
        return ops.softmax(ops.where(present > 0, logits, IMPOSSIBLE)) * present
    return ops.sigmoid(logits) * present


def set_answers(roots: Tensor, body: Tensor, truth: Tensor = None) -> Tensor:
    """Joins scores for no and yes, by default the best entity's, to the entities'."""
    if truth is None:
        yes = ops.max(body, axis=-1, keepdims=True)
        truth = ops.concatenate([1 - yes, yes], axis=-1)
    lists = ops.logical_or(runs(roots, Code.AND), runs(roots, Code.COUNT))
    truth = ops.where(runs(roots, Code.EXISTS), truth, 0.0)
    return ops.concatenate([truth, ops.where(lists, body, 0.0)], axis=-1)


def attend(attention: Tensor, vectors: Tensor) -> Tensor:
    """Returns the mean of the vectors, weighted by each attention."""
    shares = attention / (ops.sum(attention, axis=-1, keepdims=True) + 1e-6)
    return ops.matmul(shares, vectors)


def small_dense(units: int) -> keras.layers.Dense:
    start = keras.initializers.VarianceScaling(1 / 3, distribution="uniform")
    return keras.layers.Dense(units, kernel_initializer=start)
