"""Reads question files: official ones, folders of shards and LXMERT's lists."""

import itertools
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any

import msgspec

from gqa.formats import json_files

_EXPECTED = "a GQA question file or an LXMERT question list"


class Step(msgspec.Struct, gc=False):
    operation: str
    argument: str = ""


class Types(msgspec.Struct, gc=False):
    structural: str | None = None
    semantic: str | None = None
    detailed: str | None = None


class Groups(msgspec.Struct, gc=False):
    overall: str | None = msgspec.field(name="global", default=None)


class Annotations(msgspec.Struct, gc=False, rename="camel"):
    """The id of the object that each position in a sentence speaks of."""

    question: dict[str, str] = {}
    full_answer: dict[str, str] = {}


class Question(msgspec.Struct, gc=False, rename="camel"):
    """One record. Test questions have only the first three fields."""

    question: str
    # Some copies write Visual Genome's ids as numbers; these become strings.
    image_id: str | int
    is_balanced: bool = True
    answer: str | None = None
    equivalent: tuple[str, ...] = ()
    entailed: tuple[str, ...] | None = None
    semantic: tuple[Step, ...] | None = None
    types: Types | None = None
    groups: Groups | None = None
    annotations: Annotations | None = None

    @property
    def image(self) -> str:
        return str(self.image_id)


class Outline(msgspec.Struct, gc=False, rename="camel"):
    """The fields of a `Question` that training needs, which decode sooner."""

    question: str
    image_id: str | int
    answer: str | None = None
    equivalent: tuple[str, ...] = ()
    entailed: tuple[str, ...] | None = None
    semantic: tuple[Step, ...] | None = None


class _Answered(msgspec.Struct, gc=False, rename="camel"):
    question: str
    image_id: str | int
    is_balanced: bool = True
    answer: str | None = None


class _ListedQuestion(msgspec.Struct, gc=False):
    question_id: str | int
    img_id: str | int
    sent: str
    label: dict[str, float] = {}


def read_questions(
    path: Path, wanted: Container[str] | None = None
) -> Iterator[tuple[str, Question]]:
    """Each question with its id, or only the `wanted` ids. Holds a shard at a time."""
    for keys, questions in read_batches(path, Question, wanted):
        yield from zip(keys, questions, strict=True)


def read_batches(
    path: Path, kind: type[Question | Outline], wanted: Container[str] | None = None
) -> Iterator[tuple[list[str], list[Any]]]:
    """Lists of ids, and of their records with at least the fields of `kind`."""
    for shard in json_files.shards(path):
        data = json_files.view(shard)
        if json_files.is_array(data):
            listed = _read_list(shard, data, wanted)
            while batch := list(itertools.islice(listed, json_files.BATCH_SIZE)):
                yield [key for key, _ in batch], [question for _, question in batch]
            continue
        for keys, texts in json_files.member_batches(shard, data, _EXPECTED, wanted):
            yield keys, json_files.decode_batch(shard, keys, texts, kind, _EXPECTED)


def read_balanced(path: Path) -> tuple[dict[str, Question], dict[str, str | None]]:
    """The balanced questions in full, and the answers to all."""
    balanced: dict[str, Question] = {}
    answers: dict[str, str | None] = {}
    for shard in json_files.shards(path):
        data = json_files.view(shard)
        if json_files.is_array(data):
            for key, question in _read_list(shard, data, None):
                balanced[key], answers[key] = question, question.answer
            continue
        for keys, texts in json_files.member_batches(shard, data, _EXPECTED):
            records = json_files.decode_batch(shard, keys, texts, _Answered, _EXPECTED)
            answers.update(zip(keys, [item.answer for item in records], strict=True))
            chosen = [item.is_balanced for item in records]
            keys = list(itertools.compress(keys, chosen))
            texts = list(itertools.compress(texts, chosen))
            records = json_files.decode_batch(shard, keys, texts, Question, _EXPECTED)
            balanced.update(zip(keys, records, strict=True))
    return balanced, answers


def _read_list(
    path: Path, data: memoryview, wanted: Container[str] | None
) -> Iterator[tuple[str, Question]]:
    seen: dict[str, _ListedQuestion] = {}
    for item in json_files.decode(data, list[_ListedQuestion], path, _EXPECTED):
        key = str(item.question_id)
        if seen.setdefault(key, item) != item:
            raise ValueError(
                f"{path}: two different questions have the id {key!r}. Save ids as "
                "strings, since some differ only by a leading zero."
            )
        if wanted is None or key in wanted:
            answer = max(item.label, key=item.label.__getitem__, default=None)
            yield key, Question(item.sent, item.img_id, answer=answer)
