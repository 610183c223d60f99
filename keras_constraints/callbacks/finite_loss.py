"""Stops training at a NaN or an infinity, and says where it came from."""

import math
from typing import Any

import keras
import numpy as np

from keras_constraints.data import arrays

SPREAD = "embedding_spread"
_OWN_TERMS = (
    "task agreement consistency balance order taught confidence embedding_match "
    "output_match"
)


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
        terms, advice = _blame(logs)
        values = ", ".join(f"{name} is {logs[name]}" for name in terms)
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


def _blame(logs: dict[str, Any]) -> tuple[list[str], str]:
    broken = [name for name, value in logs.items() if not np.isfinite(value).all()]
    terms = [name for name in broken if name.endswith("_loss")]
    if SPREAD in broken or not terms:
        return terms or ["loss"], (
            "Look for NaN or infinity in the data, or lower the learning rate."
        )
    # Phase 1 finds the task loss by subtracting these, so theirs is the fault.
    own = _OWN_TERMS.split()
    added = [name for name in terms if name.removesuffix("_loss") not in own]
    return added or terms, (
        "Check that term's weight and formula, look for NaN or infinity in the data, "
        "partners included, or lower the learning rate."
    )
