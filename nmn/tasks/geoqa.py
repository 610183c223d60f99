"""GeoQA: questions about small knowledge bases, whose answers are sets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import keras_constraints as kc
from nmn.layouts.candidates import AnswerKind, Question, parse_questions
from nmn.layouts.layout import LOOKUP
from nmn.layouts.phrases import scorer_tokens
from nmn.tasks import geoqa_files as files
from nmn.tasks.geoqa_files import Environment
from nmn.training.examples import Examples
from nmn.training.recipe import GUIDED, Recipe
from nmn.training.vocabulary import NO_AND_YES, Vocabulary, collect_vocabulary
from nmn.world import stack_worlds


def default_recipe(features: str, quantified: bool, layouts: str) -> Recipe:
    full = features == "full"
    recipe = Recipe(layouts=layouts, use_bias=full, namesakes=full)
    if layouts == GUIDED:
        return replace(recipe, width=16)
    # Without the bonus, the scorer often gives up `exists` before it can read "is".
    return replace(recipe, entropy=0.1) if full or quantified else recipe


@dataclass(frozen=True)
class GeoQA:
    """The encoded questions, with each one's environment and paraphrase group."""

    vocabulary: Vocabulary
    examples: Examples
    folds: np.ndarray
    groups: list[Any]

    def without(self, *folds: int) -> Examples:
        """Returns the training questions. No relation reaches those held out."""
        kept = ~np.isin(self.folds, folds)
        groups = [group if kept[k] else None for k, group in enumerate(self.groups)]
        relations = kc.Relations(len(kept), groups=groups)
        return replace(self.examples, rows=np.flatnonzero(kept), relations=relations)

    def only(self, fold: int) -> Examples:
        return replace(self.examples, rows=np.flatnonzero(self.folds == fold))


def prepare_geoqa(
    environments: Sequence[Environment],
    features: str,
    candidates: str,
    quantified: bool,
    layouts: str,
) -> GeoQA:
    """Encodes all environments with one vocabulary, so that folds share one graph.

    A word that a fold does not train keeps its random vector, as in the original.
    """
    kind: AnswerKind = "quantified" if quantified else "set"
    questions = [q for e in environments for q in _questions(e, candidates, kind)]
    groups = list(map(_paraphrase_key, questions))
    questions = [question.narrowed(layouts) for question in questions]
    folds = np.array([k for k, e in enumerate(environments) for _ in e.questions])

    channels = files.list_channels((e.facts for e in environments), features)
    vocabulary = collect_vocabulary(questions, kind, NO_AND_YES, *channels)
    worlds = [files.make_world(e.facts, *channels) for e in environments]
    inputs = vocabulary.encode_questions(questions, [worlds[f].names for f in folds])
    inputs |= {name: array[folds] for name, array in stack_worlds(worlds).items()}

    sets = ([e.facts.names[k] for k in own] for e in environments for own in e.answers)
    answers = [
        NO_AND_YES[bool(names)] if quantified and question.asks_truth else names
        for question, names in zip(questions, sets, strict=True)
    ]
    targets = vocabulary.encode_answers(answers, [worlds[fold] for fold in folds])
    examples = Examples(inputs, targets, np.arange(len(questions)))
    return GeoQA(vocabulary, examples, folds, groups)


def _questions(
    environment: Environment, candidates: str, kind: AnswerKind
) -> list[Question]:
    texts, names = environment.questions, environment.facts.names
    if candidates == "parser":
        return parse_questions(texts, kind, [names] * len(texts))
    lists = files.read_candidates(environment, kind == "quantified")
    pairs = zip(texts, lists, strict=True)
    return [Question(scorer_tokens(text, names), tuple(own)) for text, own in pairs]


def _paraphrase_key(question: Question) -> str:
    """Returns a key for questions of one kind whose layouts differ only in names."""
    parts = question.candidates[0].walk()
    labels = sorted(LOOKUP if part.module == LOOKUP else part.label for part in parts)
    return f"{question.asks_truth} {labels}"
