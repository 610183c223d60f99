"""Chooses the `Trainer` of the backend that Keras runs on."""

from typing import TYPE_CHECKING

import keras

if TYPE_CHECKING or keras.config.backend() not in ("jax", "torch"):
    from keras_constraints.backend.tensorflow.trainer import Trainer
elif keras.config.backend() == "jax":
    from keras_constraints.backend.jax import Trainer
else:
    from keras_constraints.backend.torch import Trainer

__all__ = ["Trainer"]
