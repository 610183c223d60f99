"""Adds a loss that Keras lacks."""

from typing import Any

import keras
from keras import ops


@keras.saving.register_keras_serializable("keras_constraints")
class SmoothedCrossentropy(keras.losses.SparseCategoricalCrossentropy):
    """Computes sparse categorical cross-entropy with label smoothing.

    A model that is trained on few labels without it is sure of every answer, right or
    wrong. Phase 2 then cannot tell which row of a group to believe.

    Args:
        smoothing: The share of each label that is spread over all classes.
        **kwargs: Those of `SparseCategoricalCrossentropy`.
    """

    def __init__(self, smoothing: float = 0.02, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not 0 <= smoothing < 1:
            raise ValueError(f"`smoothing` must be from 0 to below 1, not {smoothing}.")
        self.smoothing = smoothing

    def call(self, y_true: Any, y_pred: Any) -> Any:
        config = super().get_config()
        from_logits, ignored = config["from_logits"], config["ignore_class"]
        count = y_pred.shape[-1]
        labels = ops.reshape(ops.cast(y_true, "int32"), ops.shape(y_pred)[:-1])
        losses = keras.losses.categorical_crossentropy(
            ops.one_hot(labels, count), y_pred, from_logits, self.smoothing
        )
        return losses if ignored is None else ops.where(labels == ignored, 0.0, losses)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "smoothing": self.smoothing}
