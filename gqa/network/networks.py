"""The kinds of model, behind the one interface that training and answering use."""

import math
import re
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from msgspec.structs import replace

from gqa.features.store import BackboneId
from gqa.network import butd, compact, correction, fast
from gqa.network.reading import MAX_WORDS, Reader, learn_terms, numbering
from gqa.photographs.backbone import Backbone, full_name
from gqa.preparation.prepared import Prepared
from gqa.text import PADDING, RESERVED, SEPARATORS, UNKNOWN
from gqa.vocabulary import Reading, Vocabulary

# So many training images' regions give the features' mean and spread.
_SAMPLE_IMAGES = 256
# In log-probabilities: what an answer's second and third token are assumed to cost, how
# far BLIP's best answer leads such estimates, and the lowest that training overcomes.
_LATER_TOKEN, _LEAST_LEAD, _LEAST_PRIOR = -3.0, 0.3, -20.0
_SEPARATOR_PATTERN = "[" + "".join(f"\\x{byte:02x}" for byte in SEPARATORS) + "]"


class Setup(NamedTuple):
    """Holds each split's `x` as `inputs`. `build` returns a new encoder and head.

    If the model has a last column for BLIP's own answer, `own_answers` has each row's.
    `num_right` counts the training questions that it answers rightly as it begins.
    """

    vocabulary: Vocabulary
    inputs: dict[str, Any]
    build: Callable[[], tuple[Any, Any]]
    own_answers: dict[str, np.ndarray] | None = None
    num_right: int = 0


class Network(ABC):
    """One kind of model. An instance has a run's vocabulary, and any trained models.

    Attributes:
        has_softmax: False if each answer has a sigmoid of its own.
        has_fast_form: Whether it can train as a `FastModel`, and in XLA blocks.
        resources: What an export must track for `read`.
    """

    has_softmax: ClassVar[bool]
    has_fast_form: ClassVar[bool]
    resources: list[Any]

    @staticmethod
    @abstractmethod
    def set_up(data: Prepared, known: Vocabulary, images: dict, recipe: Any) -> Setup:
        """Prepares training, from the data's own vocabulary, `known`.

        `images` has each split's regions, and is empty for a blind model.
        """

    @abstractmethod
    def read(self, questions: tf.Tensor) -> tuple[Any, ...]:
        """Turns texts into the encoder's input and the head's others, for an export."""

    @abstractmethod
    def answer(self, encoded: np.ndarray, regions: Any, index: np.ndarray) -> list[Any]:
        """Returns the answers, their mean scores, and given `regions`, attention.

        `encoded` is from `Vocabulary.encode`, and `index` gives each row's image.
        """

    @abstractmethod
    def knows(self, encoded: np.ndarray) -> bool:
        """Tells whether the model has seen any of these words."""


class Butd(Network):
    """The paper's model, which takes token ids."""

    has_softmax, has_fast_form = False, True

    def __init__(self, vocabulary: Vocabulary, models: Sequence[Any]) -> None:
        self._max_words, self._ensemble = vocabulary.max_words, fast.Ensemble(models)
        codes = {word: code for code, word in enumerate(vocabulary.words, RESERVED)}
        self._codes = numbering(codes, UNKNOWN)
        self.resources, self._answers = [self._codes], vocabulary.answers

    @staticmethod
    def set_up(data: Prepared, known: Vocabulary, images: dict, recipe: Any) -> Setup:
        def build() -> tuple[Any, Any]:
            depth, width = known.regions.depth if known.regions else None, recipe.width
            count = RESERVED + len(data.words)
            encoder = butd.build_encoder(count, recipe.word_size, width)
            return encoder, butd.build_head(width, depth, len(data.answers))

        # Columns that hold only padding would cost the GRU a step each.
        filled = [(rows.tokens != PADDING).any(0) for rows in data.splits.values()]
        inputs: dict[str, Any] = {}
        for name, rows in data.splits.items():
            tokens = rows.tokens[:, : max(np.any(filled, 0).sum(), 1)].astype("int32")
            inputs[name] = (tokens, images[name]) if images else tokens
        return Setup(known, inputs, build)

    def read(self, questions: tf.Tensor) -> tuple[Any, ...]:
        text = tf.strings.regex_replace(questions, _SEPARATOR_PATTERN, " ")
        words = tf.strings.split(tf.strings.lower(text))
        tokens = words.with_flat_values(self._codes.lookup(words.flat_values))
        return (tokens.to_tensor(PADDING, shape=(None, self._max_words)),)

    def answer(self, encoded: np.ndarray, regions: Any, index: np.ndarray) -> list[Any]:
        return [self._answers, *self._ensemble(encoded, regions, index)]

    def knows(self, encoded: np.ndarray) -> bool:
        return bool((encoded >= RESERVED).any())


