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

DEFAULT_BACKBONE = "hf://Salesforce/blip-vqa-base"
# Finer grids are averaged down to this. Stored features depend on it.
_MAX_SIDE = 8
MAX_QUESTION_TOKENS, _WORDS_AT_ONCE = 64, 1024
_CONFIG, _PREPROCESSOR = "config.json", "preprocessor_config.json"
TOKENIZER_FILES = "tokenizer.json", "tokenizer_config.json"
_REMEDY = (
    "Name a BLIP for question answering, a DINOv2, a ViT or one of timm's ResNets, "
    f"such as {DEFAULT_BACKBONE}."
)
_IMPLEMENTED = {
    "model_type": "blip|dinov2|vit",
    r"architectures\.0": "BlipForQuestionAnswering|(?!Blip).*",
    "architecture": r"resnet\d+",
    r"(\w+_config\.)?hidden_act": "gelu",
    r"(text_config\.)?tie_word_embeddings": "True|None",
    "qkv_bias|num_channels": "True|3",
    "use_swiglu_ffn|(auto_map|model_args|quantization_config).*": "False|None",
    # The preprocessor's. Its sizes give way to ours, which the grid depends on.
    "do_(resize|center_crop|convert_rgb|rescale|normalize|pad)": ".*",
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

    Attributes:
        answers_questions: Whether it is BLIP, which also reads and answers questions.
        size: The side of the square that pictures are stretched to.
        precision: The type that a transformer multiplies in. Set it before any use.
    """

    precision = "float32"

    def __init__(self, name: str, colours: bool = False, stored: str = "") -> None:
        super().__init__(name, [_CONFIG, _PREPROCESSOR, *TOKENIZER_FILES], _REMEDY)
        self.config = self.json(self.path(_CONFIG).name)
        self.answers_questions = self.config.get("model_type") == "blip"
        self.size = self.config.get("vision_config", {}).get("image_size", PICTURE_SIZE)
        digest = self.weights_digest
        if colours:
            # Whatever compares digests then tells the two kinds of features apart.
            digest = hashlib.sha256(f"{digest} colours".encode()).hexdigest()
        if stored:
            self.restore(digest, stored)
        files = _CONFIG, _PREPROCESSOR, *TOKENIZER_FILES * self.answers_questions
        described = json.dumps([*map(self.json, files)], sort_keys=True)
        config = hashlib.sha256(described.encode()).hexdigest()
        digest = self.with_settings(digest)
        self.id = BackboneId(full_name(name), digest, colours, config)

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

    def read(self, path: Path) -> np.ndarray:
        """Reads a picture at the size that this network takes."""
        return read_pixels(path, self.size)

    def grid(self, path: Path) -> np.ndarray:
        """Returns one picture's cells, row by row, as a store does: (cells, depth)."""
        [grid] = self.features([self.read(path)])["grid"]
        return grid.reshape(-1, grid.shape[-1]).astype("float32")

    def features(self, pixels: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """Returns what `model` makes of these pictures, in float16, as it is stored."""
        found = self.model.predict_on_batch(np.array(pixels, "float32"))
        return {name: values.astype("float16") for name, values in found.items()}

    def word_vectors(self, words: Sequence[str]) -> np.ndarray:
        """Returns BLIP's vectors of words or phrases, of shape (3, words, width).

        The first is the mean of the pieces' embeddings. The other two point towards
        the cells that show the word, as `QuestionEncoder.ground` gives them.
        """
        encoder, parts = self.blip.encoder, []
        for start in range(0, len(words), _WORDS_AT_ONCE):
            some = np.array(words[start : start + _WORDS_AT_ONCE], object)
            ids = self.tokenizer(some).numpy()
            # The first and last ids only mark the ends.
            inner = np.pad(ids[:, 2:] >= 0, [(0, 0), (1, 1)]).astype("float32")
            shares = inner / np.maximum(inner.sum(1, keepdims=True), 1)
            pieces = np.einsum("wt,wtc->wc", shares, encoder.tokens.numpy()[ids])
            parts.append([pieces, *encoder.ground(ids, shares).numpy()])
        return np.concatenate(parts, axis=1)

    @cached_property
    def blip(self) -> Any:
        """Builds BLIP's text half, which answers questions."""
        from gqa.photographs.answering import Blip

        return Blip(self)

    @cached_property
    def tokenizer(self) -> Any:
        from keras_constraints.pretrained.vocabulary import load_tokenizer

        positions = self.config["text_config"].get("max_position_embeddings", 512)
        return load_tokenizer(self.folder, min(positions, MAX_QUESTION_TOKENS))

    @cached_property
    def model(self) -> Any:
        """Builds the Keras model, which takes RGB values of 0 to 255.

        It returns the `grid`, of shape (pictures, side, side, depth). BLIP also returns
        the `states` that its questions attend to, of shape (pictures, vectors, width).
        """
        import keras

        from gqa.photographs.colours import with_colours
        from gqa.photographs.resnet import resnet
        from gqa.photographs.transformer import VisionTransformer

        pixels = keras.Input((self.size, self.size, 3), name="pixels")
        x, timm, outputs = pixels, self.config.get("pretrained_cfg"), {}
        if self.settings.get("do_rescale", True):
            x *= self.settings.get("rescale_factor", 1 / 255)
        if self.settings.get("do_normalize", True):
            found = timm or self.json(self.path(_PREPROCESSOR).name)
            with self.reading(_CONFIG if timm else _PREPROCESSOR):
                prefix = "" if timm else "image_"
                mean, std = found[f"{prefix}mean"], found[f"{prefix}std"]
            x = (x - np.float32(mean)) / np.float32(std)
        with self.reading("model.safetensors"):
            if timm:
                x = resnet(x, self.weights())
            else:
                config = self.config.get("vision_config", self.config)
                weights = self.weights("vision_" if self.answers_questions else "")
                vit = VisionTransformer(weights, config, self.size, self.precision)
                states = vit(x)
                outputs = {"states": states} if self.answers_questions else {}
                x = keras.layers.Reshape((vit.side, vit.side, -1))(states[:, 1:])
        size = -(-x.shape[1] // _MAX_SIDE)
        x = keras.layers.AveragePooling2D(size, padding="same")(x)
        outputs["grid"] = with_colours(x, pixels / 255) if self.id.colours else x
        model = keras.Model(pixels, outputs, name="backbone")
        model.trainable = model.jit_compile = False
        return model
