"""The words, tokens, labels and channels that a network was built for."""

import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from nmn.layouts.candidates import SET_KINDS, AnswerKind, Question
from nmn.layouts.layout import DESCRIBE, FIND, INVERSE, RELATE, Layout

PADDING_TOKEN, UNKNOWN_TOKEN = 0, 1
NO_AND_YES = ["no", "yes"]
UNKNOWN = "<unknown>"


@dataclass(frozen=True)
class Vocabulary:
    """What a network knows. Each list is in the order of the network's ids.

    Attributes:
        tokens: What the question's encoder reads.
        words: Modules with their words, such as "find[city]".
        categories: The names of a knowledge base's features.
        relations: The names of its relations.
        synonyms: For a word such as "find[port]", the category or relation that the
            grammar reads in its place.
    """

    kind: AnswerKind
    tokens: list[str]
    words: list[str]
    labels: list[str]
    categories: list[str] = field(default_factory=list)
    relations: list[str] = field(default_factory=list)
    synonyms: dict[str, str] = field(default_factory=dict)

    @property
    def answers_sets(self) -> bool:
        return self.kind in SET_KINDS

    @property
    def answers_only_truth(self) -> bool:
        return not self.answers_sets and {*self.labels} <= {*NO_AND_YES}

    @functools.cached_property
    def word_ids(self) -> dict[str, int]:
        return {word: place for place, word in enumerate(self.words)}

    def words_of(self, module: str) -> list[str]:
        return [word for kind, word in map(split_label, self.words) if kind == module]

    def encode_tokens(self, sentences: Sequence[Sequence[str]]) -> np.ndarray:
        ids = {token: place for place, token in enumerate(self.tokens)}
        shape = len(sentences), max(1, *map(len, sentences))
        matrix = np.full(shape, PADDING_TOKEN, "int32")
        for row, sentence in zip(matrix, sentences, strict=True):
            row[: len(sentence)] = [ids.get(t, UNKNOWN_TOKEN) for t in sentence]
        return matrix

    def namesakes(self, module: str) -> list[int]:
        """For each word, the channel of this module that has its name, or -1."""
        channels = self.categories if module == FIND else self.relations
        places = {_stem(name): place for place, name in enumerate(channels)}
        return [
            places.get(_stem(word), -1) if kind == module else -1
            for kind, word in map(split_label, self.words)
        ]


def collect_vocabulary(
    questions: Iterable[Question],
    kind: AnswerKind,
    labels: Sequence[str] = NO_AND_YES,
    categories: Sequence[str] = (),
    relations: Sequence[str] = (),
    min_count: int = 1,
) -> Vocabulary:
    """Collects the words and tokens that at least `min_count` questions have."""
    tokens, used = Counter[str](), Counter[str]()
    # A channel's name is a word even if no question has it, for its namesake weight.
    words = {Layout(FIND, name).label for name in categories}
    words |= {Layout(RELATE, n + end).label for n in relations for end in ("", "_of")}
    for question, times in Counter(questions).items():
        tokens.update(dict.fromkeys(question.tokens, times))
        parts = (c.parts(FIND, RELATE, DESCRIBE) for c in question.candidates)
        used.update({part.label: times for own in parts for part in own})
    words |= {word for word, count in used.items() if count >= min_count}
    return Vocabulary(
        kind,
        ["", UNKNOWN, *sorted(t for t, n in tokens.items() if n >= min_count)],
        [UNKNOWN, *sorted(words)],
        list(labels),
        list(categories),
        list(relations),
    )


def split_label(label: str) -> tuple[str, str]:
    """Splits "find[city]" into its module and its word."""
    return label.removesuffix("]").partition("[")[::2]


def _stem(word: str) -> tuple[str, bool]:
    """Makes "to_north_west_of" and "northwest" alike."""
    parts = word.removesuffix(INVERSE).split("_")
    kept = [part for part in parts if part not in ("to", "of", "than")]
    return "".join(kept), word.endswith(INVERSE)
