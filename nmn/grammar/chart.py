"""A chart parser that finds every reading of a sentence, with its meaning and cost.

spaCy gives one parse, whether or not it fits, and is often wrong about questions.
This parser either accounts for every word or fails.
"""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from nmn.layouts.layout import Layout

# The cost of a reading that is in doubt only in a question that takes yes or no.
SLIGHT = 2**-10
# How many readings of one phrase are kept. It bounds the time for a long question.
_BEAM = 8


class Presumption(NamedTuple):
    """What a phrase takes for granted, as "both lakes" does that there are two.

    Attributes:
        things: What it is about, or None for the question's answer.
        number: How many of them there are, or None if only that there could be some.
    """

    things: Layout | None
    number: int | None = None


# Each comes with its phrase.
Presumed = tuple[tuple[str, Presumption], ...]


class Match(NamedTuple):
    """A reading of the words from some start up to `end`. The cheapest is preferred."""

    end: int
    meaning: Any
    cost: float = 0.0
    presumed: Presumed = ()


# The matches of single words and fixed phrases, by symbol and start.
Leaves = Mapping[tuple[str, int], Sequence[Match]]
# The rules by symbol, and all the words that their patterns list.
_RULES: dict[str, list[tuple[list[str], Any, float, Any]]] = defaultdict(list)
GRAMMAR_WORDS: set[str] = set()


class _Rejected(Exception):
    pass


def require(condition: object) -> None:
    """Rejects the reading that is being built, unless the condition holds."""
    if not condition:
        raise _Rejected


def phrase_ends(phrases: str, words: list[str], start: int) -> Iterator[int]:
    """Yields the end of each phrase of a list like `except|other_than` at `start`."""
    for phrase in phrases.split("|"):
        if words[start : (end := start + phrase.count("_") + 1)] == phrase.split("_"):
            yield end


def rule(
    symbol: str,
    pattern: str,
    meaning: Callable[..., Any] = lambda a=True, *rest: (a, *rest) if rest else a,
    cost: float = 0.0,
    presumes: Callable[..., Presumption | None] = lambda *_: None,
) -> None:
    """Adds a rule, which must not be left-recursive.

    Args:
        pattern: A part in capitals is a symbol, whose meaning is ignored after a `_`.
            Any other lists words, as in `except|other_than`. A part that ends in `?`
            is optional.
        meaning: Takes those of the symbols, with None for an absent one and tuples
            unpacked. It may return None to reject the reading. By default they are
            passed on, so a symbol can stand for several arguments.
        presumes: Takes the same.
    """
    _RULES[symbol].append((pattern.split(), meaning, cost, presumes))
    for part in pattern.split():
        if not part.isupper():
            GRAMMAR_WORDS.update(part.rstrip("?").replace("_", "|").split("|"))


class Chart:
    """The readings of one sentence's phrases, each worked out once.

    Attributes:
        furthest: The position of the first word that no rule has got past.
    """

    def __init__(self, words: Sequence[str], leaves: Leaves) -> None:
        self._words, self._leaves, self.furthest = list(words), leaves, 0
        self._matches: dict[tuple[str, int], list[Match]] = {}

    def matches(self, symbol: str, start: int) -> list[Match]:
        """Lists the symbol's readings by cost, and those of equal cost by rule."""
        if (symbol, start) not in self._matches:
            found = sorted(self._derive(symbol, start), key=lambda match: match.cost)
            by_end: dict[int, dict[Hashable, Match]] = defaultdict(dict)
            for match in found:
                if len(by_end[match.end]) < _BEAM:
                    by_end[match.end].setdefault(match.meaning, match)
            kept = [match for same in by_end.values() for match in same.values()]
            self._matches[symbol, start] = kept
            self.furthest = max([self.furthest, *by_end])
        return self._matches[symbol, start]

    def _derive(self, symbol: str, start: int) -> Iterator[Match]:
        yield from self._leaves.get((symbol, start), ())
        for parts, meaning, own_cost, presumes in _RULES.get(symbol, ()):
            for end, inputs, cost, presumed in self._sequences(parts, start):
                with contextlib.suppress(_Rejected):
                    require((meant := meaning(*inputs)) is not None)
                    if presumption := presumes(*inputs):
                        presumed += ((" ".join(self._words[start:end]), presumption),)
                    yield Match(end, meant, cost + own_cost, presumed)

    def _sequences(self, parts: list[str], start: int) -> Iterator[Match]:
        """Matches the parts in turn. A meaning lists those of their symbols."""
        if not parts:
            yield Match(start, ())
            return
        for first in self._part(parts[0], start):
            own = first.meaning if type(first.meaning) is tuple else (first.meaning,)
            own = own if parts[0][0].isupper() else ()
            for end, inputs, cost, presumed in self._sequences(parts[1:], first.end):
                total = first.cost + cost
                yield Match(end, own + inputs, total, first.presumed + presumed)

    def _part(self, part: str, start: int) -> Iterator[Match]:
        name = part.rstrip("?")
        if name.isupper():
            yield from self.matches(name.lstrip("_"), start)
        else:
            for end in phrase_ends(name, self._words, start):
                self.furthest = max(self.furthest, end)
                yield Match(end, None)
        if part != name:
            yield Match(start, None)
