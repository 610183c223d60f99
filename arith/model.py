"""The paper's model: a GRU over the operations, and a gated tanh layer on top."""

from functools import partial
from typing import Any

import keras
from keras import layers, ops

import keras_constraints as kc
from arith.data import DIGITS, MAX_LENGTH, TOKENS

WIDTH = 64


def build_parts(output_scale: float) -> tuple[keras.Model, keras.Model]:
    """Builds the encoder and the head from stock layers, which any Keras can load."""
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


def make_model(encoder: keras.Model, *args: Any, **kwargs: Any) -> Any:
    """Makes a `ConstrainedModel` that runs `build_parts`'s encoder in half the time."""
    model: Any = kc.ConstrainedModel(encoder, *args, **kwargs)
    # Set on the instance, as a subclass's `.keras` file would need `arith` to open.
    model.call_encoder = partial(_encode, encoder)
    return model


def _encode(encoder: keras.Model, tokens: Any, training: bool | None = False) -> Any:
    """Runs the GRU, and looks up what one token decides: there are few tokens."""
    table, cell = encoder.layers[1].embeddings, encoder.layers[2].cell
    input_bias, state_bias = ops.unstack(cell.bias)
    first, *later = ops.unstack(ops.cast(tokens, "int32"), MAX_LENGTH, axis=1)

    def project(states: Any) -> Any:
        return ops.matmul(states, cell.recurrent_kernel) + state_bias

    of_tokens = ops.matmul(table, cell.kernel) + input_bias
    starts = _gru_step(of_tokens, state_bias, 0.0)
    state, of_state = (ops.take(t, first, axis=0) for t in (starts, project(starts)))
    for token in later:
        state = _gru_step(ops.take(of_tokens, token, axis=0), of_state, state)
        of_state = project(state)
    return state


def _gru_step(of_token: Any, of_state: Any, state: Any) -> Any:
    token_update, token_reset, token_new = ops.split(of_token, 3, axis=-1)
    state_update, state_reset, state_new = ops.split(of_state, 3, axis=-1)
    new = ops.tanh(token_new + ops.sigmoid(token_reset + state_reset) * state_new)
    return new + ops.sigmoid(token_update + state_update) * (state - new)
