"""The six modules, by the equations of Andreas et al. (2016).

Each runs many nodes at once. `words` has the shape (batch, nodes), an attention
(batch, nodes, entities), `vectors` (batch, entities, features), and `present`, which
is 0 for padding, (batch, entities).
"""

from functools import reduce
from operator import mul
from typing import Any

import numpy as np
from keras import layers, ops
from keras.initializers import Constant

from nmn.network import base
from nmn.network.base import StoredLayer, Tensor, WordVectors, register


@register
class Lookup(StoredLayer):
    """Attends to one entity, given by its position. It has no weights."""

    def call(self, positions: Tensor, present: Tensor) -> Tensor:
        return base.one_hot(positions, ops.shape(present)[1]) * present[:, None, :]


class _Attending(StoredLayer):
    def __init__(
        self, num_words: int, width: int, activation: str = "softmax", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if activation not in ("softmax", "sigmoid"):
            raise ValueError(
                f"`activation` must be 'softmax' or 'sigmoid'. Received: {activation!r}"
            )
        self.num_words, self.width, self.activation = num_words, width, activation
        self.word_vectors = WordVectors(num_words, width, scale=1.0)
        self.of_word = layers.Dense(width)
        self.of_entity = layers.Dense(width, use_bias=False)
        # A softmax would cancel the bias.
        self.score = layers.Dense(1, use_bias=activation == "sigmoid")

    def _attend(self, query: Tensor, vectors: Tensor, present: Tensor) -> Tensor:
        hidden = ops.relu(query[:, :, None] + self.of_entity(vectors)[:, None])
        return base.to_attention(self.score(hidden)[..., 0], present, self.activation)


@register
class Find(_Attending):
    """Attends by `softmax_k(a . relu(B v + C w_k + d))`, for word v, entities w.

    Args:
        num_words: The number of words, each with a vector of its own.
        width: The size of the word vectors and of the hidden layer.
        activation: "softmax" as published, or "sigmoid" to score each entity alone.
    """

    def call(self, words: Tensor, vectors: Tensor, present: Tensor) -> Tensor:
        return self._attend(self.of_word(self.word_vectors(words)), vectors, present)


@register
class Relate(_Attending):
    """Moves attention h by `softmax_k(a . relu(B v + C w_k + D pool(h) + e))`.

    The arguments are those of `Find`.
    """

    def __init__(
        self, num_words: int, width: int, activation: str = "softmax", **kwargs: Any
    ) -> None:
        super().__init__(num_words, width, activation, **kwargs)
        self.of_source = layers.Dense(width, use_bias=False)

    def call(
        self, words: Tensor, attention: Tensor, vectors: Tensor, present: Tensor
    ) -> Tensor:
        source = ops.matmul(attention, self.of_source(vectors))
        query = self.of_word(self.word_vectors(words)) + source
        return self._attend(query, vectors, present)


@register
class And(StoredLayer):
    """Multiplies attentions. It has no weights.

    `inputs` has the shape (batch, outputs, slots). Each slot holds the position of
    a node in `attention`, or -1 if it is unused.
    """

    def call(self, attention: Tensor, inputs: Tensor) -> Tensor:
        selection = base.one_hot(inputs, ops.shape(attention)[1])
        factors = ops.einsum("bosn,bnk->bosk", selection, attention)
        factors += ops.cast(inputs < 0, factors.dtype)[..., None]
        # Written out, since the gradient of `ops.prod` is slow under XLA.
        return reduce(mul, ops.unstack(factors, inputs.shape[-1], axis=2))


@register
class Describe(StoredLayer):
    """Gives the labels' logits `A relu(B pool(h) + v)`.

    Args:
        num_words: The number of words, each with a vector v of its own.
        width: The size of the word vectors.
        num_labels: The number of answers.
    """

    def __init__(
        self, num_words: int, width: int, num_labels: int, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.num_words, self.width, self.num_labels = num_words, width, num_labels
        self.word_vectors = WordVectors(num_words, width, scale=1.0)
        self.of_entity = layers.Dense(width, use_bias=False)
        self.classify = layers.Dense(num_labels, use_bias=False)

    def call(self, words: Tensor, attention: Tensor, vectors: Tensor) -> Tensor:
        pooled = ops.matmul(attention, self.of_entity(vectors))
        return self.classify(ops.relu(pooled + self.word_vectors(words)))


@register
class Exists(StoredLayer):
    """Gives the labels' logits `max_k(h_k) a + b`.

    Args:
        num_labels: The number of answers.
        yes: The position of "yes" among them, if known. It then starts as the answer
            to a strong attention. From a random start, a run can learn to attend
            where a thing is absent, which `and` cannot combine.
    """

    def __init__(self, num_labels: int, yes: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_labels, self.yes = num_labels, yes
        start = {}
        if yes is not None:
            is_yes = np.arange(num_labels) == yes
            # Without the bias, early training turns all attentions off to say "no".
            start["kernel_initializer"] = Constant([(4.0 * is_yes).tolist()])
            start["bias_initializer"] = Constant((-2.0 * is_yes).tolist())
        self.classify = layers.Dense(num_labels, **start)

    def call(self, attention: Tensor) -> Tensor:
        return self.classify(ops.max(attention, axis=-1, keepdims=True))
