"""A model for a few thousand questions, which are too few to train a GRU.

Only stock layers are used, so a saved model loads without this package.
"""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from gqa.network.butd import PADDING_LOGIT
from gqa.network.reading import MAX_MENTIONS, MAX_WORDS, NUM_CONTEXTS
from gqa.vocabulary import Regions

Tensor = Any
_QUESTION_DROPOUT, _IMAGE_DROPOUT, _JOINT_DROPOUT = 0.45, 0.6, 0.45
# The share of training questions that are asked without their image. With few
# images, the model would otherwise learn each one's answers by heart.
_BLIND_SHARE = 0.25
# Few words stand beside a mention, and each is seen seldom, so they learn faster.
_CONTEXT_GAIN = 10.0
# Attention learns slowly: on a few hundred images, a sharp one fits noise.
_ATTENTION_GAIN = 0.2
_MEANING_GAIN = 3.0


def build_encoder(
    num_terms: int, vectors: np.ndarray | None, width: int
) -> keras.Model:
    """Builds a bag of terms. `vectors` are the training texts' pretrained ones."""
    inputs = terms = keras.Input((2 * MAX_WORDS,), dtype="int32", name="terms")
    present = layers.UnitNormalization()(ops.cast(terms > 0, "float32"))
    start = keras.initializers.RandomNormal(stddev=0.02)
    embedded = layers.Embedding(num_terms + 1, width, start, name="term_vectors")(terms)
    summed = layers.Dot(1)([layers.Dropout(_QUESTION_DROPOUT)(present), embedded])
    if vectors is not None:
        vector = keras.Input(vectors.shape[1:], name="vector")
        inputs = [terms, vector]
        scaled = layers.Dropout(_QUESTION_DROPOUT)(_standardizer(vectors)(vector))
        summed += _dense(width, "pretrained")(scaled)
    pairs = _dense(width, "left")(summed) * _dense(width, "right")(summed)
    return keras.Model(inputs, summed + pairs, name="encoder")


def build_head(
    width: int,
    regions: Regions | None,
    sample: np.ndarray | None,
    num_answers: int,
    meanings: np.ndarray | None,
) -> keras.Model:
    """Builds the head. Unless it is blind, `sample` holds some training regions.

    `meanings` are a pretrained encoder's vectors of the answers.
    """
    question = keras.Input((width,), name="embedding")
    mentions = keras.Input((MAX_MENTIONS, 3), dtype="int32", name="mentions")
    inputs, joint = [question, mentions], question
    if regions and sample is not None:
        count = regions.count if regions.map_size else None
        image = keras.Input((count, regions.depth), name="regions")
        inputs.insert(1, image)
        seen = _look(question, image, _standardizer(sample))
        joint += _dense(width, "question")(question) * _dense(width, "image")(seen)
    joint = layers.Dropout(_JOINT_DROPOUT)(joint)
    logits = _dense(num_answers, "answers")(joint)
    if meanings is not None:
        logits += meaning_logits(joint, meanings, _dense, _MEANING_GAIN)
    gains = _dense(1, "mention")(question)
    logits += mention_logits(gains, mentions, num_answers, _CONTEXT_GAIN)
    return keras.Model(inputs, layers.Activation("softmax")(logits), name="head")


def _look(question: Tensor, image: Tensor, standardize: layers.Rescaling) -> Tensor:
    """Attends to the image, with only one product for each region."""
    count, depth = image.shape[1:]
    query = layers.Dense(depth, kernel_initializer="zeros", name="query")(question)
    logits = layers.Dot((2, 1))([image, query * standardize.scale])
    if count:
        # On a grid, words such as "left" can point at cells.
        place = layers.Dense(count, kernel_initializer="zeros", name="place")
        logits += place(question)
    else:
        is_real = ops.any(ops.not_equal(image, 0), axis=-1)
        logits = ops.where(is_real, logits, PADDING_LOGIT)
    weights = layers.Softmax(name="attention")(_ATTENTION_GAIN * logits)
    seen = standardize(layers.Dot(1)([weights, image]))
    seen = layers.Dropout(_BLIND_SHARE, noise_shape=(None, 1))(seen)
    return layers.Dropout(_IMAGE_DROPOUT)(seen)


def meaning_logits(x: Tensor, meanings: np.ndarray, dense: Any, gain: float) -> Tensor:
    """Scores answers by meaning, so what is learned of "sofa" also serves "couch"."""
    count, depth = meanings.shape
    compare = layers.Dense(count, use_bias=False, trainable=False, name="meanings")
    logits = compare(dense(depth, "meaning")(x))
    directions = keras.utils.normalize(meanings - meanings.mean(axis=0))
    compare.set_weights([gain * directions.T])
    return logits


def mention_logits(gains: Tensor, mentions: Tensor, count: int, pace: float) -> Tensor:
    """Raises "red" in "Is it red or blue?", and lowers "cup" in "What is by the cup?".

    The question's `gains` and the words on either side decide, so even a rare answer
    gains. `pace` is how much faster those words are learned.
    """
    of_contexts = layers.Embedding(NUM_CONTEXTS, 1, "zeros", name="contexts")
    gains = pace * ops.sum(of_contexts(mentions[:, :, 1:]), axis=(2, 3)) + gains
    # The 0 of the padding becomes -1, which is no answer.
    return layers.Dot(1)([gains, ops.one_hot(mentions[:, :, 0] - 1, count)])


def _dense(units: int, name: str) -> layers.Dense:
    start = keras.initializers.VarianceScaling(1 / 3, distribution="uniform")
    bias = keras.initializers.RandomUniform(-0.08, 0.08)
    return layers.Dense(units, None, True, start, bias, name=name)


def _standardizer(vectors: np.ndarray) -> layers.Rescaling:
    """Centres such vectors, and scales them to about length 1."""
    mean = vectors.mean(axis=0, dtype="float64")
    length = float(np.sqrt(vectors.var(axis=0, dtype="float64").sum())) or 1.0
    return layers.Rescaling(1 / length, (-mean / length).tolist())
