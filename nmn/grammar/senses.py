"""Uses a world's facts to tell which reading makes sense, and what "have" means.

It asks what a relation ever links, and never which reading has the better answer.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nmn.grammar.meanings import UNSAID, Vague
from nmn.grammar.morphology import lemmas
from nmn.grammar.relations import COMPASS, LOCATIVES, PREPOSITIONS, Relation
from nmn.layouts import layout as layouts
from nmn.layouts.layout import AND, EVERYTHING, NOT, OR, Layout, conjoin, invert, relate
from nmn.layouts.phrases import name_key
from nmn.training.vocabulary import Vocabulary
from nmn.world import World

# The cost of a part that no thing could satisfy, such as an island on a town.
SENSELESS = 15.0
# That of a relation which the question does not name, and of "who" as anything.
_UNNAMED, _NOT_A_PERSON = 3.0, 8.5
_BEAM, _LESS_USUAL = 16, 2**-4
_PEOPLE = {"person", "human"}
# A town "has" its island too, though it does not "contain" it.
_EITHER_WAY = {"'s", "of", "whose", "has", "have", "had", "having", "with", "without"}
# Other relations that can answer "where".
_SPATIAL = {"orbit", "circle", "cross", "span", "flow", "lie", "stand", "capital"}
Scored = tuple[float, Layout]


def vague_words(layout: Layout) -> list[str]:
    """Lists the question's words for relations that are not yet exact."""
    stems = (part.stem for part in layout.walk())
    return list(dict.fromkeys(stem[1:] for stem in stems if stem.startswith((*Vague,))))


