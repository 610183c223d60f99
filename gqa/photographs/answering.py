"""BLIP from questions and pictures' vectors to its own answers, in words."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gqa.photographs.blip import MAX_ANSWER_TOKENS, AnswerDecoder, QuestionEncoder
from keras_constraints.pretrained.cache import cached_vectors
from keras_constraints.storage import digest

Tensor = Any
NUM_PROPOSALS = 5
# Part of the cache's name. Raise it if `Blip.call` would return other numbers.
_VERSION = b"gqa blip 1"
_ROWS_AT_ONCE = 256
# Fewer questions are answered sooner than a graph is traced.
_FEW_ROWS = 8
# The spaces that WordPiece puts inside "t-shirt", "3.5" and "red, blue".
_SPACING = (
    ("^##| ##| ([,.:;?!)%])", r"\1"),
    (" ?([-'/]) ?", r"\1"),
    (r"(\d[.:]) (\d)", r"\1\2"),
)


class Blip(keras.Layer):
    """Answers questions, given the states of their pictures from `Backbone.model`."""

    def __init__(self, backbone: Any) -> None:
        super().__init__(dtype="float32")
        config, weights = backbone.config["text_config"], backbone.weights("text_")
        with backbone.reading("model.safetensors"):
            self.encoder = QuestionEncoder(weights, config, backbone.precision)
            self.decoder = AnswerDecoder(weights, config, backbone.precision)
        self.tokenizer, self.width = backbone.tokenizer, config["hidden_size"]
        vocabulary = backbone.json("tokenizer.json")["model"]["vocab"]
        pieces = {number: piece for piece, number in vocabulary.items()}
        # The first stands for the padding.
        self._pieces = [pieces.get(n, "") for n in range(-1, config["vocab_size"])]
        names = f"{backbone.weights_digest} {backbone.id.config} {backbone.precision}"
        self._digest, self.built = digest(_VERSION, names.encode()), True
        side = backbone.size // backbone.config["vision_config"]["patch_size"]
        self.patches = side**2
        states, rows = tf.TensorSpec([None, 1 + self.patches, self.width]), [None]
        inputs = tf.TensorSpec(rows, "string"), states, tf.TensorSpec(rows, "int32")
        self.traced = tf.function(self.call, inputs, autograph=False)

    def call(self, texts: Tensor, pictures: Tensor, index: Tensor) -> dict[str, Tensor]:
        """Returns what the decoder does, and the encoder's `summary` and `attention`.

        `index` has each question's place among `pictures`, and uses every place.
        """
        ids = tf.cast(self.tokenizer(texts), tf.int32)
        rows, length = tf.unstack(tf.shape(ids))

        def read(number: Tensor, *results: Tensor) -> tuple[Tensor, ...]:
            own = tf.where(index == number)
            parts = self.encoder.call(tf.gather_nd(ids, own), pictures[number])
            update = tf.tensor_scatter_nd_update
            return number + 1, *map(update, results, [own] * len(parts), parts)

        def goes_on(number: Tensor, *_: Tensor) -> Tensor:
            return number < tf.shape(pictures)[0]

        shapes = [length, self.width], [4 * self.width], [self.patches]
        start = 0, *(tf.zeros([rows, *shape]) for shape in shapes)
        done = tf.while_loop(goes_on, read, start, parallel_iterations=1)
        _, states, summary, attention = done
        written = self.decoder.call(states, ids >= 0, NUM_PROPOSALS)
        return {**written, "summary": summary, "attention": attention}

    def read(self, texts: Any, pictures: Any, index: np.ndarray) -> dict[str, Any]:
        """Calls it on any number of questions, whose `index` should ascend."""
        run, parts = self.call if len(texts) < _FEW_ROWS else self.traced, []
        for start in range(0, len(texts), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            used, places = np.unique(index[rows], return_inverse=True)
            states = tf.cast(pictures[used], "float32")
            parts.append(run(tf.constant([*texts[rows]]), states, np.int32(places)))
        return {name: np.concatenate([p[name] for p in parts]) for name in parts[0]}

    def read_cached(self, texts: Any, pictures: Any, index: Any) -> dict[str, Any]:
        """Does the same with a progress bar, and keeps each result for later runs."""
        names = {place: digest(pictures[place : place + 1]) for place in {*index}}
        keys = [f"{names[n]} {text}" for n, text in zip(index, texts, strict=True)]
        row_of = {key: row for row, key in enumerate(keys)}
        sizes = {
            "tokens": NUM_PROPOSALS * MAX_ANSWER_TOKENS,
            "log_probabilities": NUM_PROPOSALS,
            "normalizer": 1,
            "output": self.width,
            "summary": 4 * self.width,
            "attention": self.patches,
        }

        def encode(some: list[str]) -> np.ndarray:
            rows = [row_of[key] for key in some]
            found = self.read(texts[rows], pictures, index[rows])
            return np.hstack([found[name].reshape(len(rows), -1) for name in sizes])

        # In the order of their keys, a picture's questions come together.
        vectors = cached_vectors(self._digest, keys, encode, order=str)
        parts = np.hsplit(vectors, np.cumsum([*sizes.values()]))
        found = dict(zip(sizes, parts, strict=False))
        tokens = found["tokens"].reshape(len(keys), NUM_PROPOSALS, -1).astype("int32")
        return {**found, "tokens": tokens}

    def spell(self, tokens: Tensor) -> Tensor:
        """Joins the last axis of token ids, padded with -1, into texts."""
        pieces = tf.gather(self._pieces, tokens + 1)
        texts = tf.strings.strip(tf.strings.reduce_join(pieces, -1, separator=" "))
        for pattern, replacement in _SPACING:
            texts = tf.strings.regex_replace(texts, pattern, replacement)
        return texts
