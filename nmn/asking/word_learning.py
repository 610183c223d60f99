"""Learns the words of a knowledge base's training questions, for the logic modules.

A new word is first matched to a predicate. Gradients alone fit a few examples in many
ways, most of them wrong about the rest.
"""

import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from nmn.grammar.reader import Reader
from nmn.layouts.candidates import LOGIC, Question
from nmn.layouts.layout import COUNT, FIND, RELATE
from nmn.layouts.omissions import spelled
from nmn.network.model import build_model
from nmn.network.objective import set_accuracy
from nmn.training.examples import Examples, by_row
from nmn.training.recipe import Recipe
from nmn.training.trainer import Trainer
from nmn.training.vocabulary import NO_AND_YES, Answer, Vocabulary, split_label
from nmn.world import World, stack_worlds

RECIPE = Recipe(LOGIC, "fixed", steps=1500)
# How many questions each remaining predicate is tried on at once.
_ROUND = 8
# A question of training.txt with the answer given there, and the same once it is read.
Labelled = tuple[str, set[int] | str]
Parsed = tuple[str, Question, Answer]


@dataclass
class WordLearner:
    """Extends `vocabulary` with what the questions of the file at `path` teach."""

    vocabulary: Vocabulary
    world: World
    path: Path

    def learn(self, labelled: Sequence[Labelled]) -> Any:
        """Returns a network that gives the questions' answers, or else the facts'."""
        readable = {text for text, _, _ in self._parse(labelled)}
        unread = [text for text, _ in labelled if text not in readable]
        self._warn(unread, "cannot be read, and teach nothing")
        if self._new_words():
            self._match_words(labelled)
        network, parsed = self._untrained(), self._parse(labelled)
        if parsed and (self._new_words() or self._errors(network, parsed)):
            source = f"the {len(parsed)} questions of {self.path.parent}"
            print(f"Training on {source}", file=sys.stderr)
            examples = self._encode(parsed)
            trainer = Trainer(RECIPE, self.vocabulary, examples)
            trainer.fit(examples, seed=0)
            if not (errors := self._errors(trainer.network, parsed)):
                return trainer.network
            missed = [parsed[row][0] for row in errors]
            self._warn(missed, "do not fit the facts, which are used untrained")
        if unlearned := self._new_words():
            self._forget(unlearned)
        return self._untrained() if unlearned else network

    def _match_words(self, labelled: Sequence[Labelled]) -> None:
        """Makes a word that one predicate fits its synonym. Drops one that more fit."""
        uses = [
            (pair, {part.predicate for part in question.candidates[0].walk()})
            for pair in labelled
            for _, question, _ in self._parse([pair])
        ]
        # Untrained, each predicate's name means just that predicate.
        network = self._untrained()
        fits, tried = dict[str, list[str]](), dict[str, int]()
        # A word that is settled makes the other new word of a question testable.
        for _ in self._new_words():
            for word in self._new_words():
                unsettled = set(self._new_words())
                own = [pair for pair, used in uses if used & unsettled == {word}]
                if len(own) > tried.get(word, 0):
                    tried[word] = len(own)
                    fits[word] = self._fitting(network, word, own)
                    if len(fits[word]) == 1:
                        self.vocabulary = self._supposing(word, fits[word][0])
        for word in self._new_words():
            if several := fits.get(word):
                self._forget([word])
                problem = f"could mean {' or '.join(several)}, so it is not learned. "
                problem += "Add a question that tells them apart."
            else:
                problem = "matches no single category or relation, so it is learned "
                problem += "from its questions alone. Check them, or add it to "
                problem += "world.txt."
            name = spelled(split_label(word)[1])
            warnings.warn(f"In {self.path}, {name!r} {problem}", stacklevel=1)

    def _fitting(self, network: Any, word: str, own: Sequence[Labelled]) -> list[str]:
        """Lists the predicates that, in the word's place, give all of its answers."""
        channels = zip(self.vocabulary.categories, self.world.vectors.T, strict=True)
        if word.startswith(RELATE):
            channels = zip(self.vocabulary.relations, self.world.relations, strict=True)
        # Two that hold of the same things are one meaning.
        by_facts: dict[bytes, str] = {}
        for name, facts in channels:
            by_facts.setdefault(facts.tobytes(), name)
        names = list(by_facts.values())
        for start in range(0, len(own), _ROUND):
            some = own[start : start + _ROUND]
            read = {n: self._parse(some, self._supposing(word, n)) for n in names}
            if not (names := [name for name in names if len(read[name]) == len(some)]):
                break
            errors = self._errors(network, [one for n in names for one in read[n]])
            wrong = {names[row // len(some)] for row in errors}
            names = [name for name in names if name not in wrong]
        return names

    def _new_words(self) -> list[str]:
        """Lists the words that stand for no predicate yet."""
        known = self.vocabulary
        channels = np.maximum(known.namesakes(FIND), known.namesakes(RELATE))
        unnamed = (known.words[k] for k in np.flatnonzero(channels < 0)[1:])
        return [word for word in unnamed if word not in known.synonyms]

    def _supposing(self, word: str, meaning: str) -> Vocabulary:
        synonyms = {**self.vocabulary.synonyms, word: meaning}
        return replace(self.vocabulary, synonyms=synonyms)

    def _forget(self, words: list[str]) -> None:
        kept = [word for word in self.vocabulary.words if word not in words]
        self.vocabulary = replace(self.vocabulary, words=kept)

    def _parse(
        self, labelled: Sequence[Labelled], vocabulary: Vocabulary | None = None
    ) -> list[Parsed]:
        """Reads the questions, and skips those that the grammar refuses."""
        reader = Reader(vocabulary or self.vocabulary, self.world)
        return [
            (text, question.narrowed("fixed"), self._answer(question, given))
            for text, given in labelled
            if (question := reader.read(text)).candidates
        ]

    def _answer(self, question: Question, given: set[int] | str) -> Answer:
        """Converts entities to yes, no or a count, if the question takes one."""
        if isinstance(given, str):
            return given
        if question.candidates[0].is_truth:
            return NO_AND_YES[bool(given)]
        is_count = question.candidates[0].module == COUNT
        return str(len(given)) if is_count else list(map(self.world.name, given))

    def _encode(self, parsed: Sequence[Parsed]) -> Examples:
        count, (_, questions, answers) = len(parsed), zip(*parsed, strict=True)
        x = self.vocabulary.encode_questions(questions, [self.world.names] * count)
        shared = by_row(stack_worlds([self.world]), np.zeros(count, int))
        y = self.vocabulary.encode_answers(answers, [self.world] * count)
        return Examples(x | shared, y, np.arange(count))

    def _errors(self, network: Any, parsed: Sequence[Parsed]) -> list[int]:
        """Lists the positions of the questions that the network gets wrong."""
        batches = self._encode(parsed).batches(network.input, 64)
        right = [set_accuracy(y, network(x)) for x, y in batches]
        return np.flatnonzero(~np.concatenate(right)).tolist()

    def _untrained(self) -> Any:
        keras.utils.set_random_seed(0)
        return build_model(RECIPE, self.vocabulary, stack_worlds([self.world]))

    def _warn(self, texts: list[str], problem: str) -> None:
        if texts:
            count = f"{len(texts)} of the questions in {self.path}"
            warnings.warn(f"{count} {problem}, such as {texts[0]!r}.", stacklevel=1)
