"""Computes what `butd`'s layers do, with no work done twice.

Each image is projected once for all of its questions. The GRU runs once for each
distinct beginning of a question, and not on padding.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

import keras_constraints as kc
from gqa.network.butd import PADDING_LOGIT, gate
from gqa.text import PADDING
from keras_constraints.experiments import xla_is_allowed

# The hidden layer has a vector for each question and region. So many questions'
# worth stays in the processor's cache.
_CHUNK_ROWS = 32


class Images(NamedTuple):
    regions: tf.Tensor
    projected: tf.Tensor
    # What brings a region to unit length, or 0 for padding.
    scales: tf.Tensor


class FastModel(kc.ConstrainedModel):
    """Trains and predicts with this module's functions in place of the layers.

    Its shapes change with every batch, which rules out XLA and blocks of steps.
    """

    def call_encoder(self, inputs: Any, training: bool | None = False) -> tf.Tensor:
        return encode(self.encoder, tf.cast(inputs, tf.int32))

    def prepare_side_input(self, values: Any) -> Images:
        return project(self.head, values)

    def call_head(
        self, embeddings: Any, side: list[Any], training: bool | None = False
    ) -> tf.Tensor:
        if not side or tf.is_tensor(side[0]):
            return super().call_head(embeddings, side, training)
        images, index = side[0].values, side[0].index
        return answer(self.head, embeddings, images, index)[0]

    def save(self, *args: Any, **kwargs: Any) -> None:
        """Writes a plain `ConstrainedModel`, so that the file opens without `gqa`."""
        plain = kc.ConstrainedModel.from_config(self.get_config())
        plain.build_from_config(self.get_build_config())
        plain.set_weights(self.get_weights())
        if self.compiled:
            plain.compile_from_config(self.get_compile_config())
            if self.optimizer.built:
                values = [variable.numpy() for variable in self.optimizer.variables]
                plain.optimizer.set_weights(values)
        plain.save(*args, **kwargs)


class Ensemble:
    """Averages the scores and the attention of several trained models."""

    def __init__(self, models: Sequence[Any]) -> None:
        self._models = models
        self._traced = tf.function(self._average, autograph=False)

    def __call__(
        self, tokens: np.ndarray, regions: np.ndarray | None, index: np.ndarray
    ) -> list[Any]:
        """Returns the scores, and given regions and their index, the attention."""
        arrays = [tokens] if regions is None else [tokens, regions, index]
        # One trace serves any number of rows.
        specs = [tf.TensorSpec((None, *a.shape[1:]), a.dtype) for a in arrays]
        run = self._traced.get_concrete_function(*specs)
        return [part.numpy() for part in run(*map(tf.constant, arrays))]

    def _average(self, tokens: Any, regions: Any = None, index: Any = None) -> Any:
        outputs = []
        for model in self._models:
            questions = encode(model.encoder, tf.cast(tokens, tf.int32))
            if regions is None:
                outputs.append([model.head(questions)])
            else:
                images = project(model.head, tf.cast(regions, tf.float32))
                outputs.append(answer(model.head, questions, images, index))
        return [tf.add_n(parts) / len(parts) for parts in zip(*outputs, strict=True)]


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
        of_word = tf.reshape(of_nodes.read(level), tf.shape(of_state))
        after = _step(of_word, of_state, before)
        return level + 1, after, states.write(level + 1, after)

    root, shape = tf.zeros((1, cell.units)), tf.TensorShape([None, cell.units])
    states = tf.TensorArray(
        tf.float32, tf.size(sizes) + 1, infer_shape=False, element_shape=shape
    )
    start, shapes = (0, root, states.write(0, root)), (tf.TensorShape([]), shape, None)
    *_, states = tf.while_loop(
        lambda level, *_: level < tf.size(sizes), descend, start, shapes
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
        places = tf.tensor_scatter_nd_update(places, going_on, new_places)
        nodes = new_places + tf.size(keys) + 1
        ends = tf.tensor_scatter_nd_update(ends, going_on, nodes)
        keys, size = tf.concat([keys, new_keys], 0), tf.size(new_keys)
        return level + 1, places, ends, keys, tf.concat([sizes, [size]], 0)

    at_root, nothing = tf.zeros([rows.nrows()], tf.int32), tf.zeros([0], tf.int32)
    start = 0, at_root, at_root, nothing, nothing
    shapes = tf.TensorShape([]), *[tf.TensorShape([None])] * 4
    _, _, ends, keys, sizes = tf.while_loop(
        lambda level, *_: level < tf.shape(columns)[0], grow, start, shapes
    )
    return keys // num_words, keys % num_words, sizes, ends


def project(head: keras.Model, regions: tf.Tensor) -> Images:
    kernel = head.get_layer("attention_regions").kernel
    flat = tf.reshape(regions, (-1, kernel.shape[0]))
    shape = -1, tf.shape(regions)[1], kernel.shape[1]
    projected = tf.reshape(tf.matmul(flat, kernel), shape)
    lengths = tf.math.reduce_euclidean_norm(regions, axis=-1)
    scales = 1 / tf.maximum(lengths, keras.config.epsilon())
    return Images(regions, projected, tf.where(lengths > 0, scales, 0.0))


def answer(
    head: keras.Model, questions: tf.Tensor, images: Images, index: tf.Tensor
) -> list[tf.Tensor]:
    """Returns the head's scores and attention. `index` gives each question's image."""
    layer, scales = head.get_layer, tf.gather(images.scales, index)
    of_questions = layer("attention_question")(questions)
    readout = layer("attention_logits").kernel[:, 0]
    logits = _logits(images.projected, of_questions, readout, index, scales)
    weights = tf.nn.softmax(tf.where(scales > 0, logits, PADDING_LOGIT))
    seen = _weighted_sums(weights * scales, images.regions, index)
    joint = gate(layer("question")(questions)) * gate(layer("image")(seen))
    return [layer("scores")(gate(layer("joint")(joint))), weights]


def _logits(
    projected: tf.Tensor,
    of_questions: tf.Tensor,
    readout: tf.Tensor,
    index: tf.Tensor,
    scales: tf.Tensor,
) -> tf.Tensor:
    """Goes chunk by chunk, and finds the hidden layer again for the gradient."""
    rows, use_xla = tf.size(index), xla_is_allowed()
    chunk_logits = _traced(_chunk_logits, use_xla)
    chunk_gradients = _traced(_chunk_gradients, use_xla)

    def chunks(values: tf.Tensor) -> tf.Tensor:
        padding = [[0, -rows % _CHUNK_ROWS], *[[0, 0]] * (len(values.shape) - 1)]
        shape = tf.concat([[-1, _CHUNK_ROWS], tf.shape(values)[1:]], 0)
        return tf.reshape(tf.pad(values, padding), shape)

    def joined(values: tf.Tensor) -> tf.Tensor:
        return tf.reshape(values, (-1, tf.shape(values)[-1]))[:rows]

    @tf.custom_gradient
    def run(projected: Any, of_questions: Any, readout: Any) -> Any:
        places, *inputs = map(chunks, (index, scales, of_questions))

        def forward(chunk: Any) -> tf.Tensor:
            return chunk_logits(tf.gather(projected, chunk[0]), *chunk[1:], readout)

        def gradients(chunk: Any) -> Any:
            own, *others, upstream = chunk
            own = tf.gather(projected, own)
            return tuple(chunk_gradients(own, *others, readout, upstream))

        def backward(upstream: tf.Tensor) -> Any:
            parts = places, *inputs, chunks(upstream)
            found = tf.map_fn(gradients, parts, fn_output_signature=(tf.float32,) * 3)
            to_images, to_rows, to_readout = found
            count = tf.shape(projected)[0]
            to_images = tf.math.unsorted_segment_sum(to_images, places, count)
            to_rows = tf.ensure_shape(joined(to_rows), of_questions.shape)
            return to_images, to_rows, tf.reduce_sum(to_readout, axis=0)

        logits = tf.map_fn(forward, (places, *inputs), fn_output_signature=tf.float32)
        return joined(logits), backward

    return run(projected, of_questions, readout)


@functools.cache
def _traced(function: Callable[..., Any], use_xla: bool) -> Any:
    return tf.function(function, jit_compile=use_xla, autograph=False)


def _chunk_logits(projected: Any, scales: Any, of_questions: Any, readout: Any) -> Any:
    hidden = gate(projected * scales[..., None] + of_questions[:, None])
    return tf.reduce_sum(hidden * readout, axis=-1)


def _chunk_gradients(
    projected: Any, scales: Any, of_questions: Any, readout: Any, upstream: Any
) -> Any:
    sources = [projected, of_questions, readout]
    with tf.GradientTape() as tape:
        tape.watch(sources)
        logits = _chunk_logits(projected, scales, of_questions, readout)
    return tape.gradient(logits, sources, upstream)


def _weighted_sums(weights: Any, regions: Any, index: Any) -> tf.Tensor:
    """Lays the weights out by image, which spares each row a copy of its regions."""
    order = tf.argsort(index, stable=True)
    ordered = tf.gather(index, order)
    ranks = tf.range(tf.size(index)) - tf.searchsorted(ordered, ordered)
    slots = tf.stack([index, tf.gather(ranks, tf.math.invert_permutation(order))], 1)
    shape = tf.shape(regions)[0], tf.reduce_max(ranks) + 1, tf.shape(regions)[1]
    sums = tf.gather_nd(tf.matmul(tf.scatter_nd(slots, weights, shape), regions), slots)
    return tf.ensure_shape(sums, (None, regions.shape[-1]))
