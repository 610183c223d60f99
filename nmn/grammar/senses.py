"""Uses a world's facts to tell which reading makes sense, and what "have" means.

It asks what a relation ever links, and never which reading has the better answer.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nmn.grammar.meanings import HAVE, INSIDE, MUTUAL, NAMED, UNSAID, VAGUE, WHERE, WHO
from nmn.grammar.morphology import lemmas
from nmn.grammar.relations import COMPASS, LOCATIVES, PREPOSITIONS, Relation
from nmn.layouts.layout import (
    ALL,
    AND,
    COUNT,
    FIND,
    INVERSE,
    LOOKUP,
    NOT,
    OR,
    RELATE,
    RELATE_ALL,
    Layout,
    conjoin,
    count,
    disjoin,
    invert,
    relate,
)

# The cost of a part that no thing could satisfy, such as an island on a town.
SENSELESS = 10.0
# That of a relation which the question does not name, and of "who" as anything.
_UNNAMED, _NOT_A_PERSON = 3.0, 4.5
_BEAM = 16
Scored = tuple[float, Layout]


def vague_words(layout: Layout) -> list[str]:
    """The question's words for the relations that are still to be made exact."""
    signed = (p.word for p in layout.walk() if p.word.startswith(VAGUE))
    return list(dict.fromkeys(word[1:].removesuffix(INVERSE) for word in signed))


