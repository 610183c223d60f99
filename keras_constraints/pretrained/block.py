"""The transformer block of every pretrained model, for text and for pictures.

Tokens are the rows of a matrix, whichever sequence they belong to. A part of a block
is a pair of a kernel or scale, and a bias. Products are computed in the kernel's type,
which may be narrower than the tokens'.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

__all__ = ["MASKED", "Sequences", "dense", "layer_norm", "transformer_block"]

Tensor = Any
# Takes the tokens and the parts for queries, keys and values, and mixes the values.
Attend = Callable[..., Tensor]
MASKED = -1e4


def transformer_block(
    x: Tensor,
    parts: Sequence[Any],
    attentions: Sequence[Attend],
    epsilon: float,
    norm_first: bool = False,
    dropout: Callable[[Tensor], Tensor] = lambda x: x,
) -> Tensor:
    """Applies each attention and then the feed-forward layers, with residuals.

    Args:
        parts: For each attention its query, key, value, output and norm. Then the
            two feed-forward layers and their norm.
        norm_first: Whether to normalize each step's input (ViT) or result (BERT).
    """

    def read(x: Tensor, norm: Any) -> Tensor:
        return layer_norm(x, norm, epsilon) if norm_first else x

    def add(x: Tensor, change: Tensor, norm: Any) -> Tensor:
        x += dropout(tf.cast(change, x.dtype))
        return x if norm_first else layer_norm(x, norm, epsilon)

    for attend in attentions:
        query, key, value, output, norm, *parts = parts
        x = add(x, dense(attend(read(x, norm), query, key, value), output), norm)
    expand, contract, norm = parts
    return add(x, dense(tf.nn.gelu(dense(read(x, norm), expand)), contract), norm)


def dense(x: Tensor, part: Any) -> Tensor:
    kernel, bias = map(tf.convert_to_tensor, part)
    return tf.nn.bias_add(tf.matmul(tf.cast(x, kernel.dtype), kernel), bias)


def layer_norm(x: Tensor, part: Any, epsilon: float) -> Tensor:
    x -= tf.reduce_mean(x, 1, keepdims=True)
    x *= tf.math.rsqrt(tf.reduce_mean(x * x, 1, keepdims=True) + epsilon)
    return x * part[0] + part[1]


class Sequences:
    """Says which sequence each token is in, and arranges the tokens for attention.

    Args:
        shape: The number of sequences, and their padded length.
        places: Each token's sequence and position, if the padding has no rows.
            It is then filled with another token, which a bias must mask.
    """

    def __init__(self, shape: Any, num_heads: int, places: Tensor = None) -> None:
        self.shape, self.num_heads, self.places = shape, num_heads, places
        if places is not None:
            # With these, one lookup both pads the tokens and transposes their heads.
            heads, numbers = tf.range(num_heads), tf.range(tf.shape(places)[0])
            tokens = tf.scatter_nd(places, numbers, [shape[0], shape[1]])
            self._sources = _cells(tokens[:, None], heads[:, None])
            self._targets = _cells(places[:, :1], heads, places[:, 1:])

    def split(self, x: Tensor) -> Tensor:
        """Turns (tokens, width) into (sequences, heads, length, width of a head)."""
        head = self.num_heads, x.shape[1] // self.num_heads
        if self.places is not None:
            return tf.gather_nd(tf.reshape(x, [-1, *head]), self._sources)
        x = tf.reshape(x, [self.shape[0], self.shape[1], *head])
        return tf.transpose(x, [0, 2, 1, 3])

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor = None
    ) -> tuple[Tensor, Tensor]:
        """Returns each token's mix of the split `values`, and the attention weights."""
        width = queries.shape[1]
        queries = self.split(queries * (width // self.num_heads) ** -0.5)
        # oneDNN wakes its threads for any size, which costs a text more than the work.
        is_text = self.places is not None and queries.dtype == tf.float32
        multiply = _plain_product if is_text else tf.matmul
        scores = multiply(queries, keys, adjoint_b=True)
        if bias is not None:
            scores += tf.cast(bias, scores.dtype)
        weights = _plain_softmax(scores) if is_text else tf.nn.softmax(scores)
        mixed = multiply(weights, values)
        if self.places is None:
            mixed = tf.transpose(mixed, [0, 2, 1, 3])
        else:
            mixed = tf.gather_nd(mixed, self._targets)
        return tf.reshape(mixed, [-1, width]), weights

    def self_attention(self, bias: Tensor = None) -> Attend:
        def attend(x: Tensor, query: Any, *others: Any) -> Tensor:
            keys, values = (self.split(dense(x, part)) for part in others)
            return self.attend(dense(x, query), keys, values, bias)[0]

        return attend


def _cells(*coordinates: Tensor) -> Tensor:
    """Broadcasts a coordinate for each axis into indices for `tf.gather_nd`."""
    zeros = 0 * sum(coordinates)
    return tf.stack([zeros + one for one in coordinates], -1)


def _plain_product(a: Tensor, b: Tensor, adjoint_b: bool = False) -> Tensor:
    return tf.raw_ops.BatchMatMulV3(x=a, y=b, Tout=a.dtype, adj_y=adjoint_b)


def _plain_softmax(scores: Tensor) -> Tensor:
    odds = tf.exp(scores - tf.stop_gradient(tf.reduce_max(scores, -1, keepdims=True)))
    return odds / tf.reduce_sum(odds, -1, keepdims=True)
