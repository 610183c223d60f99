"""Writes and reads `vocabulary.json`, which a run's model needs for new questions."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import msgspec
import numpy as np

from gqa.features.store import BackboneId
from gqa.formats import json_files
from gqa.text import RESERVED, UNKNOWN, tidy, word_matrix

FILE_NAME, FORMAT_VERSION = "vocabulary.json", 3
_EXPECTED = "the folder that `python -m gqa train` wrote"


class Regions(msgspec.Struct, frozen=True, omit_defaults=True):
    """The features that a model was trained on. `map_size` is None for objects."""

    count: int
    depth: int
    map_size: int | None
    backbone: BackboneId | None = None


class Reading(msgspec.Struct, frozen=True, omit_defaults=True):
    """Marks a model that reads texts, whose `words` also hold pairs of words."""

    encoder: BackboneId | None
    corrects_blip: bool = False


class Vocabulary(msgspec.Struct, frozen=True):
    """A run's words, its scores' `answers`, and unless it is blind, its `regions`."""

    words: list[str]
    answers: list[str]
    max_words: int
    regions: Regions | None
    na_values: tuple[str, ...] = ()
    reading: Reading | None = None

    @property
    def corrects_blip(self) -> bool:
        return bool(self.reading and self.reading.corrects_blip)

    def encode(self, questions: Iterable[str]) -> np.ndarray:
        """Returns token ids, or the texts, which the compact model reads itself."""
        texts = [*map(tidy, questions)]
        if self.reading:
            return np.array(texts, object)
        known = {word.encode(): code for code, word in enumerate(self.words, RESERVED)}
        return word_matrix(texts, self.max_words, defaultdict(lambda: UNKNOWN, known))


def write_vocabulary(folder: Path, vocabulary: Vocabulary) -> None:
    version = FORMAT_VERSION if vocabulary.corrects_blip else 2
    stamped = {"format_version": version, **msgspec.structs.asdict(vocabulary)}
    (folder / FILE_NAME).write_bytes(msgspec.json.encode(stamped))


def read_vocabulary(folder: Path) -> Vocabulary:
    path = folder / FILE_NAME
    if not path.is_file():
        raise ValueError(f"{folder} has no {FILE_NAME}. Give {_EXPECTED}.")
    json_files.check_stamp(path, FORMAT_VERSION, _EXPECTED)
    return json_files.read(path, Vocabulary, _EXPECTED)
