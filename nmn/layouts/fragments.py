"""Turns a dependency parse into layout fragments.

A name becomes a lookup, and a noun, adjective or verb a find. A preposition or
transitive verb becomes a relate over whatever hangs from its object.
"""

from collections.abc import Iterator, Sequence

from nmn.layouts.layout import INVERSE, Layout, conjoin, find, lookup, relate
from nmn.layouts.parsing import Role, Token

# "The city of Paris" is Paris, while "the capital of France" is not France.
_TITLES = {"city", "town", "village", "state", "island"}
_RELATIVE_WORDS = {"that", "which", "is", "are"}
_CONTENT = Role.NAME, Role.ATTRIBUTE


def list_fragments(tokens: Sequence[Token], nested: bool) -> list[Layout]:
    """Lists the fragments. Unless `nested`, all relations apply to the answer."""
    return list(dict.fromkeys(_Reading(tokens, nested).fragments(None)))


class _Reading:
    def __init__(self, tokens: Sequence[Token], nested: bool) -> None:
        self.tokens, self.nested = tokens, nested
        self.objects: dict[int, list[int]] = {}
        self.stranded: set[int] = set()
        for place, token in enumerate(tokens):
            if token.role is Role.RELATION and not self._joins_a_title(place):
                self.objects[place] = self._find_objects(place)
        self.owners = [self._owner(place) for place in range(len(tokens))]

    def fragments(self, owner: int | None) -> Iterator[Layout]:
        """Yields the fragments that describe the object at `owner`, or the answer."""
        for place, token in enumerate(self.tokens):
            if self.owners[place] != owner:
                continue
            if token.role is Role.ATTRIBUTE:
                yield find(token.words[0])
            elif token.role is Role.NAME:
                named = lookup(token.words[0])
                yield relate("in", named) if self._is_modifier(place) else named
            for target in self.objects.get(place, ()):
                if parts := list(self.fragments(target)):
                    layout = conjoin(parts)
                    for word in reversed(self._relation_words(place)):
                        layout = relate(word, layout)
                    yield layout

    def _find_objects(self, relation: int) -> list[int]:
        tokens = self.tokens
        following = tokens[relation + 1].text if relation + 1 < len(tokens) else None
        if following in (None, "which", "what"):
            # "What state is Miami in", and "in which state is Miami".
            self.stranded.add(relation)
            subjects = [p for p, token in enumerate(tokens) if token.role in _CONTENT]
            return [p for p in subjects[1:][-1:] if p not in self._all_objects()]
        found = self._children(relation, ("pobj", "dobj"))[:1]
        found = found or self._next_phrase(relation)
        for place in found:
            found += [p for p in self._children(place, ("conj",)) if tokens[p].is_noun]
        return [place for place in found if place not in self._all_objects()]

    def _all_objects(self) -> set[int]:
        return {place for places in self.objects.values() for place in places}

    def _children(self, head: int, dependencies: tuple[str, ...]) -> list[int]:
        later = enumerate(self.tokens[head + 1 :], head + 1)
        own = ((p, t) for p, t in later if t.head == head and t.role != Role.RELATION)
        return [place for place, token in own if token.dependency in dependencies]

    def _next_phrase(self, relation: int) -> list[int]:
        """Returns the noun after a relation that the parser left without an object."""
        for place, token in enumerate(self.tokens[relation + 1 :], relation + 1):
            if token.role is Role.RELATION:
                break
            if token.is_noun:
                last = self.tokens[place + 1 : place + 3]
                also = [t.text for t in last[:1]] == ["and"] and last[-1].is_noun
                return [place, place + 2] if also else [place]
        return []

    def _owner(self, place: int) -> int | None:
        """Returns the nearest object that this token is, or hangs from."""
        is_relation = place in self.objects
        if is_relation and not self.nested:
            return None
        if place in (objects := self._all_objects()):
            return place
        for relation, targets in self.objects.items():
            precedes = targets and relation < place < targets[0]
            if precedes and not is_relation and relation not in self.stranded:
                return targets[0]
        # A name needs no narrowing, so what follows it is about something else.
        nouns = {p for p in objects if self.tokens[p].role is not Role.NAME}
        heads = (*self._antecedent(place), *self._ancestors(place))
        return next((head for head in heads if head in nouns and head < place), None)

    def _ancestors(self, place: int) -> Iterator[int]:
        while (head := self.tokens[place].head) != place:
            yield (place := head)

    def _antecedent(self, place: int) -> list[int]:
        """Finds the noun before "that border" by word order, as the parser errs."""
        start = place
        while start and self.tokens[start - 1].text in _RELATIVE_WORDS:
            start -= 1
        passed = {token.text for token in self.tokens[start:place]}
        is_participle = start == place and self.tokens[place].text.endswith("ing")
        return [start - 1] if is_participle or passed & {"that", "which"} else []

    def _relation_words(self, place: int) -> tuple[str, ...]:
        words = self.tokens[place].words
        if place in self.stranded:
            return tuple(word + INVERSE for word in words)
        before = self.tokens[place - 1]
        if words == ("of",) and place and before.role is Role.ATTRIBUTE:
            return (f"{before.words[0]}_of",)
        return words

    def _joins_a_title(self, place: int) -> bool:
        """Tells whether this "of" only links two words for one thing."""
        if self.tokens[place].text != "of" or place in (0, len(self.tokens) - 1):
            return False
        before, after = self.tokens[place - 1], self.tokens[place + 1]
        named = before.text in _TITLES and after.role is Role.NAME
        return named or before.role is Role.FILLER

    def _is_modifier(self, place: int) -> bool:
        """Tells whether a name describes the next noun, as in "Florida cities"."""
        after = self.tokens[place + 1 : place + 2]
        asks_truth = self.tokens[0].text in ("is", "are", "does", "do")
        return not asks_truth and [token.role for token in after] == [Role.ATTRIBUTE]
