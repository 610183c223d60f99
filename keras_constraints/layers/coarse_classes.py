"""Adds coarse classes to a softmax over fine ones, such that both agree."""

from typing import Any

import keras
import numpy as np
from keras import ops

# By how much a decision wins. It is several rounding errors in float32.
_MARGIN = 1e-6


@keras.saving.register_keras_serializable("keras_constraints")
class CoarseClasses(keras.Layer):
    """Turns a softmax over fine classes into two outputs, fine and coarse, that agree.

    A coarse class has the sum of its fine classes' probabilities, so a loss on it
    teaches them from rows that have only a coarse label. The most probable fine class
    always lies in the most probable coarse one. Where it would not, the best one that
    does is raised until it just wins, and the row is scaled to sum to 1.

    Args:
        parents: For each column of the softmax, the number of its coarse class.

    Example:
        >>> fine, coarse = CoarseClasses([0, 1, 1])(ops.array([[0.25, 0.5, 0.25]]))
        >>> coarse.numpy().tolist()
        [[0.25, 0.75]]
    """

    def __init__(self, parents: Any, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        given = np.asarray(parents)
        if given.ndim != 1 or given.dtype.kind not in "iu" or given.min() < 0:
            raise ValueError(
                "`parents` must list each fine class's coarse class as a number from "
                f"0, such as [0, 0, 1]. Received: {parents!r:.80}"
            )
        self.parents = given.astype("int32")
        self.input_spec = keras.InputSpec(ndim=2, axes={-1: len(given)})

    def call(self, inputs: Any) -> tuple[Any, Any]:
        fine, count = ops.cast(inputs, "float32"), int(self.parents.max()) + 1
        sums = ops.segment_sum(ops.transpose(fine), self.parents, count)
        coarse = ops.transpose(sums)
        is_winner = _first_highest(coarse)
        inside = ops.take(is_winner, self.parents, axis=1)
        is_best = _first_highest(ops.where(inside, fine, -1.0))
        gaps = _gap(fine, is_best, inside), _gap(coarse, is_winner, is_winner)
        lift = ops.stop_gradient(ops.relu(ops.maximum(*gaps) + _MARGIN))
        fine = (fine + ops.where(is_best, lift, 0.0)) / (1 + lift)
        return fine, (coarse + ops.where(is_winner, lift, 0.0)) / (1 + lift)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "parents": self.parents.tolist()}


def _first_highest(values: Any) -> Any:
    """Marks each row's argmax. Keras's own does not convert to ONNX."""
    order = np.arange(values.shape[1], 0, -1, dtype="float32")
    marks = ops.where(values >= ops.max(values, axis=1, keepdims=True), order, 0.0)
    return marks >= ops.max(marks, axis=1, keepdims=True)


def _gap(values: Any, chosen: Any, harmless: Any) -> Any:
    """Returns by how much each row's chosen value trails the best harmful one."""
    rival = ops.max(ops.where(harmless, -1.0, values), axis=1, keepdims=True)
    return rival - ops.max(ops.where(chosen, values, 0.0), axis=1, keepdims=True)
