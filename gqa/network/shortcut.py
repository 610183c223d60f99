"""The model's results from its own weights, with no work done twice."""

from typing import Any

import keras
import tensorflow as tf

from gqa.network import attention, prefixes
from gqa.network.butd import gate


class Shortcut:
    """What `ConstrainedModel` runs in place of `butd`'s layers."""

    def __init__(self, encoder: keras.Model, head: keras.Model) -> None:
        self._encoder, self._head = encoder, head

    def encode(self, tokens: tf.Tensor) -> tf.Tensor:
        return prefixes.encode(self._encoder, tf.cast(tokens, tf.int32))

    def prepare(self, regions: tf.Tensor) -> attention.Images:
        return attention.project(self._head, regions)

    def head(self, embeddings: tf.Tensor, side: list[Any]) -> tf.Tensor:
        return self.scores_and_attention(embeddings, side[0].values, side[0].index)[0]

    def scores_and_attention(
        self, questions: tf.Tensor, images: attention.Images, index: tf.Tensor
    ) -> list[tf.Tensor]:
        layer = self._head.get_layer
        seen, weights = attention.attend(self._head, questions, images, index)
        joint = gate(layer("question")(questions)) * gate(layer("image")(seen))
        return [layer("scores")(gate(layer("joint")(joint))), weights]
