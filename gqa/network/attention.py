"""Attention of many questions over a few images, each of which is projected once."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from gqa.network.butd import PADDING_LOGIT, gate
from keras_constraints.experiments import xla_is_allowed

# The hidden layer has a vector for each question and region. So many questions'
# worth stays in the processor's cache.
_CHUNK_ROWS = 32


class Images(NamedTuple):
    regions: tf.Tensor
    projected: tf.Tensor
    # What brings a region to unit length, or 0 for padding.
    scales: tf.Tensor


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

        def backward(upstream: tf.Tensor) -> Any:
            ups, count = chunks(upstream), tf.shape(places)[0]

            def step(n: Any, to_images: Any, to_rows: Any, to_readout: Any) -> Any:
                chunk = tf.gather(projected, places[n]), *(i[n] for i in inputs)
                parts = chunk_gradients(*chunk, readout, ups[n])
                at = places[n][:, None]
                to_images = tf.tensor_scatter_nd_add(to_images, at, parts[0])
                to_rows = to_rows.write(n, parts[1])
                return n + 1, to_images, to_rows, to_readout + parts[2]

            to_rows = tf.TensorArray(tf.float32, count)
            start = 0, tf.zeros_like(projected), to_rows, tf.zeros_like(readout)
            _, to_images, to_rows, to_readout = tf.while_loop(
                lambda n, *_: n < count, step, start
            )
            to_rows = tf.ensure_shape(joined(to_rows.stack()), of_questions.shape)
            return to_images, to_rows, to_readout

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
