"""Trains a network on one knowledge base's own questions, for `ask` without a run."""

import re
import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from keras_constraints.experiments import start_tensorflow
from nmn.asking.answerer import Answerer
from nmn.asking.lessons import (
    Lesson,
    encode_cases,
    match_words,
    missed_rows,
    new_words,
    read_lessons,
)
from nmn.layouts.candidates import LOGIC, ROOT_BY_RULE
from nmn.layouts.phrases import split_words
from nmn.tasks.geoqa import default_recipe, prepare_geoqa
from nmn.tasks.geoqa_files import (
    QUESTIONS,
    read_environment,
    read_facts,
    read_questions,
)
from nmn.tasks.knowledge import list_channels, make_world
from nmn.training import readings
from nmn.training.recipe import Recipe
from nmn.training.vocabulary import Vocabulary
from nmn.world import World, stack_worlds

_LOGIC_RECIPE = Recipe(LOGIC, "fixed", steps=1500)
_PAPER_RECIPE = replace(default_recipe("full", True, "exact"), width=16, steps=1000)


def train_logic(folder: Path) -> tuple[World, Answerer]:
    """Builds logic modules for a knowledge base, and teaches them its new words."""
    facts, path = read_facts(folder), folder / QUESTIONS
    texts, given = read_questions(path, facts, True) if path.exists() else ([], [])
    channels = list_channels([facts], "full")
    world = make_world(facts, *channels)
    texts = [without_title(text, folder, world) for text in texts]
    worlds = [world] * len(texts)
    vocabulary = readings.logic_vocabulary(texts, worlds, *channels)
    questions = readings.read_questions(texts, worlds, vocabulary)
    unread = [text for text, q in zip(texts, questions, strict=True) if q.left_out]
    _warn(unread, f"in {path} cannot be read, and teach nothing")
    start_tensorflow()
    lessons = list(zip(texts, given, strict=True))
    if new_words(vocabulary):
        network = _untrained(vocabulary, world)
        vocabulary = match_words(network, vocabulary, world, lessons, path)
    if not (network := _fit(vocabulary, world, path, lessons)):
        unlearned = new_words(vocabulary)
        words = [word for word in vocabulary.words if word not in unlearned]
        vocabulary = replace(vocabulary, words=words)
        network = _untrained(vocabulary, world)
    return world, Answerer(network, vocabulary, LOGIC)


def train_paper(folder: Path) -> tuple[World, Answerer]:
    environment = read_environment(folder)
    data = prepare_geoqa([environment], "full", "parser", True, _PAPER_RECIPE.layouts)
    _announce(len(environment.questions), folder)
    start_tensorflow()
    from nmn.training.trainer import Trainer

    vocabulary = data.vocabulary
    trainer = Trainer(_PAPER_RECIPE, vocabulary, data.examples)
    trainer.fit(data.examples, seed=0)
    world = make_world(environment.facts, vocabulary.categories, vocabulary.relations)
    # So few questions cannot teach the scorer which ones take yes or no.
    return world, Answerer(trainer.network, vocabulary, ROOT_BY_RULE)


def without_title(question: str, folder: Path, world: World) -> str:
    """Removes phrases such as "in Skerrow", which name the world by its folder."""
    words = split_words(folder.resolve().name)
    if not words or any({*words} & {*split_words(name)} for name in world.names):
        return question
    title = r"\W+".join(words)
    # Only a capital tells the title from a word, as for a folder called "towns".
    title = rf"(?:the )?(?-i:(?=[A-Z])){title}"
    ending = r"(?= *([?.!,]|$)| (is|are|has|have|does|do|that)\b)"
    for pattern, replacement in {
        rf"\bdoes {title} (have|contain)\b": "are there",
        rf"(?<=\bare) (in|on) {title}(?= *([?.!]|$))": " there",
        rf"\b{title}['’]s\b": "the",
        rf" (in|on|of|across) (all of )?{title}{ending}": "",
    }.items():
        question = re.sub(pattern, replacement, question, flags=re.IGNORECASE)
    return question


def _untrained(vocabulary: Vocabulary, world: World) -> Any:
    import keras

    from nmn.network.model import build_model

    keras.utils.set_random_seed(0)
    shapes = {name: array.shape for name, array in stack_worlds([world]).items()}
    return build_model(_LOGIC_RECIPE, vocabulary, shapes)


def _fit(
    vocabulary: Vocabulary, world: World, path: Path, lessons: Sequence[Lesson]
) -> Any:
    """Returns a network that gives the lessons' answers, or None if training fails."""
    from nmn.training.trainer import Trainer

    if not (cases := read_lessons(lessons, vocabulary, world)):
        return None
    examples = encode_cases(cases, vocabulary, world)
    network = _untrained(vocabulary, world)
    if not new_words(vocabulary) and not missed_rows(network, examples):
        return network
    _announce(len(cases), path.parent)
    trainer = Trainer(_LOGIC_RECIPE, vocabulary, examples)
    trainer.fit(examples, seed=0)
    missed = [cases[row].text for row in missed_rows(trainer.network, examples)]
    _warn(missed, f"in {path} do not fit the facts, which are used untrained")
    return None if missed else trainer.network


def _announce(count: int, folder: Path) -> None:
    print(f"Training on the {count} questions of {folder}", file=sys.stderr)


def _warn(texts: list[str], problem: str) -> None:
    if texts:
        message = f"{len(texts)} of the questions {problem}, such as {texts[0]!r}."
        warnings.warn(message, stacklevel=1)
