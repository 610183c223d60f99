"""DINOv2 or ViT in stock Keras layers, from the weights that transformers publishes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from keras import layers, ops

Tensor = Any
# ViT's names for what DINOv2 calls otherwise.
_RENAMED = {
    "vit.": "",
    "dinov2.": "",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    "intermediate.dense": "mlp.fc1",
    "attention.output.dense": "attention.out",
    "output.dense": "mlp.fc2",
}


def transformer(
    pixels: Tensor, stored: Mapping[str, np.ndarray], config: Mapping[str, Any]
) -> Tensor:
    """Computes the last layer's patches, as a map."""
    weights = {_usual(name): values for name, values in stored.items()}
    width, heads = config["hidden_size"], config["num_attention_heads"]
    patch = config["patch_size"]
    side = pixels.shape[1] // patch

    def apply(layer: Any, x: Tensor, name: str, *order: int) -> Tensor:
        x = layer(x)
        kernel = weights[f"{name}.weight"].transpose(order or None)
        layer.set_weights([kernel, weights[f"{name}.bias"]])
        return x

    def dense(x: Tensor, name: str) -> Tensor:
        units = len(weights[f"{name}.bias"])
        return apply(layers.Dense(units, kernel_initializer="zeros"), x, name)

    def norm(x: Tensor, name: str) -> Tensor:
        epsilon = config["layer_norm_eps"]
        return apply(layers.LayerNormalization(epsilon=epsilon), x, name)

    def attend(x: Tensor, name: str) -> Tensor:
        parts = (
            layers.Reshape((-1, heads, width // heads))(
                dense(x, f"{name}.attention.{part}")
            )
            for part in ("query", "key", "value")
        )
        seen = layers.Reshape((-1, width))(ops.dot_product_attention(*parts))
        return dense(seen, f"{name}.out")

    embed = layers.Conv2D(width, patch, patch)
    x = apply(embed, pixels, "embeddings.patch_embeddings.projection", 2, 3, 1, 0)
    [positions] = weights["embeddings.position_embeddings"]
    first = weights["embeddings.cls_token"][0] + positions[:1]
    x = layers.ZeroPadding1D((1, 0))(layers.Reshape((-1, width))(x))
    x += np.concatenate([first, _resized(positions[1:], side)])
    for number in range(config["num_hidden_layers"]):
        name = f"encoder.layer.{number}"
        gains = [weights.get(f"{name}.layer_scale{n}.lambda1", 1.0) for n in (1, 2)]
        x += attend(norm(x, f"{name}.norm1"), f"{name}.attention") * gains[0]
        hidden = dense(norm(x, f"{name}.norm2"), f"{name}.mlp.fc1")
        x += dense(ops.gelu(hidden, approximate=False), f"{name}.mlp.fc2") * gains[1]
    return layers.Reshape((side, side, width))(norm(x, "layernorm")[:, 1:])


def _usual(name: str) -> str:
    for other, usual in _RENAMED.items():
        name = name.replace(other, usual)
    return name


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
