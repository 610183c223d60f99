"""The network for photographs: find, and and describe over a grid, and a passthrough.

It is sized and regularized for a few thousand questions. Each departure from the
paper's equations was chosen on validation data.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import layers, ops

from nmn.layouts.tables import INPUTS, WORD
from nmn.network import base
from nmn.network.base import StoredLayer, Tensor, WordVectors, register, small_dense
from nmn.network.grounded import AnswerMatches, Places, principal_axes, reduce_words
from nmn.network.modules import And
from nmn.training.vocabulary import PADDING_TOKEN, Vocabulary

_QUESTION_DROPOUT, _IMAGE_DROPOUT, _ANSWER_DROPOUT = 0.4, 0.5, 0.5
# The share of training questions that are asked without their image, so that the
# network cannot learn each image's answers by heart.
_BLIND_SHARE = 0.25
_WORD_SCALE, _CONTEXT_GAIN, _MENTION_GAIN = 0.17, 0.2, 3.0
# With pretrained words, a match is in standard deviations, and learning corrects it.
_MATCH_GAIN, _MATCH_BIAS, _CORRECTION_GAIN = 3.0, -7.0, 0.1


def run_on_grid(
    x: dict[str, Tensor],
    vocabulary: Vocabulary,
    width: int,
    cells: np.ndarray,
    word_vectors: np.ndarray | None,
) -> tuple[Tensor, Tensor]:
    """Applies new layers to the inputs, and returns the question's encoding and logits.

    Args:
        cells: A sample, whose leading principal components are kept at unit variance.
        word_vectors: The pretrained vectors of the vocabulary's `spellings`, if any.
    """
    tokens, words, labels = vocabulary.tokens, vocabulary.words, vocabulary.labels
    size, grounded = 2 * width, word_vectors is not None
    axes, deviations = principal_axes(cells, size if grounded else width)
    kernel, channels = axes / deviations, len(deviations)
    whitening = layers.Dense(channels, trainable=False, name="whitening")
    x = {**x, "vectors": whitening(x["vectors"])}
    whitening.set_weights([kernel, -cells.mean(axis=0) @ kernel])
    bag = WordBag(len(tokens), size, grounded, name=base.QUESTION)
    question = bag(x["tokens"])
    places = {label: place for place, label in enumerate(labels)}
    mentions = [places.get(token, -1) for token in tokens]
    sizes = len(words), channels, size, len(labels)
    executor = GridExecutor(*sizes, mentions, grounded, name="executor")
    if word_vectors is not None:
        meanings, directions = reduce_words(word_vectors, axes * deviations, size)
        bag.meanings.table.assign(meanings[: len(tokens)])
        executor.directions.table.assign(directions[len(tokens) : -len(labels)])
        executor.match_answers.meanings.table.assign(meanings[-len(labels) :])
        executor.match_answers.directions.table.assign(directions[-len(labels) :])
    logits, _ = executor(**x, question=question)
    # The scorer would use the encoding to learn the training questions by heart.
    return ops.stop_gradient(question), logits


@register
class WordBag(StoredLayer):
    """Encodes a question as the sum of its words. An LSTM is slower, and no better."""

    def __init__(
        self, num_tokens: int, size: int, grounded: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.num_tokens, self.size, self.grounded = num_tokens, size, grounded
        self.token_vectors = WordVectors(num_tokens, size, _WORD_SCALE)
        self.drop = layers.Dropout(_QUESTION_DROPOUT)
        if grounded:
            self.meanings = WordVectors(num_tokens, size, trainable=False)
            self.of_meaning = small_dense(size)

    def call(self, tokens: Tensor, training: bool | None = None) -> Tensor:
        real = ops.cast(ops.not_equal(tokens, PADDING_TOKEN), "float32")[..., None]
        total = ops.sum(self.token_vectors(tokens) * real, axis=1)
        if self.grounded:
            total += self.of_meaning(ops.sum(self.meanings(tokens) * real, axis=1))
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
        grounded: Whether words and answers have pretrained vectors. Find then starts
            from its word's direction among the cells, and does not read h.
    """

    answers_sets = False

    def __init__(
        self,
        num_words: int,
        channels: int,
        size: int,
        num_labels: int,
        mentions: Sequence[int],
        grounded: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_words, self.channels, self.size = num_words, channels, size
        self.num_labels, self.mentions = num_labels, tuple(mentions)
        self.grounded, self.conjoin = grounded, And()
        self.find_vectors = WordVectors(num_words, channels, _WORD_SCALE)
        self.describe_vectors = WordVectors(num_words, size, _WORD_SCALE)
        if grounded:
            self.directions = WordVectors(num_words, channels, trainable=False)
            self.of_places = Places(size)
            self.match_answers = AnswerMatches(num_labels, channels, size)
        else:
            self.of_context = small_dense(channels)
        self.of_cells, self.of_question = small_dense(size), small_dense(size)
        self.classify, self.mention_gain = small_dense(num_labels), small_dense(1)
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
        words, inputs = nodes[..., WORD], roots[..., INPUTS]
        sought, bias = self.find_vectors(words), _MATCH_BIAS if self.grounded else -1
        if self.grounded:
            sought = _CORRECTION_GAIN * sought + _MATCH_GAIN * self.directions(words)
        else:
            sought += _CONTEXT_GAIN * self.of_context(question)
        matches = ops.einsum("bnc,bkc->bnk", sought, vectors)
        attention = base.to_attention(matches + bias, present, "sigmoid")
        body = self.conjoin(attention, inputs) * present[:, None]
        pooled = base.attend(body, vectors)
        visible = self.blind(pooled, training=training)
        seen = self.of_cells(self.drop_image(visible, training=training))
        if self.grounded:
            seen += self.of_places(attention, body, inputs)
        asked = self.describe_vectors(roots[..., WORD]) + self.of_question(question)
        hidden = self.drop_answer(question + seen * asked, training=training)
        logits = self.classify(hidden)
        if self.grounded:
            logits += self.match_answers(question, hidden, pooled, vectors)
        labels = ops.take(ops.array(self.mentions, "int32"), tokens)
        by_token = base.one_hot(labels, self.num_labels)
        mentioned = ops.max(by_token, axis=1, keepdims=True)
        logits += _MENTION_GAIN * self.mention_gain(question) * mentioned
        return logits, attention
