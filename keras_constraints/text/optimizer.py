"""Adam for models that hold strings, which XLA cannot compile whole."""

from typing import Any

import keras
import tensorflow as tf

from keras_constraints.backend.xla import xla_is_allowed

# Below this, compiling takes longer than it saves.
MIN_FUSED_VALUES = 2**19


@keras.saving.register_keras_serializable("keras_constraints")
class FusedAdam(keras.optimizers.Adam):
    """Updates each large matrix in one pass over memory, where Adam makes ten."""

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        def update(gradient: Any, rate: Any) -> None:
            keras.optimizers.Adam.update_step(self, gradient, variable, rate)

        is_large = variable.shape.num_elements() >= MIN_FUSED_VALUES
        if is_large and isinstance(gradient, tf.Tensor) and not tf.executing_eagerly():
            update = tf.function(update, jit_compile=xla_is_allowed())
        update(gradient, tf.convert_to_tensor(learning_rate))
