"""Turns answers into targets."""

from collections.abc import Collection, Sequence

import numpy as np

from nmn.layouts.candidates import LOGIC, AnswerKind
from nmn.training.vocabulary import NO_AND_YES, Vocabulary
from nmn.world import World

# A label, or the names of a set of entities.
Answer = str | Collection[str]
_UNSEEN = -1


def describe_answers(answers: Sequence[Answer]) -> tuple[AnswerKind, list[str]]:
    """The kind of network that gives such answers, and its labels."""
    _check_types(answers)
    labels = {answer for answer in answers if isinstance(answer, str)}
    if not all(isinstance(answer, str) for answer in answers):
        return "quantified" if labels else "set", NO_AND_YES
    if labels <= set(NO_AND_YES):
        return "truth", NO_AND_YES
    return "label", sorted(labels)


def encode_answers(
    answers: Sequence[Answer], worlds: Sequence[World], vocabulary: Vocabulary
) -> np.ndarray:
    """A label's position, or a row that marks no, yes or some entities."""
    _check_types(answers)
    if not vocabulary.answers_sets:
        places = {label: place for place, label in enumerate(vocabulary.labels)}
        return np.array([places.get(str(a), _UNSEEN) for a in answers], "int32")
    size = max(len(world.vectors) for world in worlds)
    targets = np.zeros((len(answers), len(NO_AND_YES) + size), "float32")
    for row, (answer, world) in enumerate(zip(answers, worlds, strict=True)):
        truth, entities = np.split(targets[row], [len(NO_AND_YES)])
        if isinstance(answer, str) and answer in NO_AND_YES:
            truth[NO_AND_YES.index(answer)] = 1
        elif vocabulary.kind == LOGIC and is_count(answer, len(world.vectors)):
            entities[: int(str(answer))] = 1
        elif isinstance(answer, str) or not set(answer) <= set(world.names):
            raise ValueError(
                f"Answer {row} is {answer!r}. Where answers are sets, give 'yes', 'no' "
                "or a list of names from the question's world. The logic modules also "
                "take a count, such as '2'."
            )
        else:
            entities[list(map(world.names.index, answer))] = 1
    return targets


def is_count(answer: Answer, size: int) -> bool:
    return isinstance(answer, str) and answer.isdecimal() and int(answer) <= size


def _check_types(answers: Sequence[Answer]) -> None:
    for row, answer in enumerate(answers):
        if not isinstance(answer, Collection):
            raise TypeError(
                f"`answers[{row}]` is {answer!r}. Give a text, such as 'yes', or a "
                "list of names."
            )
