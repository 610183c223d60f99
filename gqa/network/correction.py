"""A small network that corrects BLIP's answers, and begins by changing none.

Only stock layers are used, so a saved model loads without this package.
"""

import keras
import numpy as np
from keras import layers, ops

from gqa.network.compact import meaning_logits, mention_logits
from gqa.network.reading import MAX_MENTIONS, MAX_WORDS

_DROPOUT = 0.5
# BLIP is too sure of itself on questions that are unlike its own.
_PRIOR_WEIGHT = 0.7
# BLIP's say is in the embedding, so that paraphrases are made to agree on their real
# answers. It is scaled down, so that the constraints measure the state alone.
_SAY_SCALE = 1e-3
# A word's weights are seldom updated, and the two columns of the attention's centre
# stand among thousands. These make them learn faster.
_TERM_GAIN, _CONTEXT_GAIN, _CENTRE_GAIN = 20.0, 120.0, 100.0


def build_encoder(
    num_terms: int, vectors: np.ndarray, width: int, count: int
) -> keras.Model:
    """Builds the question's state, followed by BLIP's say on each of the answers.

    `vectors` are the training rows', and end with the attention's centre. `prior` has
    BLIP's log-probabilities of the `count` training answers and of its best other one.
    """
    terms = keras.Input((2 * MAX_WORDS,), dtype="int32", name="terms")
    vector = keras.Input(vectors.shape[1:], name="vector")
    mentions = keras.Input((MAX_MENTIONS, 3), dtype="int32", name="mentions")
    prior = keras.Input((count + 1,), name="prior")
    spread = vectors.std(axis=0)
    # A column that hardly varies in a few training rows may well do so in others.
    scale = 1 / (np.maximum(spread, np.median(spread) / 20) + 1e-6)
    offset = -scale * vectors.mean(axis=0)
    scaled = layers.Rescaling(scale.tolist(), offset.tolist())(vector)
    start = keras.initializers.VarianceScaling(1 / 3, distribution="uniform")
    state = layers.Dense(width, None, True, start)(layers.Dropout(_DROPOUT)(scaled))
    state += _CENTRE_GAIN * _from_zero(width, "centre")(scaled[:, -2:])
    present = layers.UnitNormalization()(ops.cast(terms > 0, "float32"))
    embedded = layers.Embedding(num_terms + 1, width, "zeros")(terms)
    state += _TERM_GAIN * layers.Dot(1)([layers.Dropout(_DROPOUT)(present), embedded])
    state = layers.Activation("gelu")(state)
    dropped = layers.Dropout(_DROPOUT)(state)
    say = _PRIOR_WEIGHT * (1 + _from_zero(1, "trust")(dropped)) * prior
    gains = 2 * _from_zero(1, "mention")(dropped)
    say += mention_logits(gains, mentions, count + 1, _CONTEXT_GAIN)
    embedding = ops.concatenate([state, say * _SAY_SCALE], axis=1)
    return keras.Model([terms, vector, mentions, prior], embedding, name="encoder")


def build_head(width: int, meanings: np.ndarray) -> keras.Model:
    """Builds the head from BLIP's vectors of the answers. `weight` scales gradients."""
    count = len(meanings)
    embedding = keras.Input((width + count + 1,), name="embedding")
    weight = keras.Input((1,), name="weight")
    state = layers.Dropout(_DROPOUT)(embedding[:, :width])
    change = meaning_logits(state, meanings, _from_zero, 1.0)
    change += _from_zero(count, "answers")(state)
    logits = ops.pad(change, [(0, 0), (0, 1)]) + embedding[:, width:] / _SAY_SCALE
    logits = weight * logits + ops.stop_gradient((1 - weight) * logits)
    scores = layers.Activation("softmax")(logits)
    return keras.Model([embedding, weight], scores, name="head")


def row_weights(images: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Lets a picture's many questions with one answer count as one.

    Otherwise the network learns to recognize the picture. A common answer, such as
    "yes", counts as often as it would occur by chance.
    """

    def count(*columns: np.ndarray) -> np.ndarray:
        _, places, counts = np.unique(columns, False, True, True, axis=1)
        return counts[places.ravel()]

    by_chance = count(images) * count(answers) / len(answers)
    weights = np.maximum(by_chance, 1) / count(images, answers)
    return np.minimum(weights, 1).astype("float32")


def _from_zero(units: int, name: str) -> layers.Dense:
    return layers.Dense(units, kernel_initializer="zeros", name=name)
