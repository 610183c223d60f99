"""The kinds of model, behind the one interface that training and answering use."""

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
from gqa.network import butd, compact, fast
from gqa.network.reading import MAX_WORDS, Reader, learn_terms, numbering
from gqa.photographs.backbone import full_name
from gqa.preparation.prepared import Prepared
from gqa.text import PADDING, RESERVED, SEPARATORS, UNKNOWN
from gqa.vocabulary import Reading, Vocabulary

# So many training images' regions give the features' mean and spread.
_SAMPLE_IMAGES = 256
_SEPARATOR_PATTERN = "[" + "".join(f"\\x{byte:02x}" for byte in SEPARATORS) + "]"


class Setup(NamedTuple):
    """Holds each split's `x` as `inputs`. `build` returns a new encoder and head."""

    vocabulary: Vocabulary
    inputs: dict[str, Any]
    build: Callable[[], tuple[Any, Any]]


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
        """Returns the models' mean scores, and unless `regions` is None, attention.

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
        self.resources = [self._codes]

    @staticmethod
    def set_up(data: Prepared, known: Vocabulary, images: dict, recipe: Any) -> Setup:
        def build() -> tuple[Any, Any]:
            depth, width = known.regions.depth if known.regions else None, recipe.width
            return (
                butd.build_encoder(RESERVED + len(data.words), recipe.word_size, width),
                butd.build_head(width, depth, len(data.answers)),
            )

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
        return self._ensemble(encoded, regions, index)

    def knows(self, encoded: np.ndarray) -> bool:
        return bool((encoded >= RESERVED).any())


class Compact(Network):
    """The model for a few thousand questions, which reads the texts itself."""

    has_softmax, has_fast_form = True, False

    def __init__(self, vocabulary: Vocabulary, models: Sequence[Any]) -> None:
        encoder = vocabulary.reading.encoder if vocabulary.reading else None
        self._reader = reader = Reader(vocabulary.words, vocabulary.answers, encoder)
        self._models = models
        self.resources = [*filter(None, (reader.terms, reader.answers, reader.encoder))]

    @staticmethod
    def set_up(data: Prepared, known: Vocabulary, images: dict, recipe: Any) -> Setup:
        texts = {n: r.texts for n, r in data.splits.items() if r.texts is not None}
        if not texts:
            raise ValueError(
                "The compact model needs the questions' text, which this prepared file "
                "lacks. Run `prepare` again, on at most a million questions."
            )
        source, regions = recipe.encoder, known.regions
        pretrained = BackboneId(full_name(source), "") if source else None
        terms, width = learn_terms(texts["train"]), recipe.width
        reader, inputs = Reader(terms, data.answers, pretrained), {}
        for name in texts:
            own, mentions = reader.arrays(texts[name])
            inputs[name] = (own, images[name], mentions) if images else (own, mentions)
        vectors = meanings = sample = None
        if pretrained and reader.encoder:
            pretrained = BackboneId(pretrained.name, reader.encoder.digest)
            vectors = inputs["train"][0][1]
            (_, meanings), _ = reader.arrays(np.array(data.answers, object))
        if images:
            places = np.unique(images["train"].places)
            stride = len(places) // _SAMPLE_IMAGES + 1
            sample = images["train"].source[places[::stride]]
            sample = sample[sample.any(axis=-1)]

        def build() -> tuple[Any, Any]:
            return (
                compact.build_encoder(len(terms), vectors, width),
                compact.build_head(width, regions, sample, len(data.answers), meanings),
            )

        reading = Reading(pretrained)
        known = replace(known, words=terms, max_words=MAX_WORDS, reading=reading)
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
        return [np.mean(parts, axis=0) for parts in zip(*outputs, strict=True)]

    def knows(self, encoded: np.ndarray) -> bool:
        return bool(self._reader.encoder or self._reader.arrays(encoded)[0].any())


NETWORKS: dict[str, Any] = {"butd": Butd, "compact": Compact}


def load_network(vocabulary: Vocabulary, runs: Sequence[Path] = ()) -> Network:
    """Returns the network that has this vocabulary, with the models of the `runs`."""
    kind = NETWORKS["compact" if vocabulary.reading else "butd"]
    return kind(vocabulary, [load_run(folder) for folder in runs])


def load_run(folder: Path) -> Any:
    path = folder / "model.keras"
    if not zipfile.is_zipfile(path):
        raise ValueError(
            f"{path} is missing or cut short. Train or copy the run again."
        )
    try:
        return keras.saving.load_model(path, compile=False)
    except zipfile.BadZipFile as error:
        raise ValueError(f"{path} is damaged: {error}. Copy the run again.") from None
