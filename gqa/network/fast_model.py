"""The same results as `butd`'s layers give, with no work done twice."""

from typing import Any

import keras
import tensorflow as tf

import keras_constraints as kc
from gqa.network import attention, prefixes
from gqa.network.butd import gate


class FastModel(kc.ConstrainedModel):
    """Projects each image once a batch, and encodes each question prefix once.

    Its shapes change with every batch, which rules out XLA and blocks of steps.
    """

    def call_encoder(self, inputs: Any, training: bool | None = False) -> tf.Tensor:
        return prefixes.encode(self.encoder, tf.cast(inputs, tf.int32))

    def prepare_side_input(self, values: Any) -> attention.Images:
        return attention.project(self.head, values)

    def call_head(
        self, embeddings: Any, side: list[Any], training: bool | None = False
    ) -> tf.Tensor:
        if not side or tf.is_tensor(side[0]):
            return super().call_head(embeddings, side, training)
        images = side[0]
        return scores_and_attention(self.head, embeddings, images.values, images.index)[
            0
        ]

    def save(self, *args: Any, **kwargs: Any) -> None:
        """Writes a plain `ConstrainedModel`, so that the file opens without `gqa`."""
        plain = kc.ConstrainedModel.from_config(self.get_config())
        plain.build_from_config(self.get_build_config())
        plain.set_weights(self.get_weights())
        if self.compiled:
            plain.compile_from_config(self.get_compile_config())
            if self.optimizer.built:
                plain.optimizer.set_weights(
                    [v.numpy() for v in self.optimizer.variables]
                )
        plain.save(*args, **kwargs)


def scores_and_attention(
    head: keras.Model, questions: tf.Tensor, images: attention.Images, index: tf.Tensor
) -> list[tf.Tensor]:
    """`index` gives each question's position among the projected `images`."""
    layer = head.get_layer
    seen, weights = attention.attend(head, questions, images, index)
    joint = gate(layer("question")(questions)) * gate(layer("image")(seen))
    return [layer("scores")(gate(layer("joint")(joint))), weights]