class Compact(Network):
    """The model for a few thousand questions, which reads the texts itself."""

    has_softmax, has_fast_form = True, False

    def __init__(self, vocabulary: Vocabulary, models: Sequence[Any]) -> None:
        encoder = vocabulary.reading.encoder if vocabulary.reading else None
        self._reader = reader = Reader(vocabulary.words, vocabulary.answers, encoder)
        self._models, self._answers = models, vocabulary.answers
        self.resources = [*filter(None, (reader.terms, reader.answers, reader.encoder))]

    @staticmethod
    def set_up(data: Prepared, known: Vocabulary, images: dict, recipe: Any) -> Setup:
        reader, known = _learn_reader(data, known, recipe.encoder)
        regions, width, inputs = known.regions, recipe.width, {}
        for name, rows in data.splits.items():
            own, mentions = reader.arrays(np.asarray(rows.texts))
            inputs[name] = (own, images[name], mentions) if images else (own, mentions)
        vectors = meanings = sample = None
        if reader.encoder:
            vectors = inputs["train"][0][1]
            (_, meanings), _ = reader.arrays(np.array(data.answers, object))
        if images:
            places = np.unique(images["train"].places)
            stride = len(places) // _SAMPLE_IMAGES + 1
            sample = images["train"].source[places[::stride]]
            sample = sample[sample.any(axis=-1)]

        def build() -> tuple[Any, Any]:
            encoder = compact.build_encoder(len(known.words), vectors, width)
            count = len(data.answers)
            return encoder, compact.build_head(width, regions, sample, count, meanings)

        return Setup(known, inputs, build)

    def read(self, questions: tf.Tensor) -> tuple[Any, ...]:
        return self._reader(questions)

    def answer(self, encoded: np.ndarray, regions: Any, index: np.ndarray) -> list[Any]:
        arrays = self._reader.arrays(encoded)
        own, mentions = keras.tree.map_structure(tf.constant, arrays)
        outputs = []
        for model in self._models:
            questions = model.encoder(own)
            if regions is None:
                outputs.append([model.head([questions, mentions])])
            else:
                head = butd.with_attention(model.head)
                outputs.append(head([questions, tf.gather(regions, index), mentions]))
        means = (np.mean(parts, axis=0) for parts in zip(*outputs, strict=True))
        return [self._answers, *means]

    def knows(self, encoded: np.ndarray) -> bool:
        return bool(self._reader.encoder or self._reader.arrays(encoded)[0].any())


class Corrected(Compact):
    """BLIP, corrected by any trained models. Its `regions` are the pictures' states.

    Attributes:
        caches: Whether BLIP's work on each question is kept on disk.
    """

    caches = True

    def __init__(self, vocabulary: Vocabulary, models: Sequence[Any], backbone: Any):
        assert vocabulary.regions and vocabulary.regions.backbone
        backbone = backbone or Backbone.recorded(vocabulary.regions.backbone)
        self.blip, self._models = backbone.blip, models
        self._answers = vocabulary.answers
        if not self._answers:
            return
        super().__init__(vocabulary, models)
        ids = self.blip.tokenizer(np.array(self._answers, object)).numpy()
        # The first and last ids only mark the ends.
        tokens = np.where(ids[:, 2:] >= 0, ids[:, 1:-1], -1)
        spelled = self.blip.spell(tokens).numpy()
        self._columns = numbering({text: n for n, text in enumerate(spelled, 1)})
        self.resources += self._columns, self.blip
        vectors, lengths = self.blip.decoder.tokens.numpy(), (tokens >= 0).sum(1)
        sums = (vectors[tokens] * (tokens >= 0)[..., None]).sum(1)
        self._meanings = (sums / np.maximum(lengths, 1)[:, None]).astype("float32")
        later = _LATER_TOKEN * np.minimum(lengths - 1, 2, dtype="float32")
        bias = self.blip.decoder.bias.numpy()[ids[:, 1]] + later
        self._first_tokens = vectors[ids[:, 1]].T, bias

    @staticmethod
    def set_up(
        data: Prepared, known: Vocabulary, images: dict, recipe: Any, blip: Any = None
    ) -> Setup:
        known = _learn_reader(data, known, recipe.encoder, corrects_blip=True)[1]
        network, inputs, own_answers = Corrected(known, (), blip), {}, {}
        for name, rows in data.splits.items():
            texts, pictures = np.asarray(rows.texts), images[name]
            found = network.blip.read_cached(texts, pictures.source, pictures.places)
            x, own = network.inputs(network._reader.arrays(texts), found)
            x, weights = keras.tree.map_structure(np.asarray, x)
            if name == "train":
                weights = correction.row_weights(rows.images, rows.answers)[:, None]
            inputs[name], own_answers[name] = (x, weights), _decoded(own)
        (_, vectors, _, prior), width = inputs["train"][0], recipe.width

        def build() -> tuple[Any, Any]:
            terms, count = len(known.words), len(known.answers)
            encoder = correction.build_encoder(terms, vectors, width, count)
            return encoder, correction.build_head(width, network._meanings)

        is_right = prior.argmax(1) == data.splits["train"].answers
        return Setup(known, inputs, build, own_answers, is_right.sum())

    def inputs(self, read: Any, found: dict[str, Any]) -> tuple[Any, tf.Tensor]:
        """Returns a model's input, and BLIP's best answer outside the vocabulary.

        `read` is the result of `read`, and `found` is that of `blip`.
        """
        (terms, *vectors), mentions = keras.tree.flatten(read[0]), read[1]
        steps = np.linspace(-1, 1, math.isqrt(self.blip.patches), dtype="float32")
        patches = np.dstack(np.meshgrid(steps, steps)).reshape(-1, 2)
        centre = found["attention"] @ patches
        vector = tf.concat([found["summary"], found["output"], *vectors, centre], 1)
        texts, scores = self.blip.spell(found["tokens"]), found["log_probabilities"]
        columns = self._columns.lookup(texts) - 1
        # An answer that BLIP did not write out is judged by its first token.
        prior = found["output"] @ self._first_tokens[0] + self._first_tokens[1]
        best = tf.reduce_max(scores, 1, keepdims=True)
        prior = tf.minimum(prior - found["normalizer"], best - _LEAST_LEAD)
        places = tf.where(columns >= 0)
        chosen = tf.cast(tf.gather_nd(columns, places), tf.int64)
        cells = tf.stack([places[:, 0], chosen], 1)
        prior = tf.tensor_scatter_nd_update(prior, cells, tf.gather_nd(scores, places))
        others = tf.where(columns < 0, scores, -np.inf)
        prior = tf.concat([prior, tf.reduce_max(others, 1, keepdims=True)], 1)
        own = tf.gather(texts, tf.argmax(others, 1), batch_dims=1)
        own = tf.where(tf.reduce_any(columns < 0, 1), own, "")
        prior = tf.maximum(prior, _LEAST_PRIOR)
        return ((terms, vector, mentions, prior), tf.ones_like(best)), own

    def answer(self, encoded: np.ndarray, regions: Any, index: np.ndarray) -> list[Any]:
        read = self.blip.read_cached if self.caches else self.blip.read
        found = read(encoded, regions, index)
        if self._models:
            x, own = self.inputs(self._reader.arrays(encoded), found)
            x = keras.tree.map_structure(tf.constant, x)
            scores, own = np.mean([model(x) for model in self._models], 0), own[:, None]
        else:
            own = self.blip.spell(found["tokens"])
            scores = np.exp(found["log_probabilities"])
        texts, scores = by_text(own, scores)
        return [[*self._answers, *_decoded(texts)], scores.numpy(), found["attention"]]

    def knows(self, encoded: np.ndarray) -> bool:
        """Tells whether BLIP might read it, or else training had one of its words."""
        is_latin = bool(re.search("[A-Za-z]", "".join(encoded)))
        return is_latin or (bool(self._models) and super().knows(encoded))


