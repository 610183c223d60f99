"""Adds coarse classes to a softmax over fine ones, such that both agree."""

from typing import Any

import keras
import numpy as np
from keras import ops

# By how much a decision wins. It is several rounding errors in float32.
_MARGIN = 1e-6


@keras.saving.register_keras_serializable("keras_constraints")
class CoarseClasses(keras.Layer):
    """Turns probabilities of fine classes into fine and coarse ones that agree.

    A coarse class has the sum of its fine classes' probabilities, so a loss on it
    teaches them from rows that have only a coarse label. The most probable fine class
    always lies in the most probable coarse one. Where it would not, the best one that
    does is raised until it just wins, and the row is scaled to sum to 1.

    Args:
        parents: For each fine class in turn, its coarse class: a column, or a name.
            Names get their columns in sorted order, which `coarse_labels` lists.

    Input shape:
        (rows, fine classes), from a softmax.

    Output shape:
        (rows, fine classes) and (rows, coarse classes), in float32.

    Example:
        >>> fine, coarse = CoarseClasses([0, 1, 1])(ops.array([[0.25, 0.5, 0.25]]))
        >>> coarse.numpy().tolist()
        [[0.25, 0.75]]
    """

    def __init__(self, parents: Any, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        given = np.asarray(parents)
        is_named = given.ndim == 1 and all(isinstance(name, str) for name in parents)
        is_numbered = given.ndim == 1 and given.dtype.kind in "iu" and given.min() >= 0
        if not (given.size and (is_named or is_numbered)):
            raise ValueError(
                "`parents` must list each fine class's coarse class, all as names or "
                f"all as columns from 0, such as [0, 0, 1]. Received: {parents!r:.80}"
            )
        labels = np.unique(given) if is_named else np.arange(given.max() + 1)
        self.coarse_labels = labels.tolist()
        self._columns = np.searchsorted(labels, given).astype("int32")
        self.input_spec = keras.InputSpec(ndim=2, axes={-1: len(given)})

    def call(self, inputs: Any) -> tuple[Any, Any]:
        fine, count = (
            ops.clip(ops.cast(inputs, "float32"), 0, 1),
            len(self.coarse_labels),
        )
        coarse = ops.transpose(
            ops.segment_sum(ops.transpose(fine), self._columns, count)
        )
        winner = ops.argmax(coarse, axis=1, keepdims=True)
        inside = ops.equal(winner, self._columns)
        best = ops.argmax(ops.where(inside, fine, -1.0), axis=1, keepdims=True)
        is_best = ops.equal(best, np.arange(len(self._columns), dtype="int32"))
        is_winner = ops.equal(winner, np.arange(count, dtype="int32"))
        gaps = _gap(fine, is_best, inside), _gap(coarse, is_winner, is_winner)
        lift = ops.stop_gradient(ops.relu(ops.maximum(*gaps) + _MARGIN))
        fine = (fine + ops.where(is_best, lift, 0.0)) / (1 + lift)
        return fine, (coarse + ops.where(is_winner, lift, 0.0)) / (1 + lift)

    def get_config(self) -> dict[str, Any]:
        parents = [self.coarse_labels[column] for column in self._columns]
        return {**super().get_config(), "parents": parents}


def _gap(values: Any, chosen: Any, harmless: Any) -> Any:
    """Returns by how much each row's chosen value trails the best harmful one."""
    rival = ops.max(ops.where(harmless, -1.0, values), axis=1, keepdims=True)
    return rival - ops.max(ops.where(chosen, values, 0.0), axis=1, keepdims=True)
