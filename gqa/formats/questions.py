"""Reads question files: GQA's, LXMERT's lists, the VQA data set's, and tables."""

import contextlib
import logging
import re
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from gqa.formats import json_files, vqa
from gqa.outputs import warn
from keras_constraints.progress import progress
from keras_constraints.tables import Columns, Table, TableError, read_table

_EXPECTED = "a GQA question file or an LXMERT question list"
_SUFFIXES = {".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".xlsx", ".xlsm", ".xls"}
# The library's messages offer flags that rename columns, which this command lacks.
_COLUMN_FLAG = re.compile(r", or name the right one with --\w+-column")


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


# Ids, and their questions.
Batch = tuple[list[str], list[Question]]
Records = Iterator[tuple[str, Question]]


class _ListedQuestion(msgspec.Struct, gc=False):
    question_id: str | int
    img_id: str | int
    sent: str
    label: dict[str, float] = {}


def read_questions(
    path: Path, wanted: Container[str] | None = None, **table_options: Any
) -> Records:
    """Yields each id and question, or only the `wanted`. Answers may be lacking."""
    for batch in read_batches(path, wanted, need_labels=False, **table_options):
        yield from zip(*batch, strict=True)


def read_batches(
    path: Path,
    wanted: Container[str] | None = None,
    need_labels: bool = True,
    **table_options: Any,
) -> Iterator[Batch]:
    """Yields batches, which spares a step for each question. Holds one shard."""
    for shard in progress("Reading", json_files.shards(path), unit="file"):
        if is_table(shard):
            yield from in_batches(_read_table(shard, need_labels, **table_options))
        elif vqa.is_vqa(shard):
            if need_labels:
                raise ValueError(
                    f"{shard} is of the VQA data set. To evaluate, pass --annotations. "
                    "To prepare, give only that data set's files."
                )
            yield from in_batches(
                (str(one.question_id), Question(one.question, one.image_id))
                for one in vqa.read_asked(shard)
            )
        elif json_files.is_array(json_files.view(shard)):
            yield from in_batches(_read_list(shard, wanted))
        else:
            yield from json_files.member_batches(shard, Question, _EXPECTED, wanted)


def in_batches(records: Iterable[tuple[str, Question]]) -> Iterator[Batch]:
    for batch in json_files.in_chunks(records):
        yield [key for key, _ in batch], [question for _, question in batch]


def _read_table(path: Path, need_labels: bool, **options: Any) -> Records:
    """Yields every row, or with `need_labels` the answered ones of any test split."""
    table, images, answers = read_sheet(path, need_labels, **options)
    kept = table.labelled | (not need_labels)
    if table.split is not None and "test" in table.split:
        kept &= table.split == "test"
    elif need_labels:
        warn(
            f"{path} has no test rows, so all {kept.sum():,} answered rows are scored. "
            "If the model was trained on some of them, the score is too high: see its "
            "run's metrics.json, or mark the held-out rows as test in a split column."
        )
    firsts: dict[str, str] = {}
    for row in kept.nonzero()[0].tolist():
        key, group = table.ids[row], table.groups[row]
        same = (firsts.setdefault(f"{group}\n{images[row]}", key),) if group else ()
        yield key, Question(table.texts[row], images[row], True, answers[row], same)


def _read_list(path: Path, wanted: Container[str] | None) -> Records:
    seen: dict[str, _ListedQuestion] = {}
    for item in json_files.read(path, list[_ListedQuestion], _EXPECTED):
        key = str(item.question_id)
        if seen.setdefault(key, item) != item:
            problem = f"{path}: two different questions have the id {key!r}"
            remedy = "Save ids as strings, since some differ only by a leading zero."
            raise ValueError(f"{problem}. {remedy}")
        if wanted is None or key in wanted:
            answer = max(item.label, key=item.label.__getitem__, default=None)
            yield key, Question(item.sent, item.img_id, answer=answer)


class QuestionSheet(NamedTuple):
    """A table, with each row's image, and its answer or None."""

    table: Table
    images: list[str]
    answers: list[str | None]


def is_table(path: Path) -> bool:
    if path.suffix.lower() not in _SUFFIXES or not path.is_file():
        return False
    if path.suffix.lower() in (".jsonl", ".ndjson"):
        return True
    # GQA's own JSON is read under any name.
    with path.open("rb") as stream:
        return stream.read(64).lstrip(b"\xef\xbb\xbf \t\r\n")[:1] not in (b"{", b"[")


def read_sheet(
    path: Path, need_labels: bool, pairs: Path | None = None, **options: Any
) -> QuestionSheet:
    """Reads a table with `read_table`'s `options`, and lower-cases the answers."""

    def read(column: str, label: str | None, **more: Any) -> Table:
        columns = Columns(text=column, label=label)
        try:
            return read_table(path, columns, **more, **options)
        except TableError as error:
            problem = _COLUMN_FLAG.sub("", str(error))
            raise TableError(problem.replace("the text ", f"the {column} ")) from None

    relations = {"pairs": pairs, "need_relations": True, "label_separator": ""}
    table = read("question", "answer", need_labels=need_labels, **relations)
    # The reader takes one column of text at a time, and has given its warnings.
    logger = logging.getLogger("keras_constraints.tables")
    with contextlib.ExitStack() as restore:
        restore.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        images = read("image", None, need_labels=False).texts
    for doubt in table.warnings:
        warn(doubt)
    answers = []
    for key, labels in zip(table.ids, table.labels, strict=True):
        if len(labels) > 1:
            raise TableError(f"{path}: question {key!r} has several answers. Give one.")
        answers.append(" ".join(labels[0].lower().split()) if labels else None)
    return QuestionSheet(table, images, answers)
