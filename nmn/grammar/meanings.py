"""What phrases mean, and how a noun phrase combines with a predicate or relation."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from nmn.grammar.chart import require
from nmn.layouts.layout import AND, EVERYTHING, OR, Layout, exists, invert, join, relate

_DEFINITE = "one", "only", "the", "all", "each"


class Vague(enum.StrEnum):
    """Marks a word whose relation only the world can make exact. The word follows."""

    HAVE = "+"  # Aldney has a lake.
    WHERE = "?"
    INSIDE = "@"  # "In", where the world says "on".
    MUTUAL = "="  # "Are they neighbours" needs a relation that runs both ways.
    NAMED = ":"  # The town of Tolby is Tolby.
    WHO = "!"


# The subject of "what" or "how many" without a noun.
UNSAID = replace(EVERYTHING, word="unsaid")


@dataclass(frozen=True)
class Nominal:
    """A noun with what describes it, such as "old towns on Brenna"."""

    things: Layout
    plural: bool = False

    def described(self, description: Layout | None) -> "Nominal":
        return replace(self, things=self.things & description)

    def definite(self) -> "Quantified":
        return Quantified("the" if self.plural else "one", self.things)


class NounPhrase:
    """A noun phrase. Each `as_` method rejects a reading that cannot use it so."""

    def distribute(self, one: Callable[["Quantified"], Layout]) -> Layout:
        """Applies `one` to each simple part, and joins the results as the parts are."""
        raise NotImplementedError

    def mentions(self) -> list["Quantified"]:
        """Lists the simple parts. A denied phrase mentions none of its things."""
        raise NotImplementedError

    def as_list(self) -> Layout:
        """Returns all that the phrase mentions: "list the towns and the lakes"."""
        for part in self.mentions():
            require(part.kind != "another" and (part.least, part.most) == (1, None))
        return join(OR, *(part.things for part in self.mentions()))

    def is_definite(self, *kinds: str) -> bool:
        """Tells whether each part is of one of these kinds, by default definite."""
        return all(part.kind in (kinds or _DEFINITE) for part in self.mentions())

    def listed(self) -> Layout:
        require(self.is_definite())
        return self.as_list()

    def as_subject(self, predicate: Layout) -> Layout:
        """Returns the claim that the predicate is true of the phrase."""

        def one(part: Quantified) -> Layout:
            require(part.kind != "another")
            if part.kind in ("the", "all", "each"):
                return part.things.all_are(predicate)
            return part.counted(exists(part.things & predicate))

        return self.distribute(one)

    def as_object(self, relation: str) -> Layout:
        """Returns the things that stand in the relation to the phrase."""

        def one(part: Quantified) -> Layout:
            # "On each island" asks for several answers, and "has another" for context.
            require(part.kind != "each")
            require(part.kind != "another" or not relation.startswith(Vague.HAVE))
            return part.counted(relate(relation, part.things, part.kind == "all"))

        return self.distribute(one)

    def as_gap(self, relation: str, negated: bool = False) -> Layout:
        """Returns what the phrase stands in the relation to: "that Tolby is on"."""
        things = self.as_object(invert(relation))
        return ~things if negated else things

    def as_predicate(self) -> Layout:
        """Returns what the phrase is true of: "is a town and a harbour"."""

        def one(part: Quantified) -> Layout:
            require(part.kind in ("some", "bare"))
            return ~part.things if part.most == 0 else part.as_list()

        is_list = self.is_definite("one", "the")
        return self.as_list() if is_list else self.distribute(one)


@dataclass(frozen=True)
class Quantified(NounPhrase):
    """A determiner and its things. Only the kind "some" has bounds.

    The kind "one" is a name or a singular "the".
    """

    kind: Literal["some", "another", "bare", "one", "only", "the", "all", "each"]
    things: Layout = EVERYTHING
    least: int = 1
    most: int | None = None

    def of(self, things: Layout | None) -> "Quantified":
        return replace(self, things=self.things & things)

    def counted(self, at_least_one: Layout) -> Layout:
        """Gives an exists or a relate the determiner's bounds."""
        require(self.least or self.most is not None)
        enough = replace(at_least_one, least=self.least) if self.least else EVERYTHING
        if self.most is None:
            return enough
        return enough & ~replace(at_least_one, least=self.most + 1)

    def distribute(self, one: Callable[["Quantified"], Layout]) -> Layout:
        return one(self)

    def mentions(self) -> list["Quantified"]:
        return [self]


@dataclass(frozen=True)
class Joined(NounPhrase):
    """Phrases joined by "and" or "or". `negated` denies the whole, as in "neither"."""

    word: str
    parts: tuple[NounPhrase, ...]
    negated: bool = False

    def distribute(self, one: Callable[[Quantified], Layout]) -> Layout:
        joined = join(self.word, *(part.distribute(one) for part in self.parts))
        return ~joined if self.negated else joined

    def mentions(self) -> list[Quantified]:
        return [NONE] if self.negated else [m for p in self.parts for m in p.mentions()]


def amount(least: int, most: int | None = None) -> Quantified:
    return Quantified("some", EVERYTHING, least, most)


def someone(word: str) -> Layout:
    return replace(EVERYTHING, word=Vague.WHO + word)


def related(relation: str, phrase: NounPhrase) -> Layout:
    """Reads a relation and its object: "on Brenna"."""
    return phrase.as_object(relation)


def having(word: str, had: NounPhrase, relation: str | None = None) -> Layout:
    """Returns the things that have `had`, by `relation` in "has a lake on it"."""
    return had.as_gap(relation) if relation else had.as_object(word)


def lacking(had: NounPhrase, relation: str | None = None) -> Layout:
    """Returns the things without `had`. To lack A and B is to have neither."""
    if isinstance(had, Joined) and had.word == AND:
        had = replace(had, word=OR)
    return ~having(f"{Vague.HAVE}without", had, relation)


def sharing(relation: str, kind: Layout, other: Layout, same: bool = True) -> Layout:
    """Reads "on the same island as Tolby", which does not include Tolby."""
    require(other.is_name)
    theirs = relate(invert(relation), other)
    return relate(relation, kind & (theirs if same else ~theirs)) & ~other


SOME, NONE, ONE, ALL = amount(1), amount(0, 0), Quantified("one"), Quantified("all")
