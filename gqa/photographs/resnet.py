"""A ResNet of stock Keras layers, from the weights that timm publishes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from keras import layers, ops

Tensor = Any


def resnet(pixels: Tensor, weights: Mapping[str, np.ndarray]) -> Tensor:
    """Computes the last stage's map. The weights' names say which blocks there are."""

    def convolve(x: Tensor, name: str, norm: str, stride: int = 1) -> Tensor:
        """Applies a convolution, with its batch normalization folded in."""
        parts = "weight", "bias", "running_mean", "running_var"
        gamma, beta, mean, variance = (weights[f"{norm}.{part}"] for part in parts)
        scale = gamma / np.sqrt(variance + 1e-5)
        kernel = weights[f"{name}.weight"].transpose(2, 3, 1, 0) * scale
        filters, side = len(scale), len(kernel)
        layer = layers.Conv2D(filters, side, stride, kernel_initializer="zeros")
        # With a stride, Keras's "same" pads other sides than PyTorch does.
        x = layer(layers.ZeroPadding2D(side // 2)(x))
        layer.set_weights([kernel, beta - mean * scale])
        return x

    def block(x: Tensor, name: str, stride: int) -> Tensor:
        count = 3 if f"{name}.conv3.weight" in weights else 2
        y = x
        for n in range(1, count + 1):
            own = stride if n == count - 1 else 1
            y = convolve(y, f"{name}.conv{n}", f"{name}.bn{n}", own)
            y = ops.relu(y) if n < count else y
        if f"{name}.downsample.0.weight" in weights:
            x = convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return ops.relu(x + y)

    x = ops.relu(convolve(pixels, "conv1", "bn1", 2))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for stage in range(1, 5):
        number = 0
        while f"layer{stage}.{number}.conv1.weight" in weights:
            stride = 2 if stage > 1 and number == 0 else 1
            x = block(x, f"layer{stage}.{number}", stride)
            number += 1
    return x
