"""Lets an application compute its encoder's and head's results a cheaper way.

The layers stay what is saved and exported, so those need nothing but Keras.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import tensorflow as tf
from keras import tree

from keras_constraints.core.lazy import SharedArray
from keras_constraints.training.batches import INPUTS, SHARED


class Shared:
    """A side input as distinct values, and the index of each row's."""

    def __init__(self, values: Any, index: tf.Tensor) -> None:
        self.values, self.index = values, index


class Shortcut(Protocol):
    """Must give what the layers give, from their own weights."""

    def encode(self, inputs: Any) -> tf.Tensor: ...

    def prepare(self, values: tf.Tensor) -> Any:
        """The head's work on a side input's values that no embedding enters."""

    def head(self, embeddings: tf.Tensor, side: list[Any]) -> Any:
        """`side` holds a `Shared` of what `prepare` made."""


def traced_once(function: Callable[..., Any]) -> Callable[..., Any]:
    """Traces for any number of rows at once, as that of shared values varies."""
    traced = tf.function(function)

    def relaxed(leaf: Any) -> Any:
        if not tf.is_tensor(leaf):
            return leaf
        return tf.TensorSpec((None, *leaf.shape[1:]), leaf.dtype)

    def call(*arguments: Any) -> Any:
        specs = tf.nest.map_structure(relaxed, arguments)
        return traced.get_concrete_function(*specs)(*arguments)

    return call


def split_inputs(model: Any, batch: dict[str, Any]) -> tuple[Any, list[Any]]:
    """The encoder's input and the side inputs, of which shared ones are prepared."""
    x = batch[INPUTS]
    if SHARED in batch:
        flat = tree.flatten(x)
        for place, values in batch[SHARED].items():
            prepared = model._shortcut.prepare(values)
            flat[int(place)] = Shared(prepared, flat[int(place)])
        x = tree.pack_sequence_as(x, flat)
    return model._layout.split(x, model.encoder)


def is_shared(side: list[Any]) -> bool:
    return any(isinstance(part, Shared) for part in side)


def map_rows(function: Any, side: list[Any]) -> list[Any]:
    """Reorders or selects the rows of side inputs, shared or not."""
    return [
        Shared(p.values, function(p.index)) if isinstance(p, Shared) else function(p)
        for p in side
    ]


def sharing_order(x: Any) -> np.ndarray | None:
    """An order of the rows that keeps those with the same side input together."""
    shared = (leaf for leaf in tree.flatten(x) if isinstance(leaf, SharedArray))
    return next((np.argsort(leaf.places, kind="stable") for leaf in shared), None)