def by_text(own: tf.Tensor, scores: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """Gives each text a column, where the last `scores` are of each row's `own` ones.

    Returns the distinct texts, and scores that can be compared between rows.
    """
    texts, numbers = tf.unique(tf.reshape(own, [-1]))
    places = tf.one_hot(tf.reshape(numbers, tf.shape(own)), tf.size(texts))
    shared, last = scores[:, : -own.shape[1]], scores[:, -own.shape[1] :]
    return texts, tf.concat([shared, tf.einsum("ro,rot->rt", last, places)], 1)


def _decoded(texts: tf.Tensor) -> np.ndarray:
    return np.array([text.decode() for text in texts.numpy()], object)


def _learn_reader(
    data: Prepared, known: Vocabulary, encoder: str | None, corrects_blip: bool = False
) -> tuple[Reader, Vocabulary]:
    """Returns a reader of the training questions' terms, and a vocabulary of those."""
    if (texts := data.splits["train"].texts) is None:
        raise ValueError(
            "This model needs the questions' text, which this prepared file lacks. "
            "Run `prepare` again, on at most a million questions."
        )
    terms = learn_terms(texts)
    record = BackboneId(full_name(encoder), "") if encoder else None
    reader = Reader(terms, data.answers, record)
    if record and reader.encoder:
        record = BackboneId(record.name, reader.encoder.digest)
    reading = Reading(record, corrects_blip)
    return reader, replace(known, words=terms, max_words=MAX_WORDS, reading=reading)


NETWORKS: dict[str, Any] = {"butd": Butd, "compact": Compact, "blip": Corrected}


def load_network(
    vocabulary: Vocabulary, runs: Sequence[Path] = (), backbone: Backbone | None = None
) -> Network:
    """Returns the network that has this vocabulary, with the models of the `runs`.

    If its `backbone` is at hand, that need not be loaded again.
    """
    models = [load_run(folder) for folder in runs]
    if vocabulary.corrects_blip:
        return Corrected(vocabulary, models, backbone)
    return (Compact if vocabulary.reading else Butd)(vocabulary, models)


def load_run(folder: Path) -> Any:
    path = folder / "model.keras"
    if not zipfile.is_zipfile(path):
        remedy = "Train or copy the run again."
        raise ValueError(f"{path} is missing or cut short. {remedy}")
    try:
        return keras.saving.load_model(path, compile=False)
    except zipfile.BadZipFile as error:
        raise ValueError(f"{path} is damaged: {error}. Copy the run again.") from None
