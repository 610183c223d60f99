"""Describes each cell's colours, of which DINOv2's vectors say little."""

import itertools
from typing import Any

import numpy as np
from keras import layers, ops

Tensor = Any
# Stored features depend on all of these. Greater gains lowered the cross-validated
# accuracy on real photographs.
_LEVELS, _SPREAD, _GAIN, _BLOCK = np.linspace(0.1, 0.9, 4), 0.15, 0.6, 4


def with_colours(grid: Tensor, pixels: Tensor) -> Tensor:
    """Appends a soft histogram to each cell. `pixels` are RGB values of 0 to 1."""
    palette = np.array(list(itertools.product(_LEVELS, repeat=3)))
    kernel = palette.T / _SPREAD**2
    # This is a softmax of squared distances, less what all of the palette shares.
    nearest = layers.Dense(len(palette), "softmax", name="palette")
    blocks = layers.AveragePooling2D(_BLOCK)(pixels)
    shares = nearest(blocks)
    nearest.set_weights([kernel, -(kernel * palette.T).sum(axis=0) / 2])
    shares = layers.AveragePooling2D(blocks.shape[1] // grid.shape[1])(shares)
    # Backbones' vectors differ in length, and the colours must count beside any.
    squares = ops.sum(ops.square(grid), axis=-1, keepdims=True)
    length = ops.sqrt(ops.mean(squares, axis=(1, 2), keepdims=True))
    return ops.concatenate([grid, _GAIN * length * shares], axis=-1)
