"""Measures accuracy for outputs that are not one choice among classes."""

from typing import Any

import keras
from keras import ops

from keras_constraints import keras_internals


@keras.saving.register_keras_serializable("keras_constraints")
class RoundedAccuracy(keras.metrics.Mean):
    """Measures the share of rows whose every output rounds to its label.

    It suits integer regression, and exact match of several sigmoid outputs.
    """

    def __init__(self, name: str = "accuracy", dtype: str | None = None) -> None:
        super().__init__(name=name, dtype=dtype)
        keras_internals.set_metric_direction(self, "up")

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        rounded = ops.round(ops.cast(y_pred, self.dtype))
        labels = ops.reshape(ops.cast(y_true, self.dtype), ops.shape(rounded))
        same = ops.equal(rounded, labels)
        right = ops.all(same, axis=tuple(range(1, len(same.shape))))
        super().update_state(ops.cast(right, self.dtype), sample_weight)
