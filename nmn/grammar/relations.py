"""Matches phrases such as "to the west of" or "crossed by" to a world's relations."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from nmn.grammar.morphology import spellings
from nmn.layouts.layout import invert
from nmn.layouts.phrases import split_words, word_list

LOCATIVES = "in", "inside", "within", "at", "on", "upon", "aboard"
_OPPOSITE_PAIRS = word_list("""
    east/west north/south northeast/southwest northwest/southeast left/right
    above/below over/under upstream/downstream upriver/downriver before/after
    larger/smaller bigger/smaller older/younger higher/lower taller/shorter
    longer/shorter
""")
_OPPOSITES = [pair.split("/") for pair in _OPPOSITE_PAIRS]
_SYNONYMS = [
    ("near", "close", "nearby"),
    ("next", "beside", "adjacent", "alongside"),
    ("border", "adjoin", "neighbour", "abut"),
    ("connect", "link"),
    ("larger", "bigger"),
    ("below", "under", "beneath"),
]
# Words that can stand for a relation, though it could not stand for them.
_NARROWER = {
    "border": ("next", "adjacent", "touch"),
    "near": ("next", "beside"),
    "cross": ("through",),
}
COMPASS = {word for pair in _OPPOSITES[:4] for word in pair}
DIRECTIONS = {word for pair in _OPPOSITES for word in pair}
PREPOSITIONS = {*LOCATIVES, *DIRECTIONS, *_SYNONYMS[0], *_SYNONYMS[1], "beneath"}
PREPOSITIONS |= {"across", "along", "around", "behind", "between", "opposite"}
PREPOSITIONS |= {"through", "outside", "beyond", "from", "into", "off"}
# Verbs that add nothing to the preposition after them.
LIGHT_VERBS = {"locate", "situate", "find", "lie", "sit", "stand", "exist", "base"}
LIGHT_VERBS |= {"live", "stay", "run", "flow", "go", "pass", "keep"}
# Prepositions that complete a word. Those of one group stand for each other.
_PARTICLE_GROUPS = [
    {"in", "on", "at", "upon"},
    {"to", "into", "onto", "with"},
    {"through", "across", "over"},
    {"of", "than", "for"},
]
_NEUTRAL = set().union(*_PARTICLE_GROUPS)
PARTICLES = _NEUTRAL | {"from", "by"}
_HOLDING_VERBS = {"have", "contain", "hold", "include"}


@dataclass(frozen=True)
class Relation:
    """The words of a relation's name: "flows_into" has the particle "into".

    Attributes:
        word: That of the relate for which the head is an active verb or a preposition.
    """

    word: str
    head: tuple[str, ...]
    particle: str = ""

    def is_one_of(self, words: Iterable[str]) -> bool:
        own = spellings(self.head, "verb")
        return any(own & spellings([word], "verb") for word in words)

    def is_done_by(self, noun: str) -> bool:
        """Tells whether the noun is the agent, as "manager" is of "manages"."""
        last = "".join(split_words(noun)[-1:])
        stem = re.sub("(er|or)s?$", "", last)
        return stem != last and self.is_one_of([f"{stem}ed", re.sub("i$", "y", stem)])

    @property
    def location(self) -> str | None:
        """The relate's word that says where a thing is, if this relation does."""
        if self.is_one_of(_HOLDING_VERBS):
            return invert(self.word)
        inside = self.is_one_of([*LOCATIVES, "part", "belong", "locate", "live"])
        return self.word if inside or self.particle in LOCATIVES else None

    def completed_by(self, particle: str) -> tuple[str, float] | None:
        """Returns the relate's word and a cost, if the particle fits the head."""
        if particle == self.particle:
            return self.word, 0.0
        if self.is_one_of(PREPOSITIONS):
            is_away = particle == "from" and self.is_one_of(DIRECTIONS)
            fits = particle in ("", "of", "to", "than") or is_away
            return (self.word, 0.0) if fits else None
        if particle == "by" and not self.particle:
            return invert(self.word), 0.0
        group = next((g for g in _PARTICLE_GROUPS if self.particle in g), set())
        fits = not particle or particle in (group if self.particle else _NEUTRAL)
        return (self.word, 0.5) if fits else None


def read_relation(name: str) -> Relation:
    words = split_words(name) or [name]
    if words[1:] and words[0] in ("has", "have"):
        name, words = invert(name), words[1:]
    if words[1:] and words[0] in ("is", "are", "located", "situated", "lies"):
        words = words[1:]
    if not words[1:] or words[-1] not in PARTICLES:
        return Relation(name, tuple(words))
    head, last = tuple(words[:-1]), words[-1]
    return Relation(invert(name), head) if last == "by" else Relation(name, head, last)


def with_other_words(relations: Sequence[Relation]) -> Iterator[Relation]:
    """Adds synonyms and opposites, unless the world has its own use for them."""
    yield from relations
    for relation in relations:
        groups = [group for group in _SYNONYMS if relation.is_one_of(group)]
        groups += [own for word, own in _NARROWER.items() if relation.is_one_of([word])]
        others = [(word, relation.word) for group in groups for word in group]
        for first, second in (way for pair in _OPPOSITES for way in (pair, pair[::-1])):
            if relation.is_one_of([first]):
                others.append((second, invert(relation.word)))
        for head, word in others:
            if not any(own.is_one_of([head]) for own in relations):
                yield Relation(word, (head,))
