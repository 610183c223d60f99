"""Holds millions of questions as columns of numbers, rather than as objects."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from gqa.formats import Question
from gqa.text import word_matrix

RELATIONS = ("equivalent", "entailed")
ABSENT = -1
_CHUNK_ROWS = 20_000
# Only these brackets hold object ids; `not(red)` must stay.
_OBJECT_IDS = re.compile(r"\([\d,-]+\)")


class Codes(defaultdict[Any, int]):
    """Numbers its keys in the order in which they are first looked up."""

    def __init__(self) -> None:
        super().__init__(itertools.count().__next__)

    def encode(self, keys: Iterable[Any]) -> np.ndarray:
        return np.fromiter(map(self.__getitem__, keys), "int32")


def operation_name(operation: str, argument: str) -> str:
    return f"{operation}: {_OBJECT_IDS.sub('', argument).strip()}".rstrip(": ")


def as_bytes(ids: Iterable[str]) -> np.ndarray:
    return np.array(list(map(str.encode, ids)), "S")


def in_chunks(items: Iterable[Any], size: int = _CHUNK_ROWS) -> Iterator[list[Any]]:
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, size)):
        yield chunk


class QuestionTable:
    """The questions of every file, with words, answers and images as codes.

    The columns are "ids", "images", "tokens", "answers", "annotated", and
    "operations" with its "operation_counts".
    """

    def __init__(self, max_words: int) -> None:
        self.max_words = max_words
        self.words, self.answers = Codes(), Codes()
        self.operations, self.images = Codes(), Codes()
        # Code 0 is the padding among words, and a lack among answers.
        self.words.encode([b""])
        self.answers.encode([None])
        self.num_rows = 0
        # For each relation, chunks of source rows and their targets' ids.
        self.links: dict[str, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
        self._chunks: dict[str, list[np.ndarray]] = defaultdict(list)

    def extend(self, records: Iterable[tuple[str, Question]], with_links: bool) -> None:
        for chunk in in_chunks(records):
            keys, questions = zip(*chunk, strict=True)
            for name, values in self._encode(keys, questions).items():
                self._chunks[name].append(values)
            for relation in RELATIONS if with_links else ():
                lists = [getattr(question, relation) or () for question in questions]
                rows = np.arange(len(keys), dtype="int32").repeat(_lengths(lists))
                targets = as_bytes(itertools.chain.from_iterable(lists))
                other = targets != self._chunks["ids"][-1][rows]
                self.links[relation].append(
                    (rows[other] + self.num_rows, targets[other])
                )
            self.num_rows += len(keys)

    def column(self, name: str) -> np.ndarray:
        if len(self._chunks[name]) > 1:
            self._chunks[name] = [np.concatenate(self._chunks[name])]
        return self._chunks[name][0]

    def _encode(
        self, keys: Sequence[str], questions: Sequence[Question]
    ) -> dict[str, np.ndarray]:
        programs = [question.semantic or () for question in questions]
        # Steps repeat within a chunk, so each distinct one is cleaned once.
        steps = Codes()
        step_codes = steps.encode(
            (step.operation, step.argument) for program in programs for step in program
        )
        names = self.operations.encode(itertools.starmap(operation_name, steps))
        texts = (question.question for question in questions)
        return {
            "ids": as_bytes(keys),
            "images": self.images.encode(question.image for question in questions),
            "tokens": word_matrix(texts, self.max_words, self.words),
            "answers": self.answers.encode(question.answer for question in questions),
            "annotated": _lengths(programs) > 0,
            "operations": names[step_codes],
            "operation_counts": _lengths(programs),
        }


class IdIndex:
    """Finds rows by question id."""

    def __init__(self, ids: np.ndarray) -> None:
        self._order = np.argsort(ids, kind="stable").astype("int32")
        self._sorted = ids[self._order]

    def find(self, ids: np.ndarray) -> np.ndarray:
        """The first row with each id, or ABSENT."""
        # With equal widths, NumPy searches without copying the whole index.
        places = np.searchsorted(self._sorted, ids.astype(self._sorted.dtype))
        places = np.minimum(places, len(self._sorted) - 1)
        return np.where(self._sorted[places] == ids, self._order[places], ABSENT)

    def first_repeat(self) -> tuple[int, int] | None:
        """Two rows that share an id."""
        for place in np.flatnonzero(self._sorted[1:] == self._sorted[:-1])[:1]:
            return self._order[place], self._order[place + 1]
        return None


def _lengths(lists: Sequence[Sequence[Any]]) -> np.ndarray:
    return np.fromiter(map(len, lists), "int32", len(lists))
