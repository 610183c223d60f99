"""Runs the GRU once for each distinct beginning of a question, and not on padding.

Questions begin alike, and a row without a partner only repeats another question.
"""

from typing import Any

import keras
import tensorflow as tf

from gqa.text import PADDING


def encode(encoder: keras.Model, tokens: tf.Tensor) -> tf.Tensor:
    """Computes what `butd.build_encoder`'s model returns."""
    cell = encoder.get_layer("gru").cell
    input_bias, state_bias = tf.unstack(cell.bias.value)
    recurrent_kernel = tf.convert_to_tensor(cell.recurrent_kernel)
    rows = tf.ragged.boolean_mask(tokens, tokens != PADDING)
    distinct, codes = tf.unique(rows.flat_values)
    vectors = keras.ops.normalize(encoder.get_layer("words").embeddings, axis=-1)
    of_words = tf.matmul(tf.gather(vectors, distinct), cell.kernel) + input_bias
    parents, words, sizes, ends = _tree(rows.with_flat_values(codes), tf.size(distinct))

    starts = tf.cumsum(sizes, exclusive=True)
    of_nodes = tf.TensorArray(tf.float32, tf.size(sizes), infer_shape=False)
    of_nodes = of_nodes.split(tf.gather(of_words, words), sizes)

    def descend(level: Any, above: tf.Tensor, states: tf.TensorArray) -> Any:
        before = tf.gather(above, parents[starts[level] :][: sizes[level]])
        of_state = tf.nn.bias_add(tf.matmul(before, recurrent_kernel), state_bias)
        after = _step(
            tf.reshape(of_nodes.read(level), tf.shape(of_state)), of_state, before
        )
        return level + 1, after, states.write(level + 1, after)

    root, shape = tf.zeros((1, cell.units)), tf.TensorShape([None, cell.units])
    states = tf.TensorArray(
        tf.float32, tf.size(sizes) + 1, infer_shape=False, element_shape=shape
    )
    *_, states = tf.while_loop(
        lambda level, *_: level < tf.size(sizes),
        descend,
        (0, root, states.write(0, root)),
        (tf.TensorShape([]), shape, None),
    )
    return tf.gather(states.concat(), ends)


def _step(of_word: tf.Tensor, of_state: tf.Tensor, before: tf.Tensor) -> tf.Tensor:
    word_update, word_reset, word_new = tf.split(of_word, 3, axis=1)
    state_update, state_reset, state_new = tf.split(of_state, 3, axis=1)
    new = tf.tanh(word_new + tf.sigmoid(word_reset + state_reset) * state_new)
    return new + tf.sigmoid(word_update + state_update) * (before - new)


def _tree(rows: tf.RaggedTensor, num_words: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """Builds the tree of all prefixes, with nodes numbered level by level from 1.

    Returns:
        Each node's parent, as its place in the level above, and its word; each
        level's size; and the node at which each row ends, or 0 for an empty row.
    """
    columns = tf.transpose(rows.to_tensor(-1))

    def grow(level: Any, places: Any, ends: Any, keys: Any, sizes: Any) -> Any:
        going_on = tf.where(columns[level] >= 0)
        pairs = tf.gather_nd(places * num_words + columns[level], going_on)
        new_keys, new_places = tf.unique(pairs)
        return (
            level + 1,
            tf.tensor_scatter_nd_update(places, going_on, new_places),
            tf.tensor_scatter_nd_update(ends, going_on, new_places + tf.size(keys) + 1),
            tf.concat([keys, new_keys], 0),
            tf.concat([sizes, [tf.size(new_keys)]], 0),
        )

    at_root, nothing = tf.zeros([rows.nrows()], tf.int32), tf.zeros([0], tf.int32)
    _, _, ends, keys, sizes = tf.while_loop(
        lambda level, *_: level < tf.shape(columns)[0],
        grow,
        (0, at_root, at_root, nothing, nothing),
        (tf.TensorShape([]), *[tf.TensorShape([None])] * 4),
    )
    return keys // num_words, keys % num_words, sizes, ends
