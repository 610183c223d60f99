"""Carries phase 1's optimizer settings and callbacks over to phase 2."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras.callbacks import CSVLogger, LearningRateScheduler, ReduceLROnPlateau
from keras.optimizers.schedules import CosineDecay, LearningRateSchedule

_DECAY_EXCLUSIONS = "_exclude_from_weight_decay", "_exclude_from_weight_decay_pattern"


def optimizer_like(
    model: keras.Model, share: float, steps: int, callbacks: list[Any]
) -> keras.Optimizer:
    """A fresh optimizer like the model's, at this share of its peak rate."""
    original = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    config = _config(original)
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
    for name in _DECAY_EXCLUSIONS:
        if hasattr(original, name):
            setattr(fresh, name, getattr(original, name))
    return fresh


def continued_callbacks(model: Any, callbacks: list[Any]) -> list[Any]:
    """The callbacks, such that none of them writes over what it logged in phase 1."""
    steps = model._steps_trained

    def advance(logs: Any) -> None:
        # TensorBoard counts batches from 0 in each `fit`.
        for callback in callbacks:
            if isinstance(callback, keras.callbacks.TensorBoard):
                callback._global_train_batch = steps

    own_files = [
        _beside(c) if isinstance(c, CSVLogger) and c.model is model else c
        for c in callbacks
    ]
    return [*own_files, keras.callbacks.LambdaCallback(on_train_begin=advance)]


def _beside(logger: CSVLogger) -> CSVLogger:
    """Phase 2 has other columns, so it needs another file."""
    path = Path(logger.filename)
    return CSVLogger(path.with_stem(f"{path.stem}-phase2"), logger.sep, logger.append)


def _config(optimizer: keras.Optimizer) -> dict[str, Any]:
    """The optimizer's config, with the highest rate so far in place of a schedule."""
    rate = optimizer._learning_rate
    if not callable(rate):
        return optimizer.get_config()
    if isinstance(rate, LearningRateSchedule):
        seen = np.geomspace(1, int(optimizer.iterations.numpy()) + 1, 50) - 1
        dtype = optimizer.iterations.dtype
        peak = max(float(rate(keras.ops.cast(step, dtype))) for step in seen)
    else:
        peak = float(rate())
    # A user's own schedule need not be serializable, so it steps aside.
    optimizer._learning_rate = keras.ops.convert_to_tensor(peak)
    try:
        return optimizer.get_config()
    finally:
        optimizer._learning_rate = rate
