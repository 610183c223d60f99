"""Reads a user's table of images, questions and answers."""

import contextlib
import logging
import re
from pathlib import Path
from typing import Any, NamedTuple

from gqa.outputs import warn
from keras_constraints.tables import Columns, Table, TableError, read_table

_SUFFIXES = {".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".xlsx", ".xlsm", ".xls"}
# The library's messages offer flags that rename columns, which this command lacks.
_COLUMN_FLAG = re.compile(r", or name the right one with --\w+-column")


class QuestionSheet(NamedTuple):
    """Every list has an entry per row. An answer is None where its cell is empty."""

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
    """Reads it with `read_table`'s `options`, and lower-cases the answers."""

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
    for key, labels in zip(table.ids, table.labels, strict=True):
        if len(labels) > 1:
            raise TableError(f"{path}: question {key!r} has several answers. Give one.")
    answers = [
        " ".join(one[0].lower().split()) if one else None for one in table.labels
    ]
    return QuestionSheet(table, images, answers)