class Senses:
    """What one world's categories and relations say about its kinds of thing."""

    def __init__(
        self, world: World, vocabulary: Vocabulary, relations: Sequence[Relation]
    ) -> None:
        keys = [name_key(world.name(k)) for k in range(len(world.vectors))]
        # A word that was learned has neither members nor links.
        members = dict(zip(vocabulary.categories, world.vectors.T > 0, strict=False))
        links = dict(zip(vocabulary.relations, world.relations > 0, strict=False))
        self._keys, self._members, self._relations = keys, members, relations
        self._links = {**{invert(w): link.T for w, link in links.items()}, **links}
        self._anything = np.ones(len(keys), bool)
        self._kinds = _divide(members)
        nameless = ~np.any([~self._anything, *self._kinds.values()], axis=0)
        rows = np.array([*self._kinds.values(), nameless])
        self._alike = rows.T @ rows
        people = (c for c in members if lemmas(c.casefold(), "noun") & _PEOPLE)
        self._people = next(people, None)
        self._directions = {r.word for r in relations if r.is_one_of(COMPASS)}
        # "In" says where a thing is more surely than "on", which may mean a river.
        ranked = sorted(relations, key=_rank)
        self._locations = [word for one in ranked if (word := one.location)]
        several = {w for w, link in self._links.items() if link.sum(axis=1).max() > 1}
        self._single_places = [word for word in self._locations if word not in several]

    def exact(self, layout: Layout) -> list[Scored]:
        """Lists the ways to make the vague relations exact, most sensible first.

        A relation that has no sensible meaning stays vague.
        """
        found = []
        combinations = itertools.product(*map(self.exact, layout.children))
        for parts in itertools.islice(combinations, _BEAM**2):
            whole = replace(layout, children=tuple(part for _, part in parts))
            # Options that are all read in one unusual way pay for it once.
            below = sum(cost for cost, _ in parts) / len(layout.disjuncts)
            for cost, option in self._options(whole):
                senseless = int(not self.candidates(option).any())
                # One option of an `or` must not make up for another.
                senseless += sum(is_option for _, is_option in self._misfits(option))
                found.append((below + cost + SENSELESS * senseless, option))
        return sorted(found, key=lambda scored: scored[0])[:_BEAM]

    def roles(self, layout: Layout) -> int:
        """Counts the nouns that do their own verb, as a manager manages."""
        relates = (part for part in layout.walk() if part.is_relate)
        pairs = [(n, invert(p.word)) for p in relates for n in p.children[0].conjuncts]
        for part in layout.parts(AND):
            pairs += [(n, p.word) for n in part.children for p in part.children]
        nouns = [(n.word, word) for n, word in pairs if n.module == layouts.FIND]
        verbs = self._relations
        return sum(v.word == w and v.is_done_by(n) for n, w in nouns for v in verbs)

    def misfits(self, layout: Layout) -> list[str]:
        """Lists the relations that it asks of kinds which they never link."""
        found = (one for part in layout.walk() for one, _ in self._misfits(part))
        return list(dict.fromkeys(part.stem for part in found if part.is_relate))

    def _misfits(self, layout: Layout) -> Iterator[tuple[Layout, bool]]:
        """Yields the relates and names that its nouns rule out, and if in an `or`."""
        joined = layout.children if layout.module in (AND, layouts.ALL) else (layout,)
        # "Other than Tolby" does not say that towns are meant.
        nouns = [p for p in joined if p.module != NOT and not p.is_relate]
        if (subjects := self.candidates(conjoin(nouns))).any():
            for part in (~p if p.module == NOT else p for p in joined):
                for own in part.disjuncts:
                    fits = (self.candidates(own) & subjects).any()
                    if (own.is_relate or own.is_name) and not fits:
                        yield own, own != part

    def is_contradictory(self, layout: Layout) -> bool:
        """Tells whether it asks for two kinds at once, such as "lake towns"."""
        nouns = [part for part in layout.conjuncts if part.module == layouts.FIND]
        return sum(noun.word in self._kinds for noun in nouns) > 1

    def pool_places(self, layout: Layout) -> Layout:
        """Reads "on Brenna and Corsay" as on either, if a thing has only one place."""
        layout = replace(layout, children=tuple(map(self.pool_places, layout.children)))
        if layout.module != AND:
            return layout
        parts = list(layout.children)
        for place in self._single_places:
            for word in place, invert(place):
                same = [p for p in parts if p.word == word and p.children[0].is_name]
                if same[1:]:
                    parts = [p for p in parts if p not in same]
                    parts.append(layouts.join(OR, *same))
        return conjoin(parts)

    def totals(self, layout: Layout) -> list[Layout]:
        """Adds the reading "on any" for "on all the islands". A count has only that."""
        counts = layout.module == layouts.COUNT
        pooled = conjoin(
            replace(part, module=layouts.RELATE)
            if part.module == layouts.RELATE_ALL and part.word in self._single_places
            else part
            for part in (layout.children[0] if counts else layout).conjuncts
        )
        return [layouts.count(pooled)] if counts else [layout, pooled]

    def with_subjects(self, layout: Layout, claim: Layout = EVERYTHING) -> Layout:
        """Supplies the noun that "who", "what", "how many" and "everyone" leave out.

        Without one, "who is not remote" would be true of every project and office.
        `claim` is what is said of all that the layout attends to.
        """
        if layout.module == layouts.ALL:
            predicate = self.with_subjects(layout.children[1])
            return self.with_subjects(layout.children[0], predicate).all_are(predicate)
        unsaid = [part for part in layout.conjuncts if part.is_anything and part.word]
        if not unsaid:
            parts = tuple(map(self.with_subjects, layout.children))
            return replace(layout, children=parts)
        rest = (part for part in layout.conjuncts if part not in unsaid)
        said = conjoin(map(self.with_subjects, rest))
        who = next((part for part in unsaid if part.word.startswith(Vague.WHO)), None)
        if who and self._people:
            return layouts.find(self._people) & said
        if not _is_open(said) or said == claim == EVERYTHING:
            return said
        kinds = self._kinds_of(said & claim)
        # A "who" that stays is refused.
        return (layouts.join(OR, *kinds) if kinds else who or EVERYTHING) & said

    def _kinds_of(self, layout: Layout) -> list[Layout]:
        """Lists the kinds that it makes sense of, or none if it does of all."""

        def tells(part: Layout) -> bool:
            return any(p.is_relate or self._is_feature(p) for p in part.walk())

        if (meant := self.candidates(conjoin(filter(tells, layout.conjuncts)))).all():
            return []
        kinds = [layouts.find(k) for k, own in self._kinds.items() if meant[own].any()]
        if (meant & ~np.any([*self._kinds.values()], axis=0)).any():
            kinds.append(~layouts.join(OR, *map(layouts.find, self._kinds)))
        return kinds

    def _options(self, layout: Layout) -> Iterator[Scored]:
        if not layout.is_relate:
            yield 0.0, layout
            if self._people and layout.word.startswith(Vague.WHO):
                yield _NOT_A_PERSON, UNSAID
            return
        name, [source] = layout.stem, layout.children
        is_plain = layout == relate(layout.word, source)
        is_vague = name.startswith((*Vague,))
        yield 0.9 * SENSELESS * is_vague, layout
        if not is_vague:
            if is_plain and {layout.word, invert(layout.word)} & {*self._locations}:
                yield from self._two_steps(layout.word, layout)
            if is_plain and name in self._directions:
                yield from self._by_their_places(layout.word, source)
            return
        if name[0] == Vague.MUTUAL:
            link = self._links.get(word := layout.word[1:])
            if link is not None and (link == link.T).all():
                yield 0.0, replace(layout, word=word)
            return
        if name[0] == Vague.NAMED:
            if not self._is_feature(source):
                yield 0.0, source
            elif self._is_facility(source):
                # As costly as the other sense of "of", so that neither wins silently.
                yield 1.0 + _UNNAMED, source
            return
        # To have a thing is to be where it is.
        flipped = (name != layout.word) != name.startswith(Vague.HAVE)
        if is_plain and flipped and name[0] == Vague.HAVE and self._is_facility(source):
            yield _UNNAMED, source
        for cost, word in self._meanings(name[0], name[1:]):
            exact = replace(layout, word=invert(word) if flipped else word)
            yield cost + (name[0] == Vague.WHERE and self._is_nowhere(exact)), exact
        if is_plain:
            places = [invert(word) if flipped else word for word in self._locations]
            for outer, inner in itertools.product(places, repeat=2):
                yield from self._two_steps(outer, relate(inner, source))

    def _is_nowhere(self, layout: Layout) -> bool:
        """Tells whether the relation gives the named entity no place."""
        [source] = layout.children
        link = self._links.get(layout.word) if source.is_name else None
        return link is not None and not link[:, self._keys.index(source.word)].any()

    def _two_steps(self, word: str, between: Layout) -> Iterator[Scored]:
        """Reads a place in two steps: a town in a country's region is in it."""
        if self.candidates(between).any():
            yield 4.0, relate(word, between)

    def _by_their_places(self, word: str, source: Layout) -> Iterator[Scored]:
        """Reads a direction by places: a town is east of what its island is east of."""
        for place in self._locations[:1]:
            yield from self._two_steps(place, relate(word, source))
            if self.candidates(its_place := relate(invert(place), source)).any():
                if self.candidates(of_place := relate(word, its_place)).any():
                    yield 4.0, of_place
                yield from self._two_steps(place, of_place)

    def _is_facility(self, layout: Layout) -> bool:
        """Tells whether a thing, but no person, "has" it by being it (a harbour)."""
        people = self._members[self._people] if self._people else ~self._anything
        return self._is_feature(layout) and not people[self._members[layout.word]].any()

    def _is_feature(self, layout: Layout) -> bool:
        """Tells whether it is a category of only some things of their kind."""
        own = self._members.get(layout.word) if layout.module == layouts.FIND else None
        return own is not None and bool((self.candidates(layout) != own).any())

    def _meanings(self, sign: str, said: str) -> Iterator[tuple[float, str]]:
        """Yields the relations from a thing to its place or owner, with their costs."""
        for rank, word in enumerate(self._locations):
            yield _LESS_USUAL * bool(rank), word
        if sign == Vague.INSIDE:
            return
        for relation in self._relations:
            link = self._links.get(relation.word)
            is_one_way = link is not None and (link != link.T).any()
            is_path = relation.particle in ("through", "into")
            fits = sign != Vague.WHERE or is_path or relation.is_one_of(_SPATIAL)
            if not (is_one_way and fits) or relation.is_one_of(PREPOSITIONS):
                continue
            # A moon orbits its planet, and a planet "has" its moons.
            yield _UNNAMED, relation.word
            if sign == Vague.HAVE:
                yield _UNNAMED, invert(relation.word)
        if sign == Vague.HAVE and said in _EITHER_WAY:
            yield from ((_UNNAMED + _LESS_USUAL, invert(w)) for w in self._locations)

    def candidates(self, layout: Layout) -> np.ndarray:
        """Marks the entities of which it makes sense to ask if they fit the layout."""
        below = map(self.candidates, layout.children)
        inputs = [own if own.any() else self._anything for own in below]
        if self._people and layout.word.startswith(Vague.WHO):
            return self._members[self._people]
        if layout.is_name:
            return self._alike[self._keys.index(layout.word)]
        if layout.module == layouts.FIND and layout.word in self._members:
            own = self._members[layout.word]
            return self._alike[own].any(axis=0) if own.any() else self._anything
        if layout.is_relate and layout.word in self._links:
            linked = self._links[layout.word][:, inputs[0]].any(axis=1)
            return np.asarray(self._alike[linked].any(axis=0))
        if layout.module in (AND, NOT, OR):
            return (np.any if layout.module == OR else np.all)(inputs, axis=0)
        if layout.module == layouts.ALL:
            return self._anything & np.all(inputs, axis=0).any()
        return self._anything


def _is_open(layout: Layout) -> bool:
    """Tells whether it is true of a thing about which nothing is known."""
    if layout.module == NOT:
        return not _is_open(layout.children[0])
    if layout.module in (AND, OR):
        return (all if layout.module == AND else any)(map(_is_open, layout.children))
    return layout.is_anything


def _rank(relation: Relation) -> int:
    words = *relation.head, relation.particle
    return min((LOCATIVES.index(w) for w in words if w in LOCATIVES), default=0)


def _divide(categories: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Finds categories that share no member, and cover most of the world.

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
