"""What a network was built for, and how it encodes questions and answers."""

import functools
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nmn.layouts.candidates import LOGIC, SET_KINDS, AnswerKind, Question
from nmn.layouts.layout import DESCRIBE, FIND, INVERSE, RELATE, Layout
from nmn.layouts.phrases import name_key
from nmn.layouts.tables import encode_layouts, stack_tables
from nmn.world import World

PADDING_TOKEN, UNKNOWN_TOKEN = 0, 1
NO_AND_YES = ["no", "yes"]
UNKNOWN, _UNSEEN = "<unknown>", -1
# A label, or the names of a set of entities.
Answer = str | Collection[str]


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

    @functools.cached_property
    def word_ids(self) -> dict[str, int]:
        return {word: place for place, word in enumerate(self.words)}

    @property
    def spellings(self) -> list[str]:
        """Each token, module's word and label as text. It is empty for no word."""
        tokens = ["" if token == UNKNOWN else token for token in self.tokens]
        return [*tokens, *(split_label(word)[1] for word in self.words), *self.labels]

    @staticmethod
    def kind_for(answers: Sequence[Answer]) -> tuple[AnswerKind, list[str]]:
        """Returns the kind of network that gives such answers, and its labels."""
        _check_types(answers)
        labels = {answer for answer in answers if isinstance(answer, str)}
        if not all(isinstance(answer, str) for answer in answers):
            return "quantified" if labels else "set", NO_AND_YES
        if labels <= set(NO_AND_YES):
            return "truth", NO_AND_YES
        return "label", sorted(labels)

    def words_of(self, module: str) -> list[str]:
        return [word for kind, word in map(split_label, self.words) if kind == module]

    def encode_questions(
        self, questions: Sequence[Question], names: Sequence[Sequence[str]] = ()
    ) -> dict[str, np.ndarray]:
        """Returns the questions' inputs. `names` has those of each one's entities."""
        logic = self.kind == LOGIC
        ids = {token: place for place, token in enumerate(self.tokens)}
        shape = len(questions), max(1, *(len(one.tokens) for one in questions))
        tokens, tables = np.full(shape, PADDING_TOKEN, "int32"), []
        for row, one in enumerate(questions):
            own = [ids.get(token, UNKNOWN_TOKEN) for token in one.tokens]
            tokens[row, : len(own)] = own
            keys = list(map(name_key, names[row])) if names else []
            tables.append(encode_layouts(one.candidates, self.word_ids, keys, logic))
        nodes, roots = map(stack_tables, zip(*tables, strict=True))
        return {"tokens": tokens, "nodes": nodes, "roots": roots}

    def encode_answers(self, answers: Sequence[Answer], worlds: Sequence[World]) -> Any:
        """Returns each label's position, or rows that mark no, yes or some entities."""
        _check_types(answers)
        if not self.answers_sets:
            places = {label: place for place, label in enumerate(self.labels)}
            return np.array([places.get(str(a), _UNSEEN) for a in answers], "int32")
        size = max(len(world.vectors) for world in worlds)
        targets = np.zeros((len(answers), len(NO_AND_YES) + size), "float32")
        for row, (answer, world) in enumerate(zip(answers, worlds, strict=True)):
            truth, entities = np.split(targets[row], [len(NO_AND_YES)])
            is_count = self.kind == LOGIC and str(answer).isdecimal()
            if isinstance(answer, str) and answer in NO_AND_YES:
                truth[NO_AND_YES.index(answer)] = 1
            elif is_count and int(str(answer)) <= len(world.vectors):
                entities[: int(str(answer))] = 1
            elif isinstance(answer, str) or not set(answer) <= set(world.names):
                raise ValueError(
                    f"Answer {row} is {answer!r}. Where answers are sets, give 'yes', "
                    "'no' or a list of names from the question's world. The logic "
                    "modules also take a count, such as '2'."
                )
            else:
                entities[list(map(world.names.index, answer))] = 1
        return targets

    def namesakes(self, module: str) -> list[int]:
        """Returns for each word the module's channel that has its name, or -1."""
        channels = self.categories if module == FIND else self.relations
        places = {_stem(name): place for place, name in enumerate(channels)}
        words = map(split_label, self.words)
        return [places.get(_stem(w), -1) if kind == module else -1 for kind, w in words]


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
    common = sorted(token for token, count in tokens.items() if count >= min_count)
    ids = ["", UNKNOWN, *common], [UNKNOWN, *sorted(words)], list(labels)
    return Vocabulary(kind, *ids, list(categories), list(relations))


def _check_types(answers: Sequence[Answer]) -> None:
    for row, answer in enumerate(answers):
        if not isinstance(answer, Collection):
            raise TypeError(
                f"`answers[{row}]` is {answer!r}. Give a text, such as 'yes', or a "
                "list of names."
            )


def split_label(label: str) -> tuple[str, str]:
    """Splits "find[city]" into its module and its word."""
    return label.removesuffix("]").partition("[")[::2]


def _stem(word: str) -> tuple[str, bool]:
    """Makes "to_north_west_of" and "northwest" alike."""
    parts = word.removesuffix(INVERSE).split("_")
    kept = [part for part in parts if part not in ("to", "of", "than")]
    return "".join(kept), word.endswith(INVERSE)
