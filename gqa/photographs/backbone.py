"""A pretrained image network, loaded by name."""

import hashlib
import json
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gqa.features.store import BackboneId
from gqa.photographs.pictures import as_pixels, open_picture
from keras_constraints.storage import model_folder

DEFAULT_BACKBONE = "hf://facebook/dinov2-small"
# Stored features depend on both. Finer grids are averaged down to `_MAX_SIDE`.
PICTURE_SIZE, _MAX_SIDE = 224, 8
_WEIGHTS, _CONFIG = "model.safetensors", "config.json"
_PREPROCESSOR = "preprocessor_config.json"


def identify(name: str) -> BackboneId:
    """Of any pretrained model. A folder is named by its full path."""
    folder = model_folder(name, [_WEIGHTS])
    if not (folder / _WEIGHTS).is_file():
        raise ValueError(f"{name} has no {_WEIGHTS}. Name a model that has one.")
    with (folder / _WEIGHTS).open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    return BackboneId(
        name if name.startswith("hf://") else str(folder.resolve()), digest
    )


class Backbone:
    """Gives a picture's grid of features. TensorFlow is imported on first use.

    Args:
        name: `hf://OWNER/NAME`, or a folder that holds such a model's files.
        colours: Whether each cell's vector ends in a histogram of its colours.
    """

    def __init__(self, name: str, colours: bool = False) -> None:
        self._folder = model_folder(name, [_WEIGHTS, _CONFIG, _PREPROCESSOR])
        self._name = name
        self._config = self._read(_CONFIG)
        kind = str(self._config.get("model_type") or self._config.get("architecture"))
        self._is_resnet = bool(re.fullmatch(r"resnet\d+", kind))
        is_transformer = kind in ("dinov2", "vit") and (
            self._config.get("hidden_act") == "gelu"
            and not self._config.get("use_swiglu_ffn")
        )
        if not (self._is_resnet or is_transformer):
            raise ValueError(
                f"{name} is a {kind!r} model of a form that is not supported. Name a "
                f"DINOv2, a ViT or one of timm's ResNets, such as {DEFAULT_BACKBONE}."
            )
        self.id = identify(name)
        if colours:
            # Whatever compares digests then tells the two kinds of features apart.
            digest = hashlib.sha256(f"{self.id.sha256} colours".encode()).hexdigest()
            self.id = BackboneId(self.id.name, digest, colours)

    @classmethod
    def recorded(cls, record: BackboneId) -> "Backbone":
        """The backbone that a store or a run names, if its weights are the same."""
        backbone = cls(record.name, record.colours)
        record.check(backbone.id)
        return backbone

    def grid(self, path: Path) -> np.ndarray:
        """One picture's cells, row by row, as a store holds them: (cells, depth)."""
        [grid] = self.grids([as_pixels(open_picture(path), PICTURE_SIZE)])
        return grid.reshape(-1, grid.shape[-1]).astype("float32")

    def grids(self, pixels: Sequence[np.ndarray]) -> np.ndarray:
        """Shape (pictures, side, side, depth), in float16."""
        batch = np.array(pixels, "float32")
        return self.model.predict_on_batch(batch).astype("float16")

    @cached_property
    def model(self) -> Any:
        """A Keras model from RGB values of 0 to 255 to a grid."""
        import keras
        from safetensors import SafetensorError
        from safetensors.numpy import load_file

        from gqa.photographs.colours import with_colours
        from gqa.photographs.resnet import resnet
        from gqa.photographs.transformer import transformer

        pixels = keras.Input((PICTURE_SIZE, PICTURE_SIZE, 3), name="pixels")
        try:
            stored = load_file(self._folder / _WEIGHTS)
            weights = {key: array.astype("float32") for key, array in stored.items()}
            mean, deviation = self._colour_statistics()
            x = (pixels / 255 - mean) / deviation
            if self._is_resnet:
                x = resnet(x, weights)
            else:
                x = transformer(x, weights, self._config)
        except (SafetensorError, KeyError, TypeError) as error:
            raise ValueError(
                f"{self._name} is damaged, or not of the form that its {_CONFIG} "
                f"states ({type(error).__name__}: {error}). Download it again."
            ) from None
        pool = keras.layers.AveragePooling2D(
            -(-x.shape[1] // _MAX_SIDE), padding="same"
        )
        grid = with_colours(pool(x), pixels / 255) if self.id.colours else pool(x)
        model = keras.Model(pixels, grid, name="backbone")
        model.trainable = model.jit_compile = False
        return model

    def _colour_statistics(self) -> np.ndarray:
        if self._is_resnet:
            found, prefix = self._config["pretrained_cfg"], ""
        else:
            found, prefix = self._read(_PREPROCESSOR), "image_"
        return np.array([found[f"{prefix}mean"], found[f"{prefix}std"]], "float32")

    def _read(self, name: str) -> dict[str, Any]:
        path = self._file(name)
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError):
            raise ValueError(f"{path} is damaged. Download it again.") from None

    def _file(self, name: str) -> Path:
        if not (self._folder / name).is_file():
            raise ValueError(
                f"{self._name} has no {name}. Name a model in Hugging Face's layout, "
                f"such as {DEFAULT_BACKBONE}."
            )
        return self._folder / name
