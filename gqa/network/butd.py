"""Bottom-up and top-down attention (Teney et al. 2018), as an encoder and a head.

Only stock layers are used, so a saved model loads without this package.
"""

import math
from typing import Any

import keras
from keras import layers, ops

from gqa.text import PADDING

Tensor = Any
PADDING_LOGIT = -1e9


def build_encoder(num_tokens: int, word_size: int, width: int) -> keras.Model:
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    words = layers.Embedding(num_tokens, word_size, name="words")(tokens)
    words = layers.UnitNormalization()(words)
    state = layers.GRU(width, name="gru")(words, mask=ops.not_equal(tokens, PADDING))
    return keras.Model(tokens, state, name="encoder")


def build_head(width: int, depth: int | None, num_answers: int) -> keras.Model:
    """Builds the head for regions of length `depth`, or with None, a blind one."""
    question = keras.Input((width,), name="embedding")
    inputs, joint = question, _gated_tanh(question, width, "question")
    if depth is not None:
        regions = keras.Input((None, depth), name="regions")
        inputs = [question, regions]
        joint = joint * _gated_tanh(_attend(question, regions, width), width, "image")
    # At a bias of 0, the first epochs would go to learning that most answers are wrong.
    prior = keras.initializers.Constant(-math.log(num_answers))
    scores = layers.Dense(num_answers, "sigmoid", bias_initializer=prior, name="scores")
    return keras.Model(inputs, scores(_gated_tanh(joint, width, "joint")), name="head")


def with_attention(head: keras.Model) -> keras.Model:
    """Makes a sighted head return its weights on the regions after its scores."""
    return keras.Model(head.inputs, [*head.outputs, head.get_layer("attention").output])


def _attend(question: Tensor, regions: Tensor, width: int) -> Tensor:
    """Sums the unit-length regions by attention. All-zero regions are padding."""
    real = ops.any(ops.not_equal(regions, 0), axis=-1)
    regions = layers.UnitNormalization()(regions)
    # W [v; q] is W_v v + W_q q, so the question is projected once, not per region.
    of_regions = layers.Dense(2 * width, use_bias=False, name="attention_regions")
    of_question = layers.Dense(2 * width, name="attention_question")
    hidden = gate(of_regions(regions) + ops.expand_dims(of_question(question), 1))
    logits = layers.Dense(1, use_bias=False, name="attention_logits")(hidden)
    logits = ops.where(real, ops.squeeze(logits, -1), PADDING_LOGIT)
    weights = layers.Softmax(name="attention")(logits)
    return ops.sum(ops.expand_dims(weights, -1) * regions, axis=1)


def _gated_tanh(inputs: Tensor, width: int, name: str) -> Tensor:
    return gate(layers.Dense(2 * width, name=name)(inputs))


def gate(both: Tensor) -> Tensor:
    """Multiplies the tanh of the first half by the sigmoid of the second."""
    values, gates = ops.split(both, 2, axis=-1)
    return ops.tanh(values) * ops.sigmoid(gates)
