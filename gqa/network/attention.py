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
    projected = tf.reshape(
        tf.matmul(flat, kernel), (-1, tf.shape(regions)[1], kernel.shape[1])
    )
    lengths = tf.math.reduce_euclidean_norm(regions, axis=-1)
    scales = 1 / tf.maximum(lengths, keras.config.epsilon())
    return Images(regions, projected, tf.where(lengths > 0, scales, 0.0))


def attend(
    head: keras.Model, questions: tf.Tensor, images: Images, index: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The weighted sum of unit-length regions, and the weights."""
    scales = tf.gather(images.scales, index)
    of_questions = head.get_layer("attention_question")(questions)
    readout = head.get_layer("attention_logits").kernel[:, 0]
    logits = _logits(images.projected, of_questions, readout, index, scales)
    weights = tf.nn.softmax(tf.where(scales > 0, logits, PADDING_LOGIT))
    return _weighted_sums(weights * scales, images.regions, index), weights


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
        padded = tf.pad(
            values, [[0, -rows % _CHUNK_ROWS], *[[0, 0]] * (len(values.shape) - 1)]
        )
        return tf.reshape(
            padded, tf.concat([[-1, _CHUNK_ROWS], tf.shape(values)[1:]], 0)
        )

    def joined(values: tf.Tensor) -> tf.Tensor:
        return tf.reshape(values, (-1, tf.shape(values)[-1]))[:rows]

    @tf.custom_gradient
    def run(projected: Any, of_questions: Any, readout: Any) -> Any:
        places, *inputs = map(chunks, (index, scales, of_questions))

        def forward(chunk: Any) -> tf.Tensor:
            return chunk_logits(tf.gather(projected, chunk[0]), *chunk[1:], readout)

        def backward(upstream: tf.Tensor) -> Any:
            ups = chunks(upstream)

            def step(
                n: Any, to_projected: Any, to_questions: Any, to_readout: Any
            ) -> Any:
                parts = chunk_gradients(
                    tf.gather(projected, places[n]),
                    *(i[n] for i in inputs),
                    readout,
                    ups[n],
                )
                return (
                    n + 1,
                    tf.tensor_scatter_nd_add(
                        to_projected, places[n][:, None], parts[0]
                    ),
                    to_questions.write(n, parts[1]),
                    to_readout + parts[2],
                )

            count = tf.shape(places)[0]
            start = (
                tf.zeros_like(projected),
                tf.TensorArray(tf.float32, count),
                tf.zeros_like(readout),
            )
            _, to_projected, to_questions, to_readout = tf.while_loop(
                lambda n, *_: n < count, step, (0, *start)
            )
            to_questions = joined(to_questions.stack())
            return (
                to_projected,
                tf.ensure_shape(to_questions, of_questions.shape),
                to_readout,
            )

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
