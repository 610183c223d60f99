"""The paper's model: a GRU over the operations, and a gated tanh layer on top."""

import keras
from keras import layers

from arith.data import DIGITS, MAX_LENGTH, TOKENS

WIDTH = 64


def build_parts(output_scale: float) -> tuple[keras.Model, keras.Model]:
    """The encoder and the head. Stock layers only, so any Keras can load them."""
    operations = keras.Input((MAX_LENGTH,), dtype="int32", name="operations")
    vectors = layers.Embedding(len(TOKENS), WIDTH)(operations)
    encoder = keras.Model(operations, layers.GRU(WIDTH, unroll=True)(vectors))

    embedding = keras.Input((WIDTH,), name="embedding")
    digit = keras.Input((), dtype="int32", name="digit")
    digit_vector = layers.Embedding(len(DIGITS), WIDTH)(digit - int(DIGITS[0]))
    joined = layers.Concatenate()([embedding, digit_vector])
    gated = layers.Dense(WIDTH, "tanh")(joined) * layers.Dense(WIDTH, "sigmoid")(joined)
    result = layers.Rescaling(output_scale, name="result")(layers.Dense(1)(gated))
    return encoder, keras.Model([embedding, digit], result)
