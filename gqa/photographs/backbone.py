"""A pretrained image network, loaded by name."""

import hashlib
import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gqa.features.store import BackboneId
from gqa.photographs.pictures import PICTURE_SIZE, read_pixels
from keras_constraints.storage import ModelFolder

DEFAULT_BACKBONE = "hf://facebook/dinov2-small"
# Finer grids are averaged down to this. Stored features depend on it.
_MAX_SIDE = 8
_CONFIG, _PREPROCESSOR = "config.json", "preprocessor_config.json"
_REMEDY = f"Name a DINOv2, a ViT or one of timm's ResNets, such as {DEFAULT_BACKBONE}."
_IMPLEMENTED = {
    "model_type": "dinov2|vit",
    "architecture": r"resnet\d+",
    "hidden_act": "gelu",
    "qkv_bias|num_channels": "True|3",
    "use_swiglu_ffn|(auto_map|model_args|quantization_config).*": "False|None",
    # The preprocessor's. Its sizes give way to ours, which the grid depends on.
    "do_(resize|center_crop|convert_rgb|rescale|normalize)": ".*",
    "do_.*|rescale_offset": "False|None",
}


def full_name(name: str) -> str:
    """Returns a model's name so that it holds in any working directory."""
    return name if name.startswith("hf://") else str(Path(name).resolve())


class Backbone(ModelFolder):
    """Gives a picture's grid of features. TensorFlow is imported on first use.

    Args:
        name: `hf://OWNER/NAME`, or a folder that holds such a model's files.
        colours: Whether each cell's vector ends in a histogram of its colours.
        stored: The digest that it must have.
    """

    def __init__(self, name: str, colours: bool = False, stored: str = "") -> None:
        super().__init__(name, [_CONFIG, _PREPROCESSOR], _REMEDY)
        self._config = self.json(self.path(_CONFIG).name)
        digest = self.weights_digest
        if colours:
            # Whatever compares digests then tells the two kinds of features apart.
            digest = hashlib.sha256(f"{digest} colours".encode()).hexdigest()
        if stored:
            self.restore(digest, stored)
        described = json.dumps([self._config, self.json(_PREPROCESSOR)], sort_keys=True)
        config = hashlib.sha256(described.encode()).hexdigest()
        self.id = BackboneId(
            full_name(name), self.with_settings(digest), colours, config
        )

    @classmethod
    def recorded(cls, record: BackboneId) -> "Backbone":
        """Loads the backbone that a store or a run names, unless it has changed."""
        backbone = cls(record.name, record.colours, record.sha256)
        if not record.fits(backbone.id):
            raise backbone.changed()
        return backbone

    @cached_property
    def settings(self) -> dict[str, Any]:
        for file in _CONFIG, _PREPROCESSOR:
            self.require(file, _IMPLEMENTED)
        found = self.json(_PREPROCESSOR)
        usual = {"do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True}
        return {k: found[k] for k in usual if found.get(k) not in (None, usual[k])}

    def grid(self, path: Path) -> np.ndarray:
        """Returns one picture's cells, row by row, as a store does: (cells, depth)."""
        [grid] = self.grids([read_pixels(path)])
        return grid.reshape(-1, grid.shape[-1]).astype("float32")

    def grids(self, pixels: Sequence[np.ndarray]) -> np.ndarray:
        """Returns grids of shape (pictures, side, side, depth), in float16."""
        batch = np.array(pixels, "float32")
        return self.model.predict_on_batch(batch).astype("float16")

    @cached_property
    def model(self) -> Any:
        """Builds the Keras model from RGB values of 0 to 255 to a grid."""
        import keras

        from gqa.photographs.colours import with_colours
        from gqa.photographs.resnet import resnet
        from gqa.photographs.transformer import transformer

        pixels = keras.Input((PICTURE_SIZE, PICTURE_SIZE, 3), name="pixels")
        x, timm, weights = pixels, self._config.get("pretrained_cfg"), self.weights()
        if self.settings.get("do_rescale", True):
            x *= self.settings.get("rescale_factor", 1 / 255)
        if self.settings.get("do_normalize", True):
            found = timm or self.json(self.path(_PREPROCESSOR).name)
            with self.reading(_CONFIG if timm else _PREPROCESSOR):
                prefix = "" if timm else "image_"
                mean, std = found[f"{prefix}mean"], found[f"{prefix}std"]
            x = (x - np.float32(mean)) / np.float32(std)
        with self.reading("model.safetensors"):
            x = resnet(x, weights) if timm else transformer(x, weights, self._config)
        size = -(-x.shape[1] // _MAX_SIDE)
        x = keras.layers.AveragePooling2D(size, padding="same")(x)
        grid = with_colours(x, pixels / 255) if self.id.colours else x
        model = keras.Model(pixels, grid, name="backbone")
        model.trainable = model.jit_compile = False
        return model
