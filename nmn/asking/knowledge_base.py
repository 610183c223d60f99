"""Trains a network on one knowledge base's own questions, for `ask` without a run."""

import re
import sys
from dataclasses import replace
from pathlib import Path

from keras_constraints.experiments import start_tensorflow
from nmn.asking.answerer import Answerer
from nmn.grammar.reader import logic_vocabulary
from nmn.layouts.candidates import LOGIC, ROOT_BY_RULE
from nmn.layouts.phrases import split_words
from nmn.tasks import geoqa_files as files
from nmn.tasks.geoqa import default_recipe, prepare_geoqa
from nmn.world import World

PAPER_RECIPE = replace(default_recipe("full", True, "exact"), width=16, steps=1000)


def train_logic(folder: Path) -> tuple[World, Answerer]:
    """Builds logic modules for a knowledge base, and teaches them its new words."""
    facts, path = files.read_facts(folder), folder / files.QUESTIONS
    given = files.read_questions(path, facts, True) if path.exists() else []
    channels = files.list_channels([facts], "full")
    world = files.make_world(facts, *channels)
    labelled = [(without_title(text, folder, world), answer) for text, answer in given]
    texts = [text for text, _ in labelled]
    vocabulary = logic_vocabulary(texts, [world] * len(texts), *channels)
    start_tensorflow()
    from nmn.asking.word_learning import WordLearner

    learner = WordLearner(vocabulary, world, path)
    network = learner.learn(labelled)
    return world, Answerer(network, learner.vocabulary, LOGIC)


def train_paper(folder: Path) -> tuple[World, Answerer]:
    environment = files.read_environment(folder)
    data = prepare_geoqa([environment], "full", "parser", True, PAPER_RECIPE.layouts)
    count = len(environment.questions)
    print(f"Training on the {count} questions of {folder}", file=sys.stderr)
    start_tensorflow()
    from nmn.training.trainer import Trainer

    trainer = Trainer(PAPER_RECIPE, known := data.vocabulary, data.examples)
    trainer.fit(data.examples, seed=0)
    world = files.make_world(environment.facts, known.categories, known.relations)
    # So few questions cannot teach the scorer which ones take yes or no.
    return world, Answerer(trainer.network, known, ROOT_BY_RULE)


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
