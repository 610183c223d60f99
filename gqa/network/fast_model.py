"""The same results as `butd`'s layers give, with no work done twice."""

from typing import Any

import tensorflow as tf

import keras_constraints as kc
from gqa.network import attention, prefixes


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
        images, index = side[0].values, side[0].index
        return attention.answer(self.head, embeddings, images, index)[0]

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
