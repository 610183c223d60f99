"""Stops training at a NaN or an infinity, and says where it came from."""

import math
from typing import Any

import keras
import numpy as np

from keras_constraints.data import arrays

SPREAD = "embedding_spread"
# The metrics beside the constraints' own. Saved models hold them in this order.
LOGGED_TERMS = (
    "task_loss regularizer_loss agreement_loss embedding_match_loss output_match_loss "
    f"{SPREAD} consistency_loss balance_loss order_loss taught_loss confidence_loss"
).split()


class FiniteLoss(keras.callbacks.Callback):
    """Raises an error that names the loss term or the weight at fault.

    Args:
        x: The inputs, which are searched only then: an unused row may hold a NaN.
    """

    def __init__(self, x: Any) -> None:
        super().__init__()
        self._x = x

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if math.isfinite(logs.get("loss", 0)):
            return
        broken = [name for name, value in logs.items() if not np.isfinite(value).all()]
        terms = [name for name in broken if name.endswith("_loss")]
        advice = "Look for NaN or infinity in the data, or lower the learning rate."
        if terms and SPREAD not in broken:
            # Phase 1 finds the task loss by subtracting these, so theirs is the fault.
            others = set(LOGGED_TERMS) - {"regularizer_loss"}
            terms = [name for name in terms if name not in others] or terms
            advice = (
                "Check that term's weight and formula, look for NaN or infinity in the "
                "data, partners included, or lower the learning rate."
            )
        values = ", ".join(f"{name} is {logs[name]}" for name in terms or ["loss"])
        raise FloatingPointError(
            f"Training stopped in epoch {self._epoch + 1}, by step {batch + 1}: "
            f"{values}. {self._blame_input() or advice}"
        )

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if name := non_finite_weight(self.model):
            advice = self._blame_input() or (
                "Look for NaN or infinity in the data, or for a root or logarithm of "
                "zero, or lower the learning rate."
            )
            raise FloatingPointError(
                f"Training stopped after epoch {epoch + 1}: every loss term is finite, "
                f"but the last gradient made {name} NaN or infinite. {advice}"
            )

    def _blame_input(self) -> str | None:
        if (row := arrays.non_finite_row(self._x)) is None:
            return None
        return (
            f"There is NaN or infinity in the data, as in row {row} of `x`. Fill in "
            "such values, or leave their rows out."
        )


def non_finite_weight(model: keras.Model) -> str | None:
    for weight in model.weights:
        # A constant, such as a mask, may be infinite on purpose.
        is_broken = (lambda v: ~np.isfinite(v)) if weight.trainable else np.isnan
        if "float" in weight.dtype and is_broken(weight.numpy()).any():
            return weight.path
    return None
