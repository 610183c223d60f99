"""Reads question files: official ones, folders of shards and LXMERT's lists."""

from collections.abc import Container, Iterator
from pathlib import Path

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


class _ListedQuestion(msgspec.Struct, gc=False):
    question_id: str | int
    img_id: str | int
    sent: str
    label: dict[str, float] = {}


def read_questions(
    path: Path, wanted: Container[str] | None = None
) -> Iterator[tuple[str, Question]]:
    """Each question with its id, or only the `wanted` ids. Holds a shard at a time."""
    for shard in json_files.shards(path):
        data = json_files.view(shard)
        if json_files.is_array(data):
            yield from _read_list(shard, data, wanted)
        else:
            yield from json_files.members(shard, data, Question, _EXPECTED, wanted)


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
