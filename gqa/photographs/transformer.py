"""The vision transformer of DINOv2, ViT and BLIP, from transformers' weights."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_constraints.pretrained.block import (
    Sequences,
    dense,
    layer_norm,
    transformer_block,
)

Tensor = Any
Config = Mapping[str, Any]
Weights = Mapping[str, np.ndarray]
_PARTS = "query", "key", "value", "out", "norm1", "mlp.fc1", "mlp.fc2", "norm2"
# The families' names, in the order in which they are replaced by those above.
_RENAMED = {
    "vit.": "",
    "dinov2.": "",
    "vision_model.": "",
    "layers.": "layer.",
    "class_embedding": "cls_token",
    "position_embeddings": "position_embedding",
    "patch_embeddings.projection": "patch_embedding",
    "post_layernorm": "layernorm",
    "layer_norm": "norm",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    "intermediate.dense": "mlp.fc1",
    "attention.attention.": "",
    "attention.output.dense": "out",
    "self_attn.projection": "out",
    "output.dense": "mlp.fc2",
}


class FrozenTransformer(keras.Layer):
    """A layer whose weights are a pretrained model's, and are never trained.

    `config` has transformers' names. Matrices are kept and multiplied in `precision`.
    """

    def __init__(self, config: Config, precision: str) -> None:
        super().__init__(dtype="float32", autocast=False)
        self.num_heads = config["num_attention_heads"]
        self.epsilon, self.precision = config["layer_norm_eps"], precision
        self.supports_jit, self.built = False, True

    def add_constant(self, array: np.ndarray, dtype: str = "float32") -> Any:
        def values(*_: Any, **__: Any) -> Tensor:
            return tf.cast(tf.transpose(array.T) if array.ndim == 2 else array, dtype)

        shape = array.shape
        return self.add_weight(shape, values, dtype, trainable=False, autocast=False)

    def add_part(self, weights: Weights, name: str) -> list[Any]:
        """Adds a dense layer's kernel and bias, or a norm's scale and bias."""
        kernel, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
        dtype = self.precision if kernel.ndim == 2 else "float32"
        return [self.add_constant(kernel.T, dtype), self.add_constant(bias, dtype)]


class VisionTransformer(FrozenTransformer):
    """Maps pixels to a vector for the whole picture, followed by one for each patch."""

    def __init__(self, stored: Weights, config: Config, size: int, precision: str):
        super().__init__(config, precision)
        weights, self.patch = _standard_form(stored), config["patch_size"]
        self.side = size // self.patch
        [positions] = weights["embeddings.position_embedding"]
        first = weights["embeddings.cls_token"][0] + positions[0]
        self.first = self.add_constant(first)
        self.positions = self.add_constant(_resized(positions[1:], self.side))
        self.embedding = self.add_part(weights, "embeddings.patch_embedding")
        self.blocks = [
            [self.add_part(weights, f"encoder.layer.{n}.{part}") for part in _PARTS]
            for n in range(config["num_hidden_layers"])
        ]
        self.last_norm = self.add_part(weights, "layernorm")

    def call(self, pixels: Tensor) -> Tensor:
        # One picture's attention weights fit the CPU's cache, and a batch's do not.
        return tf.map_fn(self._encode, pixels, parallel_iterations=1)

    def compute_output_shape(self, shape: Any) -> tuple[Any, ...]:
        return shape[0], 1 + self.side**2, self.first.shape[1]

    def _encode(self, pixels: Tensor) -> Tensor:
        side, patch = self.side, self.patch
        x = tf.reshape(pixels[: side * patch, : side * patch], [side, patch, side, -1])
        x = tf.reshape(tf.transpose(x, [0, 2, 1, 3]), [side**2, 3 * patch**2])
        x = tf.cast(dense(x, self.embedding), tf.float32) + self.positions
        x = tf.concat([self.first, x], 0)
        attend = Sequences((1, x.shape[0]), self.num_heads).self_attention()
        for parts in self.blocks:
            x = transformer_block(x, parts, [attend], self.epsilon, norm_first=True)
        return layer_norm(x, self.last_norm, self.epsilon)


def _standard_form(stored: Weights) -> dict[str, np.ndarray]:
    """Renames the weights, and recasts the families' peculiar ones as dense layers."""
    weights = {}
    for name, values in stored.items():
        for other, usual in _RENAMED.items():
            name = name.replace(other, usual)
        if "self_attn.qkv" in name:
            for part, third in zip(_PARTS, np.split(values, 3), strict=False):
                weights[name.replace("self_attn.qkv", part)] = third
        elif values.ndim == 4:
            weights[name] = values.transpose(0, 2, 3, 1).reshape(len(values), -1)
        else:
            weights[name] = values
    for scale, part in ("layer_scale1", "out"), ("layer_scale2", "mlp.fc2"):
        for name in [name for name in weights if name.endswith(f"{scale}.lambda1")]:
            for kind in "weight", "bias":
                scaled = name.replace(f"{scale}.lambda1", f"{part}.{kind}")
                weights[scaled] = (weights[scaled].T * weights[name]).T
    return weights


def _resized(positions: np.ndarray, side: int) -> np.ndarray:
    """Resizes the position vectors by PyTorch's bicubic rule, which Keras lacks."""
    before = round(len(positions) ** 0.5)
    centres = (np.arange(side)[:, None] + 0.5) * before / side - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    gap = abs(centres - taps)
    near, far = (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2
    mix = np.zeros((side, before), "float32")
    places = np.arange(side)[:, None], taps.clip(0, before - 1)
    np.add.at(mix, places, np.where(gap <= 1, near, far))
    square = positions.reshape(before, before, -1)
    resized = np.einsum("ay,bx,yxd->abd", mix, mix, square, optimize=True)
    return resized.reshape(side * side, -1)
