"""Turns NumPy arrays into tensors of the backend that Keras runs on."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import tree

from keras_constraints.backend.choice import require_tensorflow
from keras_constraints.data import arrays

_TEXT = "An input of strings"
_ALIGNMENT, _LARGE_BYTES = 64, 2**22


def as_tensors(structure: Any) -> Any:
    return tree.map_structure(_as_tensor, structure)


def text_as_tensors(data: Any) -> Any:
    """Lets Keras's own data adapters take lists and NumPy arrays of strings."""
    if isinstance(data, dict):
        return {key: text_as_tensors(value) for key, value in data.items()}
    if arrays.holds_text(data):
        require_tensorflow(_TEXT)
        with arrays.explaining_text("x", data):
            return tf.constant(arrays.as_arrays(data))
    if isinstance(data, list | tuple) and arrays.is_structure(data):
        return type(data)(text_as_tensors(part) for part in data)
    return data


def _as_tensor(array: Any) -> Any:
    array = np.asarray(array, "float32" if array.dtype == "float64" else None)
    if array.dtype.kind in "OSU":
        require_tensorflow(_TEXT)
        return tf.constant(array, tf.string)
    if array.nbytes < _LARGE_BYTES or keras.config.backend() != "tensorflow":
        return keras.ops.convert_to_tensor(array)
    # TensorFlow would copy it twice, each time to fresh memory. An operation reads an
    # aligned array in place, and writes to memory that is used again.
    start = -array.ctypes.data % _ALIGNMENT // array.itemsize
    return tf.reshape(tf.concat(np.split(array.ravel(), [start]), 0), array.shape)
