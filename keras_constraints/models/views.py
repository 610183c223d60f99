"""Checks the user's augmentation layer, and runs it on batches from a seed."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import tree

from keras_constraints.data import arrays
from keras_constraints.data.partner_feed import View

_PROBE_ROWS, _PROBES = 32, 20


def as_view(views: Any, inputs: Any, model: Any) -> View | None:
    """Turns the layer into a function, and checks it on the encoder's `inputs`.

    It stays outside the model, which is saved without it.
    """
    if views is None:
        return None
    if not isinstance(views, keras.Layer):
        raise TypeError(
            "`views` must be a Keras layer or model, such as RandomRotation(0.05). "
            f"Received: {views!r:.60}. Put several in a `keras.Sequential`."
        )
    count = arrays.count_rows(x=inputs)
    probe = arrays.take(inputs, np.linspace(0, count - 1, _PROBE_ROWS).astype(int))
    at_rest = model.numpy_function(lambda x: views(x, training=False), views)
    in_training = model.numpy_function(lambda x: views(x, training=True), views)
    resting = at_rest(probe)
    weights = {id(weight) for weight in views.weights}
    seeds = [state for state in views.variables if id(state) not in weights]

    def view(rows: Any, seed: int) -> Any:
        # So a resumed run, and each worker, makes the same views.
        random = np.random.default_rng(seed)
        for state in seeds:
            state.assign(random.integers(2**30, size=state.shape))
        return in_training(rows)

    first = view(probe, 0)
    given, made = ([a.shape for a in tree.flatten(part)] for part in (probe, first))
    if given != made:
        raise ValueError(
            f"`views` turns inputs of shape {given} into {made}. It must keep their "
            "shape, as the model is served without it: pad before you crop."
        )
    if all(_same(first, view(probe, seed)) for seed in range(1, _PROBES)):
        raise ValueError(
            "`views` makes no random change in training mode, so all views of a row "
            "are the same. Use random layers, and pass `training` on to them."
        )
    if _same(resting, at_rest(probe)) and not _same(resting, probe):
        raise ValueError(
            "`views` also changes its input outside training, as `Rescaling` does, "
            "but the model is served without it. Move such layers into the encoder."
        )
    return view


def _same(first: Any, second: Any) -> bool:
    def same(a: np.ndarray, b: np.ndarray) -> bool:
        if a.dtype == object:
            as_bytes = tf.compat.as_bytes
            return [*map(as_bytes, a.flat)] == [*map(as_bytes, b.flat)]
        # Mixed precision rounds what it passes through.
        return np.allclose(b.astype(a.dtype), a, atol=0, equal_nan=True)

    return all(map(same, tree.flatten(first), tree.flatten(second)))
