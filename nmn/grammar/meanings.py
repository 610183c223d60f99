"""What phrases mean, and how a noun phrase combines with a predicate or relation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from nmn.layouts.layout import (
    ANYTHING,
    RELATE,
    RELATE_ALL,
    Layout,
    conjoin,
    disjoin,
    exists,
    for_all,
    invert,
    negate,
)

# Relations that only the world can make exact: "Aldney has a lake", "where is Tolby",
# "in" where the world says "on", and "are they neighbours", which needs a relation that
# runs both ways. So are "the town of Tolby", which is Tolby, and "who". Each is a sign,
# followed by the question's word.
VAGUE = HAVE, WHERE, INSIDE, MUTUAL, NAMED, WHO = "+", "?", "@", "=", ":", "!"
# The subject of "what" or "how many" without a noun.
UNSAID = Layout(ANYTHING, "unsaid")
Kind = Literal["some", "another", "bare", "one", "only", "the", "all", "each"]


@dataclass(frozen=True)
class Nominal:
    """A noun with what describes it, such as "old towns on Brenna"."""

    things: Layout
    plural: bool = False


@dataclass(frozen=True)
class Determiner:
    """The kind "one" is a name or a singular "the". Only "some" has bounds."""

    kind: Kind
    least: int = 1
    most: int | None = None


@dataclass(frozen=True)
class Quantified:
    determiner: Determiner
    things: Layout


@dataclass(frozen=True)
class Joined:
    word: Literal["and", "or"]
    parts: tuple["NounPhrase", ...]


@dataclass(frozen=True)
class Negated:
    part: "NounPhrase"


NounPhrase = Quantified | Joined | Negated
SOME, ONE, ALL = Determiner("some"), Determiner("one"), Determiner("all")
_DEFINITE = "one", "only", "the", "all", "each"


def someone(word: str) -> Layout:
    return Layout(ANYTHING, WHO + word)


def join(word: str, *parts: Layout) -> Layout:
    return conjoin(parts) if word == "and" else disjoin(parts)


def definite(nominal: Nominal) -> Quantified:
    return Quantified(Determiner("the") if nominal.plural else ONE, nominal.things)


def as_subject(phrase: NounPhrase, predicate: Layout) -> Layout | None:
    """Whether the predicate is true of the phrase."""

    def one(part: Quantified) -> Layout | None:
        if part.determiner.kind in ("the", "all", "each"):
            return for_all(part.things, predicate)
        if part.determiner.kind == "another":
            return None
        return _counted(part, exists(conjoin([part.things, predicate])))

    return _distribute(phrase, one)


def as_object(relation: str, phrase: NounPhrase) -> Layout | None:
    """The things that stand in the relation to the phrase."""

    def one(part: Quantified) -> Layout | None:
        kind = part.determiner.kind
        # "On each island" asks for several answers, and "has another" for context.
        if kind == "each" or (kind == "another" and relation.startswith(HAVE)):
            return None
        module = RELATE_ALL if kind == "all" else RELATE
        return _counted(part, Layout(module, relation, (part.things,)))

    return _distribute(phrase, one)


def as_gap(phrase: NounPhrase, relation: str) -> Layout | None:
    """The things to which the phrase stands in the relation: "that Tolby is on"."""
    return as_object(invert(relation), phrase)


def as_predicate(phrase: NounPhrase) -> Layout | None:
    """What the phrase is true of, as in "is a town and a harbour"."""

    def one(part: Quantified) -> Layout | None:
        plain = part.determiner == Determiner(part.determiner.kind)
        if part.determiner == Determiner("some", 0, 0):
            return negate(part.things)
        fits = plain and part.determiner.kind in ("some", "bare")
        return part.things if fits else None

    if is_definite(phrase, "one", "the"):
        return as_list(phrase)
    return _distribute(phrase, one)


def as_list(phrase: NounPhrase) -> Layout | None:
    """All that the phrase mentions, as in "list the towns and the lakes"."""
    if isinstance(phrase, Joined):
        parts = [things for part in phrase.parts if (things := as_list(part))]
        return disjoin(parts) if len(parts) == len(phrase.parts) else None
    if isinstance(phrase, Negated) or phrase.determiner.kind == "another":
        return None
    plain = phrase.determiner == Determiner(phrase.determiner.kind)
    return phrase.things if plain else None


def is_definite(phrase: NounPhrase, *kinds: str) -> bool:
    if isinstance(phrase, Joined):
        return all(is_definite(part, *kinds) for part in phrase.parts)
    wanted = kinds or _DEFINITE
    return isinstance(phrase, Quantified) and phrase.determiner.kind in wanted


def _distribute(
    phrase: NounPhrase, one: Callable[[Quantified], Layout | None]
) -> Layout | None:
    if isinstance(phrase, Quantified):
        return one(phrase)
    if isinstance(phrase, Negated):
        inner = _distribute(phrase.part, one)
        return inner and negate(inner)
    parts = [layout for part in phrase.parts if (layout := _distribute(part, one))]
    return join(phrase.word, *parts) if len(parts) == len(phrase.parts) else None


def _counted(phrase: Quantified, at_least_one: Layout) -> Layout | None:
    least, most = phrase.determiner.least, phrase.determiner.most
    bounds = [replace(at_least_one, least=least)] if least else []
    if most is not None:
        bounds.append(negate(replace(at_least_one, least=most + 1)))
    return conjoin(bounds) if bounds else None
