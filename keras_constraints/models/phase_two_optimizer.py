"""Phase 2's default optimizer: a fresh one with phase 1's settings."""

from typing import Any

import keras
import numpy as np
from keras.callbacks import LearningRateScheduler, ReduceLROnPlateau
from keras.optimizers.schedules import CosineDecay, LearningRateSchedule

from keras_constraints import keras_internals
from keras_constraints.backend.tensorflow.replicas import inner_optimizer


def optimizer_like(
    optimizer: keras.Optimizer, share: float, steps: int, callbacks: list[Any]
) -> keras.Optimizer:
    """A fresh optimizer, whose rate decays over `steps` from a share of this one's."""
    original = inner_optimizer(optimizer)
    config = keras_internals.config_at_rate(original, _peak_rate(original))
    peak = share * config["learning_rate"]
    if any(isinstance(c, LearningRateScheduler | ReduceLROnPlateau) for c in callbacks):
        # These set the rate, which Keras forbids under a schedule.
        config["learning_rate"] = peak
    else:
        # A fresh optimizer's first steps are large, and would undo phase 1's fine work.
        warmup = max(steps // 20, 1)
        config["learning_rate"] = CosineDecay(
            peak / warmup,
            max(steps - warmup, 1),
            warmup_target=peak,
            warmup_steps=warmup,
        )
    fresh = type(original).from_config(config)
    keras_internals.copy_decay_exclusions(original, fresh)
    return fresh


def _peak_rate(optimizer: keras.Optimizer) -> float:
    """The highest learning rate so far."""
    rate = keras_internals.learning_rate(optimizer)
    if not isinstance(rate, LearningRateSchedule):
        return float(keras.ops.convert_to_numpy(optimizer.learning_rate))
    steps = int(keras.ops.convert_to_numpy(optimizer.iterations))
    seen = np.geomspace(1, steps + 1, 50) - 1
    dtype = optimizer.iterations.dtype
    return max(float(rate(keras.ops.cast(step, dtype))) for step in seen)
