"""Phase 2's default optimizer: a fresh one with phase 1's settings."""

from typing import Any

import keras
import numpy as np
from keras.callbacks import LearningRateScheduler, ReduceLROnPlateau
from keras.optimizers.schedules import CosineDecay, LearningRateSchedule

from keras_constraints import keras_internals
from keras_constraints.backend.tensorflow.replicas import inner_optimizer
from keras_constraints.callbacks.training_count import TrainingCount


def optimizer_like(
    optimizer: keras.Optimizer,
    trained: TrainingCount,
    share: float,
    steps: int,
    callbacks: list[Any],
) -> keras.Optimizer:
    """A fresh optimizer, whose rate decays over `steps` from a share of this one's."""
    original = inner_optimizer(optimizer)
    if hasattr(original, "optimizers"):
        raise ValueError(
            f"Phase 2 cannot copy a {type(original).__name__}, which is tied to phase "
            "1's weights. Pass another, as in `optimizer=keras.optimizers.Adam()`."
        )
    config = keras_internals.config_at_rate(original, _peak_rate(original, trained))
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


def _peak_rate(optimizer: keras.Optimizer, trained: TrainingCount) -> float:
    """The highest learning rate so far."""
    rate = keras_internals.learning_rate(optimizer)
    # A schedule counts batches, even those whose gradients are only accumulated.
    steps = int(keras_internals.step_counter(optimizer).numpy())
    if not isinstance(rate, LearningRateSchedule):
        now = float(keras.ops.convert_to_numpy(optimizer.learning_rate))
        return max(now, trained.peak_rate) if steps else now
    seen = np.geomspace(1, steps + 1, 50) - 1
    dtype = optimizer.iterations.dtype
    return max(float(rate(keras.ops.cast(step, dtype))) for step in seen)
