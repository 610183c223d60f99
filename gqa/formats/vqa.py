"""Reads the files of the VQA data set, v1 and v2."""

import re
from pathlib import Path
from typing import Annotated

import msgspec

from gqa.formats import json_files

QUESTIONS, ANNOTATIONS, PAIRS = "questions", "annotations", "complementary pairs"
# GQA's files begin with a question's id, and never with one of these keys.
_FIRST_KEY = re.compile(
    rb'\s*\{\s*"(questions|annotations|info|license|task_type|data_(sub)?type)"'
)
_LIST_OF_LISTS = re.compile(rb"\s*\[\s*\[")


class Asked(msgspec.Struct, gc=False):
    question_id: int | str
    image_id: int | str
    question: str


class _Vote(msgspec.Struct, gc=False):
    answer: str


class Annotation(msgspec.Struct, gc=False):
    question_id: int | str
    answers: Annotated[list[_Vote], msgspec.Meta(min_length=1)]
    multiple_choice_answer: str | None = None
    question_type: str = "unknown"
    answer_type: str = "unknown"

    @property
    def votes(self) -> list[str]:
        return [vote.answer for vote in self.answers]


class _Questions(msgspec.Struct):
    questions: list[Asked]


class _Annotations(msgspec.Struct):
    annotations: list[Annotation]


def is_vqa(path: Path) -> bool:
    if not path.is_file():
        return False
    data = json_files.view(path)
    return bool(_FIRST_KEY.match(data) or _LIST_OF_LISTS.match(data))


def kind_of(path: Path) -> str:
    if json_files.is_array(json_files.view(path)):
        return PAIRS
    found = json_files.read(path, dict[str, msgspec.Raw], "a file of the VQA data set")
    return ANNOTATIONS if ANNOTATIONS in found else QUESTIONS


def read_asked(path: Path) -> list[Asked]:
    found = json_files.read(path, _Questions, "the VQA data set's questions file")
    return found.questions


def read_annotations(path: Path) -> dict[str, Annotation]:
    """Reads the annotations, by question id."""
    found = json_files.read(path, _Annotations, "the VQA data set's annotations file")
    return {str(one.question_id): one for one in found.annotations}


def read_pairs(path: Path) -> list[tuple[str, str]]:
    """Reads the pairs of ids of one question on two images, with different answers."""
    expected = "a JSON array of pairs of question ids"
    pairs = json_files.read(path, list[tuple[int | str, int | str]], expected)
    return [(str(first), str(second)) for first, second in pairs]
