"""Holds millions of questions as columns of numbers, and finds them by id."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from gqa.formats.json_files import in_chunks
from gqa.formats.questions import Batch, Question, Step
from gqa.text import END_CHARACTER, as_bytes, tidy, word_matrix

RELATIONS = ("equivalent", "entailed")
# The texts of more questions than this would take too much memory.
MAX_TEXTS = 2**20
_BATCHES_PER_CHUNK = 128
# Only these brackets hold object ids; `not(red)` must stay.
_OBJECT_IDS = re.compile(r"\([\d,-]+\)")
ABSENT = -1
_WORD_BYTES = 8
# 2**64 over the golden ratio, whose multiples spread evenly over the high bits.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Codes(defaultdict[Any, int]):
    """Numbers its keys in the order in which they are first looked up."""

    def __init__(self) -> None:
        super().__init__(itertools.count().__next__)

    def encode(self, keys: Iterable[Any]) -> np.ndarray:
        return np.fromiter(map(self.__getitem__, keys), "int32")


def operation_name(operation: str, argument: str) -> str:
    return _name(operation, _OBJECT_IDS.sub("", argument))


def _name(operation: str, argument: str) -> str:
    return f"{operation}: {argument.strip()}".rstrip(": ")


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
        # Without their object ids few steps differ, so each is named only once.
        codes = self.operations
        self._step_code = functools.cache(lambda *step: codes[_name(*step)])
        self.num_rows = 0
        self.texts: list[str] | None = []
        # For each relation, chunks of source rows and their targets' ids.
        self.links: dict[str, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
        self._chunks: dict[str, list[np.ndarray]] = defaultdict(list)

    def extend(self, batches: Iterable[Batch], with_links: bool) -> None:
        # Unlike a loop, this frees a batch before the next, which reuses its memory.
        encoded = itertools.starmap(self._encode, batches)
        # The system never gets the memory of small arrays back, so they are joined.
        for parts in in_chunks(encoded, _BATCHES_PER_CHUNK):
            chunk = {k: np.concatenate([part[k] for part in parts]) for k in parts[0]}
            places = np.arange(len(chunk["ids"]), dtype="int32")
            for relation in RELATIONS:
                rows = places.repeat(chunk.pop(f"{relation}_counts"))
                targets = chunk.pop(relation)
                if with_links:
                    other = targets != chunk["ids"].take(rows)
                    links = rows[other] + self.num_rows, targets[other]
                    self.links[relation].append(links)
            for name, values in chunk.items():
                self._chunks[name].append(values)
            self.num_rows += len(places)

    def column(self, name: str) -> np.ndarray:
        if len(self._chunks[name]) > 1:
            self._chunks[name] = [np.concatenate(self._chunks[name])]
        return self._chunks[name][0]

    def _encode(self, keys: list[str], questions: list[Question]) -> dict[str, Any]:
        programs = [question.semantic or () for question in questions]
        counts = _lengths(programs)
        texts = [tidy(question.question) for question in questions]
        if self.texts is not None and len(self.texts) + len(texts) <= MAX_TEXTS:
            self.texts += texts
        else:
            self.texts = None
        columns = {
            "ids": as_bytes(keys),
            "images": self.images.encode([str(q.image_id) for q in questions]),
            "tokens": word_matrix(texts, self.max_words, self.words),
            "answers": self.answers.encode([q.answer for q in questions]),
            "annotated": counts > 0,
            "operations": self._encode_steps(list(itertools.chain(*programs))),
            "operation_counts": counts,
        }
        for relation in RELATIONS:
            lists = [ids or () for ids in map(attrgetter(relation), questions)]
            columns[relation] = as_bytes(itertools.chain.from_iterable(lists))
            columns[f"{relation}_counts"] = _lengths(lists)
        return columns

    def _encode_steps(self, steps: Sequence[Step]) -> np.ndarray:
        """Encodes each step's `operation_name`, with one search for all."""
        joined = END_CHARACTER.join([step.argument for step in steps])
        arguments = _OBJECT_IDS.sub("", joined).split(END_CHARACTER)
        codes = map(self._step_code, [step.operation for step in steps], arguments)
        return np.fromiter(codes, "int32", len(steps))


def _lengths(lists: Sequence[Sequence[Any]]) -> np.ndarray:
    return np.fromiter(map(len, lists), "int32", len(lists))


class IdIndex:
    """Finds rows by question id, through buckets of ids with similar hashes.

    A binary search misses the cache at nearly every step, and a dict of all of GQA's
    ids takes 2 GB.
    """

    def __init__(self, ids: np.ndarray) -> None:
        self._ids = ids
        self._bits = max(len(ids), 1).bit_length()
        buckets = self._buckets(ids)
        # One sort of plain numbers orders the rows by bucket, and then by position.
        keys = np.sort(buckets << 32 | np.arange(len(ids)))
        self._rows = (keys & 0xFFFFFFFF).astype("int32")
        counts = np.bincount(buckets + 1, minlength=2**self._bits + 1)
        self._starts = np.cumsum(counts, dtype="int32")

    def find(self, ids: np.ndarray) -> np.ndarray:
        """Returns the first row with each id, or ABSENT."""
        found = np.full(len(ids), ABSENT, "int32")
        buckets = self._buckets(ids)
        places, ends = self._starts.take(buckets), self._starts.take(buckets + 1)
        pending = np.flatnonzero(places < ends)
        while len(pending):
            rows = self._rows.take(places.take(pending))
            equal = self._ids.take(rows) == ids.take(pending)
            found[pending] = np.where(equal, rows, ABSENT)
            places[pending] += 1
            pending = pending[~equal & (places.take(pending) < ends.take(pending))]
        return found

    def first_repeat(self) -> tuple[int, int] | None:
        """Returns the first two rows with the lowest id that repeats."""
        firsts = self.find(self._ids)
        repeats = np.flatnonzero(firsts != np.arange(len(firsts)))
        if not len(repeats):
            return None
        row = repeats[self._ids[repeats].argmin()]
        return firsts[row], row

    def _buckets(self, ids: np.ndarray) -> np.ndarray:
        count = -(-self._ids.itemsize // _WORD_BYTES)
        words = ids.astype(f"S{count * _WORD_BYTES}").view("uint64").reshape(-1, count)
        hashes = np.zeros(len(ids), "uint64")
        for word in words.T:
            hashes = (hashes ^ word) * _MULTIPLIER
            hashes ^= hashes >> np.uint64(32)
        return (hashes * _MULTIPLIER >> np.uint64(64 - self._bits)).astype("int64")
