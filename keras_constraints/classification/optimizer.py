"""Adam for models that hold strings, which XLA cannot compile."""

from typing import Any

import keras
import tensorflow as tf

from keras_constraints import keras_internals


@keras.saving.register_keras_serializable("keras_constraints")
class FusedAdam(keras.optimizers.Adam):
    """Updates each weight in one operation, where Adam makes ten passes over it."""

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        if self.amsgrad or not isinstance(gradient, tf.Tensor):
            super().update_step(gradient, variable, learning_rate)
            return
        momentum, velocity = keras_internals.adam_moments(self, variable)
        values = learning_rate, self.iterations + 1, self.beta_1, self.beta_2
        rate, step, beta_1, beta_2, epsilon, gradient = (
            keras.ops.cast(value, variable.dtype)
            for value in (*values, self.epsilon, gradient)
        )
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=momentum.value.handle,
            v=velocity.value.handle,
            beta1_power=beta_1**step,
            beta2_power=beta_2**step,
            lr=rate,
            beta1=beta_1,
            beta2=beta_2,
            epsilon=epsilon,
            grad=gradient,
        )
