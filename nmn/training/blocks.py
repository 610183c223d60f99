"""Trains a network on many batches in each call."""

from typing import Any

import keras
import tensorflow as tf


class Blockwise(keras.Model):
    """Wraps a network for `fit` on blocks: batches, stacked along a first axis.

    Keras enters XLA once a step, which costs these networks more than the step.
    Here the loop over a block's batches is compiled along with it.
    """

    def __init__(self, network: keras.Model) -> None:
        super().__init__()
        self.network, self.built = network, True

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        return self.network(inputs, training=training)

    def train_step(self, block: Any) -> dict[str, Any]:
        train_on, (_, targets) = super().train_step, block

        def step(index: tf.Tensor) -> list[tf.Tensor]:
            train_on(keras.tree.map_structure(lambda tensor: tensor[index], block))
            return [index + 1]

        count = targets.shape[0]
        tf.while_loop(lambda index: index < count, step, [0], parallel_iterations=1)
        return self.get_metrics_result()
