"""A BERT-style transformer that pools its tokens into one vector."""

from typing import Any

import keras
import tensorflow as tf

from keras_constraints.pretrained import block

# Attention takes memory in the square of the length, so a large batch goes in parts.
ROWS_AT_ONCE = 32
# The weights of a block, each with a kernel or scale, and a bias.
PARTS = "query", "key", "value", "merge", "norm_1", "expand", "contract", "norm_2"


@keras.saving.register_keras_serializable("keras_constraints")
class SentenceTransformer(keras.Layer):
    """Maps token ids, padded with -1, to a vector for each row.

    It is one layer, as a stack of stock ones takes many times as long to export.

    Args:
        relative: Whether attention has a bias for the distance between two tokens.
        pooling: "mean" of the tokens, or "cls" for the first.
        normalize: Whether the vectors have length 1.
    """

    def __init__(
        self,
        num_tokens: int,
        max_tokens: int,
        width: int,
        inner_width: int,
        num_blocks: int,
        num_heads: int,
        epsilon: float,
        dropout: float,
        relative: bool,
        pooling: str,
        normalize: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.max_tokens, self.width, self.num_heads = max_tokens, width, num_heads
        self.epsilon, self.dropout, self.relative = epsilon, dropout, relative
        self.pooling, self.normalize = pooling, normalize

        def weight(name: str, *shape: int, trainable: bool = True) -> Any:
            return self.add_weight(shape, "zeros", trainable=trainable, name=name)

        def affine(name: str, *shape: int) -> list[Any]:
            return [weight(f"{name}_kernel", *shape), weight(f"{name}_bias", shape[-1])]

        # Most of the weights are here, and a few texts would move only a few of them.
        self.tokens = weight("tokens", num_tokens, width, trainable=False)
        self.positions = weight("positions", max_tokens, width)
        self.first_norm = affine("norm", width)
        shapes: dict[str, tuple[int, ...]] = dict.fromkeys(PARTS, (width, width))
        shapes.update(expand=(width, inner_width), contract=(inner_width, width))
        shapes.update(norm_1=(width,), norm_2=(width,))
        self.blocks = [
            [affine(f"{part}_{number}", *shapes[part]) for part in PARTS]
            for number in range(num_blocks)
        ]
        if relative:
            self.distances = weight("distances", 2 * max_tokens - 1, num_heads)
        self.seeds = keras.random.SeedGenerator()
        self.supports_jit, self.built = False, True

    def call(self, ids: Any, training: bool | None = None) -> Any:
        if training and self.trainable:
            return self._encode(ids, self.dropout)
        # Rows of like length go together, so that little of the work is on padding.
        lengths = tf.reduce_sum(tf.cast(ids >= 0, tf.int32), axis=1)
        order = tf.argsort(lengths)

        def encode_part(start: Any, vectors: Any) -> tuple[Any, Any]:
            rows = order[start : start + ROWS_AT_ONCE]
            part = self._encode(tf.gather(ids[:, : lengths[rows[-1]]], rows), 0.0)
            vectors = tf.tensor_scatter_nd_update(vectors, rows[:, None], part)
            return start + ROWS_AT_ONCE, vectors

        def has_rows(start: Any, _: Any) -> Any:
            return start < tf.size(order)

        state = 0, tf.zeros([tf.size(order), self.width], self.compute_dtype)
        return tf.while_loop(has_rows, encode_part, state, parallel_iterations=1)[1]

    def compute_output_spec(self, ids: Any, training: Any = None) -> Any:
        return keras.KerasTensor((None, self.width), self.compute_dtype)

    def _encode(self, ids: tf.Tensor, dropout: float) -> tf.Tensor:
        def drop(x: Any) -> Any:
            return keras.random.dropout(x, dropout, seed=self.seeds) if dropout else x

        # Only attention needs padding, so the other steps get no rows for it.
        places = tf.cast(tf.where(ids >= 0), tf.int32)
        length = tf.shape(ids)[1]
        bias = tf.cast(ids[:, None, None] < 0, self.compute_dtype) * block.MASKED
        if self.relative:
            distances = tf.range(length) - tf.range(length)[:, None]
            by_distance = tf.gather(self.distances, distances + self.max_tokens - 1)
            bias += tf.transpose(by_distance, [2, 0, 1])
        x = tf.gather(self.tokens, tf.maximum(ids, 0)) + self.positions[:length]
        x = block.layer_norm(tf.gather_nd(x, places), self.first_norm, self.epsilon)
        x = drop(x)
        sequences = block.Sequences(tf.shape(ids), self.num_heads, places)
        attend = sequences.self_attention(bias)
        for parts in self.blocks:
            x = block.transformer_block(x, parts, [attend], self.epsilon, dropout=drop)
        if self.pooling == "cls":
            firsts = x * tf.cast(places[:, 1:] == 0, x.dtype)
            vectors = tf.math.segment_sum(firsts, places[:, 0])
        else:
            vectors = tf.math.segment_mean(x, places[:, 0])
        return tf.math.l2_normalize(vectors, axis=1) if self.normalize else vectors