class Senses:
    """What one world's categories and relations say about its kinds of thing.

    Args:
        keys: The entities' names, as lookups spell them.
        members: Who belongs to each category. Words that were learned are absent.
        links: Who stands in each relation to whom, likewise.

    Attributes:
        kinds: The categories that best divide the world, with their members.
        people: The category that "who" asks for, if there is one.
    """

    def __init__(
        self,
        keys: Sequence[str],
        members: Mapping[str, np.ndarray],
        links: Mapping[str, np.ndarray],
        relations: Sequence[Relation],
    ) -> None:
        self._keys, self._members, self._relations = keys, members, relations
        self._links = {**links, **{invert(w): link.T for w, link in links.items()}}
        self._anything = np.ones(len(keys), bool)
        self.kinds = _divide(members)
        nameless = ~np.any([~self._anything, *self.kinds.values()], axis=0)
        rows = np.array([*self.kinds.values(), nameless])
        self._alike = rows.T @ rows
        self.people = next(
            (c for c in members if lemmas(c.casefold(), "noun") & {"person", "human"}),
            None,
        )
        self._directions = {r.word for r in relations if r.is_one_of(COMPASS)}
        # "In" says where a thing is more surely than "on", which may mean a river.
        self._locations = [
            word
            for relation in sorted(relations, key=_rank)
            if (word := relation.location)
        ]
        self._single_places = [
            word
            for word in self._locations
            if word not in self._links or self._links[word].sum(axis=1).max() <= 1
        ]

    def exact(self, layout: Layout) -> list[Scored]:
        """The ways to make the vague relations exact, the most sensible first.

        A relation that has no sensible meaning stays vague.
        """
        found = []
        for parts in itertools.islice(
            itertools.product(*map(self.exact, layout.children)), _BEAM**2
        ):
            whole = replace(layout, children=tuple(part for _, part in parts))
            below = sum(cost for cost, _ in parts)
            for cost, option in self._options(whole):
                senseless = not self.candidates(option).any()
                found.append((below + cost + SENSELESS * senseless, option))
        return sorted(found, key=lambda scored: scored[0])[:_BEAM]

    def roles(self, layout: Layout) -> int:
        """How often a noun does its own verb: a manager is the one who manages."""
        pairs = []
        for part in layout.walk():
            if part.module in (RELATE, RELATE_ALL):
                pairs += [(n, invert(part.word)) for n in part.children[0].conjuncts]
            elif part.module == AND:
                pairs += [(n, p.word) for n in part.children for p in part.children]
        return sum(
            noun.module == FIND and own.word == word and own.is_done_by(noun.word)
            for noun, word in pairs
            for own in self._relations
        )

    def misfits(self, layout: Layout) -> list[str]:
        """The relations that it asks of kinds of thing which they never link."""
        found = []
        for part in layout.walk():
            joined = part.children if part.module in (AND, ALL) else (part,)
            # "Other than Tolby" does not say that towns are meant.
            nouns = [p for p in joined if p.module not in (NOT, RELATE, RELATE_ALL)]
            if not (subjects := self.candidates(conjoin(nouns))).any():
                continue
            for own in (p.children[0] if p.module == NOT else p for p in joined):
                is_link = own.module in (RELATE, RELATE_ALL)
                if is_link and not (self.candidates(own) & subjects).any():
                    found.append(own.word.removesuffix(INVERSE))
        return list(dict.fromkeys(found))

    def pool_places(self, layout: Layout) -> Layout:
        """A town is on one island, so "towns on Brenna and Corsay" are on either."""
        layout = replace(layout, children=tuple(map(self.pool_places, layout.children)))
        if layout.module != AND:
            return layout
        parts = list(layout.children)
        for place in self._single_places:
            for word in place, invert(place):
                same = [p for p in parts if p.module == RELATE and p.word == word]
                same = [p for p in same if p.children[0].module == LOOKUP]
                if same[1:]:
                    parts = [*(p for p in parts if p not in same), disjoin(same)]
        return conjoin(parts)

    def totals(self, layout: Layout) -> list[Layout]:
        """Likewise, "on all the islands" may mean on any, and in a count it does."""
        counts = layout.module == COUNT
        pooled = conjoin(
            replace(part, module=RELATE)
            if part.module == RELATE_ALL and part.word in self._single_places
            else part
            for part in (layout.children[0] if counts else layout).conjuncts
        )
        return [count(pooled)] if counts else [layout, pooled]

    def _options(self, layout: Layout) -> Iterator[Scored]:
        if layout.module not in (RELATE, RELATE_ALL):
            yield 0.0, layout
            if self.people and layout.word.startswith(WHO):
                yield _NOT_A_PERSON, UNSAID
            return
        name, [source] = layout.word.removesuffix(INVERSE), layout.children
        is_plain = layout == relate(layout.word, source)
        is_vague = name.startswith(VAGUE)
        yield 0.9 * SENSELESS * is_vague, layout
        if not is_vague:
            if is_plain and {layout.word, invert(layout.word)} & {*self._locations}:
                yield from self._two_steps(layout.word, layout)
            if is_plain and name in self._directions:
                yield from self._by_their_places(layout.word, source)
            return
        if name[0] == MUTUAL:
            link = self._links.get(word := layout.word[1:])
            if link is not None and (link == link.T).all():
                yield 0.0, replace(layout, word=word)
            return
        if name[0] == NAMED:
            if not self.is_feature(source):
                yield 0.0, source
            elif self._is_facility(source):
                # As costly as the other sense of "of", so that neither wins silently.
                yield 1.0 + _UNNAMED, source
            return
        # To have a thing is to be where it is.
        flipped = (name != layout.word) != name.startswith(HAVE)
        if is_plain and flipped and name[0] == HAVE and self._is_facility(source):
            yield _UNNAMED, source
        for cost, word in self._meanings(name[0]):
            exact = replace(layout, word=invert(word) if flipped else word)
            yield cost + (name[0] == WHERE and self._is_nowhere(exact)), exact
        if not is_plain:
            return
        places = [invert(word) if flipped else word for word in self._locations]
        for outer, inner in itertools.product(places, repeat=2):
            yield from self._two_steps(outer, relate(inner, source))

    def _is_nowhere(self, layout: Layout) -> bool:
        """Some cities are "on" a river, but that does not place one that is not."""
        [source] = layout.children
        if source.module != LOOKUP or layout.word not in self._links:
            return False
        return not self._links[layout.word][:, self._keys.index(source.word)].any()

    def _two_steps(self, word: str, between: Layout) -> Iterator[Scored]:
        """A town in a region of a country is in that country."""
        if self.candidates(between).any():
            yield 4.0, relate(word, between)

    def _by_their_places(self, word: str, source: Layout) -> Iterator[Scored]:
        """A town is east of whatever its island is east of."""
        for place in self._locations[:1]:
            of_place = relate(word, relate(invert(place), source))
            if self.candidates(of_place).any():
                yield 4.0, of_place
            yield from self._two_steps(place, relate(word, source))
            yield from self._two_steps(place, of_place)

    def _is_facility(self, layout: Layout) -> bool:
        """A town "has a harbour" if it is one, which is never so of people."""
        return self.is_feature(layout) and not (
            self.people and self._members[self.people][self._members[layout.word]].any()
        )

    def is_feature(self, layout: Layout) -> bool:
        """Whether it is a category that holds only some things of their kind."""
        if layout.module != FIND or layout.word not in self._members:
            return False
        return bool((self.candidates(layout) != self._members[layout.word]).any())

    def _meanings(self, sign: str) -> Iterator[tuple[float, str]]:
        """Relations from a thing to its place or owner, each after its cost."""
        for word in self._locations:
            yield 0.0, word
        if sign == INSIDE:
            return
        for relation in self._relations:
            link = self._links.get(relation.word)
            if (
                link is None
                or relation.is_one_of(PREPOSITIONS)
                or (link == link.T).all()
                or (sign == WHERE and not relation.is_spatial)
            ):
                continue
            # A moon orbits its planet, and a planet "has" its moons.
            yield _UNNAMED, relation.word
            if sign == HAVE:
                yield _UNNAMED, invert(relation.word)
        if sign == HAVE:
            # "Tolby's island".
            for word in self._locations:
                yield _UNNAMED, invert(word)

    def candidates(self, layout: Layout) -> np.ndarray:
        """The entities of which it makes sense to ask whether they fit the layout."""
        inputs = [
            own if (own := self.candidates(child)).any() else self._anything
            for child in layout.children
        ]
        if self.people and layout.word.startswith(WHO):
            return self._members[self.people]
        if layout.module == LOOKUP:
            return self._alike[self._keys.index(layout.word)]
        if layout.module == FIND and layout.word in self._members:
            own = self._members[layout.word]
            return self._alike[own].any(axis=0) if own.any() else self._anything
        if layout.module in (RELATE, RELATE_ALL) and layout.word in self._links:
            linked = self._links[layout.word][:, inputs[0]].any(axis=1)
            return np.asarray(self._alike[linked].any(axis=0))
        if layout.module in (AND, NOT):
            return np.all(inputs, axis=0)
        if layout.module == OR:
            return np.logical_or.reduce(inputs)
        if layout.module == ALL:
            return self._anything & np.all(inputs, axis=0).any()
        return self._anything


def _rank(relation: Relation) -> int:
    words = *relation.head, relation.particle
    return min((LOCATIVES.index(w) for w in words if w in LOCATIVES), default=0)


def _divide(categories: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The categories that share no member, and cover most of the world.

    "Town" and "island" divide a world, while "old" cuts across and "harbour" is part
    of another.
    """
    proper = {c: own for c, own in categories.items() if own.any() and not own.all()}
    largest_first = sorted(proper, key=lambda name: -proper[name].sum())
    divisions: list[dict[str, np.ndarray]] = [{}]
    for first in proper:
        division = {first: proper[first]}
        for name in largest_first:
            if not (proper[name] & np.any([*division.values()], axis=0)).any():
                division[name] = proper[name]
        divisions.append(division)
    return max(divisions, key=lambda d: (np.sum([*d.values()]), -len(d)))
