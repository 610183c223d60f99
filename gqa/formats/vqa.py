"""Reads the files of the VQA data set, v1 and v2."""

import re
from pathlib import Path
from typing import Annotated, Any

import msgspec

from gqa.formats import json_files

QUESTIONS, ANNOTATIONS, PAIRS = "questions", "annotations", "complementary pairs"
# GQA's files begin with a question's id, and never with one of these keys.
_FIRST_KEYS = b"questions|annotations|info|license|task_type|data_type|data_subtype"
# The pairs are a list of lists.
_BEGINNING = re.compile(rb'\s*(\{\s*"(%b)"|\[\s*\[)' % _FIRST_KEYS)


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


def is_vqa(path: Path) -> bool:
    return path.is_file() and bool(_BEGINNING.match(json_files.view(path)))


def kind_of(path: Path) -> str:
    if json_files.is_array(json_files.view(path)):
        return PAIRS
    found = json_files.read(path, dict[str, msgspec.Raw], "a file of the VQA data set")
    return ANNOTATIONS if ANNOTATIONS in found else QUESTIONS


def read_asked(path: Path) -> list[Asked]:
    return _read_member(path, QUESTIONS, list[Asked])


def read_annotations(path: Path) -> dict[str, Annotation]:
    """Reads the annotations, by question id."""
    found = _read_member(path, ANNOTATIONS, list[Annotation])
    return {str(one.question_id): one for one in found}


def _read_member(path: Path, key: str, kind: Any) -> Any:
    file = msgspec.defstruct("File", [(key, kind)])
    return getattr(json_files.read(path, file, f"the VQA data set's {key} file"), key)


def read_pairs(path: Path) -> list[tuple[str, str]]:
    """Reads the pairs of ids of one question on two images, with different answers."""
    expected = "a JSON array of pairs of question ids"
    pairs = json_files.read(path, list[tuple[int | str, int | str]], expected)
    return [(str(first), str(second)) for first, second in pairs]
