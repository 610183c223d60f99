"""Proposes the layouts among which a question's own is chosen."""

import itertools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Final, Literal

from nmn.layouts import layout as modules
from nmn.layouts.fragments import list_fragments
from nmn.layouts.layout import Layout, conjoin, describe, exists, find
from nmn.layouts.omissions import left_out_words, spelled, unplaced_words
from nmn.layouts.parsing import Role, Token, parse_units
from nmn.layouts.phrases import scorer_tokens, split_units

# A set of entities; that, or yes or no; only yes or no; any label; a set, yes or no,
# or a number, from the logic modules; any label, from the layouts for photographs.
AnswerKind = Literal["set", "quantified", "truth", "label", "logic", "vqa"]
LOGIC: Final = "logic"
VQA: Final = "vqa"
LABEL_KINDS = "label", VQA
SET_KINDS = "set", "quantified", LOGIC
ROOT_BY_RULE = "root by rule"
_MAX_SUBSETS = 15
_ANYTHING = find("thing")
_WH_WORDS = {"what", "which", "who", "where", "how"}
_DEFINITE = {"the", "this", "these", "those"}


@dataclass(frozen=True)
class Question:
    """A parsed question. Its first candidate has every fragment: the fixed layout.

    Attributes:
        left_out: The words that change the meaning, and are in no candidate.
        reason: Why those are, if they are known words.
        unplaced: Words in no candidate that the question's encoder has to read.
        options: The words and the claim of each option that it offers.
        presumed: Phrases, each with a claim that must be true for it to make sense.
    """

    tokens: tuple[str, ...]
    candidates: tuple[Layout, ...]
    left_out: tuple[str, ...] = ()
    reason: str = ""
    unplaced: tuple[str, ...] = ()
    options: tuple[tuple[str, Layout], ...] = ()
    presumed: tuple[tuple[str, Layout], ...] = ()

    @property
    def asks_truth(self) -> bool:
        """Whether it takes yes or no, by the rule with which GeoQA+Q was labelled."""
        return self.tokens[:1] in (("is",), ("are",))

    def narrowed(self, layouts: str) -> "Question":
        """Keeps the one candidate that a network without a scorer runs.

        With ROOT_BY_RULE, it keeps all that give the right kind of answer.
        """
        kept = self.candidates
        if layouts in ("rule", ROOT_BY_RULE):
            kept = (*(c for c in kept if c.is_truth == self.asks_truth),) or kept
        kept = kept[:1] if layouts in ("fixed", "rule") else kept
        return replace(self, candidates=kept)


def parse_questions(
    texts: Sequence[str], kind: AnswerKind, names: Sequence[Sequence[str]] = ()
) -> list[Question]:
    """Proposes layouts. `names` has those of the entities of each question's world."""
    asked = list(zip(texts, map(tuple, names or [()] * len(texts)), strict=True))
    distinct = list(dict.fromkeys(asked))
    parses = parse_units([split_units(*one) for one in distinct])
    questions, cut, has_labels = {}, [], kind in LABEL_KINDS
    for (text, own), tokens in zip(distinct, parses, strict=True):
        topic = _take_topic(tokens) if has_labels else ""
        nested = _finds(tokens) if kind == VQA else list_fragments(tokens, nested=True)
        usable = [part for part in nested if part.fits()][: modules.MAX_CONJUNCTS]
        flat = [] if kind == VQA else list_fragments(tokens, nested=False)
        bodies = _bodies(usable, flat)
        candidates = [describe(topic, body) for body in bodies if has_labels]
        candidates += bodies if kind in SET_KINDS else []
        candidates += [] if kind in ("set", VQA) else map(exists, bodies)
        left_out = left_out_words(text, tokens, bodies[0], has_labels)
        if lost := [part for part in nested if part not in usable]:
            cut.append(text)
            left_out = left_out or (spelled(lost[0].word),)
        reason = modules.SIZE_LIMIT if lost else ""
        unplaced = tuple(unplaced_words(tokens, candidates[0]))
        read = scorer_tokens(text, own), tuple(candidates)
        questions[text, own] = Question(*read, left_out, reason, unplaced)
    if cut:
        others = f" and {len(cut) - 1:,} more" if cut[1:] else ""
        message = f"Part of {cut[0]!r}{others} is left out. {modules.SIZE_LIMIT}"
        warnings.warn(message, stacklevel=1)
    return [questions[one] for one in asked]


def _finds(tokens: list[Token]) -> list[Layout]:
    """Makes a find of the first two nouns, adjectives or verbs, as for VQA."""
    words = (token.words[0] for token in tokens if token.role is Role.ATTRIBUTE)
    return list(map(find, dict.fromkeys(words)))[:2]


def _bodies(usable: list[Layout], flat: list[Layout]) -> list[Layout]:
    """Joins subsets of the nested fragments, longest first, then the flat ones."""
    sizes = range(len(usable), 0, -1)
    subsets = (one for size in sizes for one in itertools.combinations(usable, size))
    bodies = [conjoin(subset) for subset in itertools.islice(subsets, _MAX_SUBSETS)]
    bodies += [conjoin(flat)] if flat and conjoin(flat).fits() else []
    return list(dict.fromkeys(bodies)) or [_ANYTHING]


def _take_topic(tokens: list[Token]) -> str:
    """Returns the word for `describe`, and makes it a filler unless it is to find."""
    words = [token.text for token in tokens]
    start = next((p for p, word in enumerate(words) if word in _WH_WORDS), None)
    if start is None:
        return "is"
    if words[start : start + 2] == ["how", "many"]:
        return "how_many"
    later = range(start + 1, len(tokens))
    place = next((p for p in later if tokens[p].role is Role.ATTRIBUTE), None)
    if not place or (place != start + 1 and words[place + 1 : place + 2] != ["of"]):
        return words[start]
    # "Which animal is red" needs the animal found; "what color is the dog" not.
    if _DEFINITE & {*words[:start], *words[place + 1 : place + 3]}:
        tokens[place] = replace(tokens[place], role=Role.FILLER)
    return tokens[place].words[0]
