"""Finds the predicate that a new word stands for, from the questions that use it.

Gradients alone fit a few examples in many ways, most of them wrong about the rest.
"""

import itertools
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nmn.grammar.reader import Reader
from nmn.layouts.candidates import Question
from nmn.layouts.layout import COUNT, FIND, RELATE
from nmn.layouts.omissions import spelled
from nmn.training.answers import Answer, encode_answers
from nmn.training.examples import Examples, by_row, encode_questions
from nmn.training.vocabulary import NO_AND_YES, Vocabulary, split_label
from nmn.world import World, stack_worlds

# A question of training.txt, and the answer given there.
Lesson = tuple[str, set[int] | str]
# How many lessons each remaining predicate is tried on at once.
_ROUND = 8


class Case(NamedTuple):
    text: str
    question: Question
    answer: Answer


def new_words(vocabulary: Vocabulary) -> list[str]:
    """Lists the words that stand for no predicate yet."""
    named = np.maximum(vocabulary.namesakes(FIND), vocabulary.namesakes(RELATE)) >= 0
    words = itertools.compress(vocabulary.words[1:], ~named[1:])
    return [word for word in words if word not in vocabulary.synonyms]


def match_words(
    network: Any,
    vocabulary: Vocabulary,
    world: World,
    lessons: Sequence[Lesson],
    path: Path,
) -> Vocabulary:
    """Makes a word that one predicate fits its synonym, and drops one that more fit.

    Args:
        network: Untrained, so that each predicate's name means just that predicate.
    """
    uses = [
        (lesson, {part.predicate for part in case.question.candidates[0].walk()})
        for lesson in lessons
        for case in read_lessons([lesson], vocabulary, world)
    ]
    fits, tried = dict[str, list[str]](), dict[str, int]()
    # A word that is settled makes the other new word of a question testable.
    for _ in new_words(vocabulary):
        for word in new_words(vocabulary):
            unsettled = set(new_words(vocabulary))
            own = [lesson for lesson, used in uses if used & unsettled == {word}]
            if len(own) > tried.get(word, 0):
                tried[word] = len(own)
                fits[word] = _fitting(network, vocabulary, world, word, own)
                if len(fits[word]) == 1:
                    vocabulary = _supposing(vocabulary, word, fits[word][0])
    for word in new_words(vocabulary):
        name = spelled(split_label(word)[1])
        if several := fits.get(word):
            words = [other for other in vocabulary.words if other != word]
            vocabulary = replace(vocabulary, words=words)
            problem = f"could mean {' or '.join(several)}, so it is not learned. Add a "
            problem += "question that tells them apart."
        else:
            problem = "matches no single category or relation, so it is learned from "
            problem += "its questions alone. Check them, or add it to world.txt."
        warnings.warn(f"In {path}, {name!r} {problem}", stacklevel=1)
    return vocabulary


def read_lessons(
    lessons: Sequence[Lesson], vocabulary: Vocabulary, world: World
) -> list[Case]:
    """Reads the lessons, and skips those that the grammar refuses."""
    reader = Reader(vocabulary, world)
    return [
        Case(text, question.narrowed("fixed"), _answer(question, given, world))
        for text, given in lessons
        if (question := reader.read(text)).candidates
    ]


def encode_cases(
    cases: Sequence[Case], vocabulary: Vocabulary, world: World
) -> Examples:
    count, questions = len(cases), [case.question for case in cases]
    inputs = {
        **encode_questions(questions, vocabulary, [world.names] * count),
        **by_row(stack_worlds([world]), np.zeros(count, int)),
    }
    targets = encode_answers([c.answer for c in cases], [world] * count, vocabulary)
    return Examples(inputs, targets, np.arange(count))


def missed_rows(network: Any, examples: Examples) -> list[int]:
    from nmn.network.objective import set_accuracy

    batches = examples.batches(network.input, 64)
    right = [set_accuracy(y, network(x)) for x, y in batches]
    return np.flatnonzero(~np.concatenate(right)).tolist()


def _fitting(
    network: Any,
    vocabulary: Vocabulary,
    world: World,
    word: str,
    lessons: Sequence[Lesson],
) -> list[str]:
    """Lists the predicates that, in the word's place, give every lesson's answer."""
    channels = zip(vocabulary.categories, world.vectors.T, strict=True)
    if word.startswith(RELATE):
        channels = zip(vocabulary.relations, world.relations, strict=True)
    # Two that hold of the same things are one meaning.
    by_facts: dict[bytes, str] = {}
    for name, facts in channels:
        by_facts.setdefault(facts.tobytes(), name)
    names = list(by_facts.values())
    for start in range(0, len(lessons), _ROUND):
        some = lessons[start : start + _ROUND]
        read = {
            name: read_lessons(some, _supposing(vocabulary, word, name), world)
            for name in names
        }
        if not (names := [name for name in names if len(read[name]) == len(some)]):
            break
        cases = [case for name in names for case in read[name]]
        missed = missed_rows(network, encode_cases(cases, vocabulary, world))
        wrong = {names[row // len(some)] for row in missed}
        names = [name for name in names if name not in wrong]
    return names


def _supposing(vocabulary: Vocabulary, word: str, meaning: str) -> Vocabulary:
    return replace(vocabulary, synonyms={**vocabulary.synonyms, word: meaning})


def _answer(question: Question, given: set[int] | str, world: World) -> Answer:
    """Converts a list of entities to yes, no or a count, if the question takes one."""
    if isinstance(given, str):
        return given
    if question.candidates[0].is_truth:
        return NO_AND_YES[bool(given)]
    is_count = question.candidates[0].module == COUNT
    return str(len(given)) if is_count else list(map(world.name, given))
