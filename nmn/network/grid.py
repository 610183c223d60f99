"""The network for photographs: find, and and describe over a grid, and a passthrough.

It is sized and regularized for a few thousand questions. Each departure from the
paper's equations was chosen on validation data.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import initializers, layers, ops

from nmn.layouts.tables import INPUTS, WORD
from nmn.network import base
from nmn.network.base import StoredLayer, Tensor, WordVectors, register
from nmn.network.modules import And
from nmn.training.vocabulary import PADDING_TOKEN

_QUESTION_DROPOUT, _IMAGE_DROPOUT, _ANSWER_DROPOUT = 0.4, 0.5, 0.5
# The share of training questions that are asked without their image, so that the
# network cannot learn each image's answers by heart.
_BLIND_SHARE = 0.25
_WORD_SCALE, _CONTEXT_GAIN, _MENTION_GAIN = 0.17, 0.2, 3.0


def whiten(vectors: Tensor, sample: np.ndarray, width: int) -> Tensor:
    """Projects on the leading principal components of `sample`, at unit variance."""
    mean = sample.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(sample, rowvar=False, bias=True))
    floor = max(1e-4 * variances[-1], 1e-12)
    kernel = axes[:, -width:] / np.sqrt(np.maximum(variances[-width:], floor))
    layer = layers.Dense(kernel.shape[1], trainable=False, name="whitening")
    whitened = layer(vectors)
    layer.set_weights([kernel, -mean @ kernel])
    return whitened


@register
class WordBag(StoredLayer):
    """Encodes a question as the sum of its words. An LSTM is slower, and no better."""

    def __init__(self, num_tokens: int, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_tokens, self.size = num_tokens, size
        self.token_vectors = WordVectors(num_tokens, size, _WORD_SCALE)
        self.drop = layers.Dropout(_QUESTION_DROPOUT)

    def call(self, tokens: Tensor, training: bool | None = None) -> Tensor:
        real = ops.cast(ops.not_equal(tokens, PADDING_TOKEN), "float32")[..., None]
        total = ops.sum(self.token_vectors(tokens) * real, axis=1)
        length = ops.maximum(ops.sum(real, axis=1), 1)
        return self.drop(total / ops.sqrt(length), training=training)


@register
class GridExecutor(StoredLayer):
    """Gives each candidate's logits, and each find's attention.

    For the question's encoding h, find is `sigmoid((v + F h) . w_k - 1)`. Describe is
    `m = (B p) * (v + G h)`, where p is the mean of the attended cells. The logits are
    `A (h + m)`.

    Args:
        channels: The length of a cell's vector.
        size: That of the question's encoding.
        mentions: For each token, the label that it spells, or -1. The question decides
            how far to raise those, as in "Is it red or blue?", or to lower them.
    """

    answers_sets = False

    def __init__(
        self,
        num_words: int,
        channels: int,
        size: int,
        num_labels: int,
        mentions: Sequence[int],
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_words, self.channels, self.size = num_words, channels, size
        self.num_labels, self.mentions = num_labels, tuple(mentions)
        self.find_vectors = WordVectors(num_words, channels, _WORD_SCALE)
        self.describe_vectors = WordVectors(num_words, size, _WORD_SCALE)
        self.conjoin, self.of_context = And(), _dense(channels)
        self.of_cells, self.of_question = _dense(size), _dense(size)
        self.classify, self.mention_gain = _dense(num_labels), _dense(1)
        self.drop_image = layers.Dropout(_IMAGE_DROPOUT)
        self.blind = layers.Dropout(_BLIND_SHARE, (None, 1, 1))
        self.drop_answer = layers.Dropout(_ANSWER_DROPOUT)

    def call(
        self,
        nodes: Tensor,
        roots: Tensor,
        vectors: Tensor,
        present: Tensor,
        question: Tensor,
        tokens: Tensor,
        training: bool | None = None,
    ) -> tuple[Tensor, Tensor]:
        question = question[:, None]
        sought = self.find_vectors(nodes[..., WORD])
        sought += _CONTEXT_GAIN * self.of_context(question)
        matches = ops.einsum("bnc,bkc->bnk", sought, vectors)
        attention = base.to_attention(matches - 1, present, "sigmoid")
        body = self.conjoin(attention, roots[..., INPUTS]) * present[:, None]
        shares = body / (ops.sum(body, axis=-1, keepdims=True) + 1e-6)
        pooled = self.blind(ops.matmul(shares, vectors), training=training)
        seen = self.of_cells(self.drop_image(pooled, training=training))
        asked = self.describe_vectors(roots[..., WORD]) + self.of_question(question)
        hidden = self.drop_answer(question + seen * asked, training=training)
        logits = self.classify(hidden)
        labels = ops.take(ops.array(self.mentions, "int32"), tokens)
        by_token = base.one_hot(labels, self.num_labels)
        mentioned = ops.max(by_token, axis=1, keepdims=True)
        logits += _MENTION_GAIN * self.mention_gain(question) * mentioned
        return logits, attention


def _dense(units: int) -> layers.Dense:
    start = initializers.VarianceScaling(1 / 3, distribution="uniform")
    return layers.Dense(units, kernel_initializer=start)
