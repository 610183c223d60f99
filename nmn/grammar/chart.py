"""A chart parser that finds every reading of a sentence, with its meaning and cost.

spaCy gives one parse, whether or not it fits, and is often wrong about questions.
This parser either accounts for every word or fails.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

# How many readings of one phrase are kept. It bounds the time for a long question.
_BEAM = 8


class Match(NamedTuple):
    """A reading of the words from some start up to `end`. The cheapest is preferred."""

    end: int
    meaning: Any
    cost: float = 0.0


# The matches of single words and fixed phrases, by symbol and start.
Leaves = Mapping[tuple[str, int], Sequence[Match]]


@dataclass(frozen=True)
class _Rule:
    parts: list[str]
    meaning: Callable[..., Any]
    cost: float


class Grammar:
    """Rules without left recursion.

    In a pattern, a part in capitals is a symbol. Any other lists words, as in
    `except|other_than`. A part that ends in `?` is optional.

    Attributes:
        words: All that the patterns list.
    """

    def __init__(self) -> None:
        self.rules: dict[str, list[_Rule]] = defaultdict(list)
        self.words: set[str] = set()

    def add(
        self,
        symbol: str,
        pattern: str,
        meaning: Callable[..., Any] = lambda first=True, *_: first,
        cost: float = 0.0,
    ) -> None:
        """`meaning` takes those of the pattern's symbols, with None for an absent one.

        It returns None to reject the reading. The default is the first symbol's.
        """
        parts = pattern.split()
        self.rules[symbol].append(_Rule(parts, meaning, cost))
        for part in parts:
            if not part.isupper():
                self.words.update(part.rstrip("?").replace("_", "|").split("|"))


class Chart:
    """The readings of one sentence's phrases, each worked out once.

    Attributes:
        furthest: The position of the first word that no rule has got past.
    """

    def __init__(self, grammar: Grammar, words: Sequence[str], leaves: Leaves) -> None:
        self._grammar, self._words, self._leaves = grammar, list(words), leaves
        self._matches: dict[tuple[str, int], list[Match]] = {}
        self.furthest = 0

    def matches(self, symbol: str, start: int) -> list[Match]:
        """The cheapest first. Of equals, that of the earlier rule."""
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
        for rule in self._grammar.rules.get(symbol, ()):
            for end, meanings, cost in self._sequences(rule.parts, start):
                if (meaning := rule.meaning(*meanings)) is not None:
                    yield Match(end, meaning, cost + rule.cost)

    def _sequences(
        self, parts: list[str], start: int
    ) -> Iterator[tuple[int, tuple[Any, ...], float]]:
        if not parts:
            yield start, (), 0.0
            return
        for first in self._part(parts[0], start):
            own = (first.meaning,) if parts[0].isupper() else ()
            for end, meanings, cost in self._sequences(parts[1:], first.end):
                yield end, own + meanings, first.cost + cost

    def _part(self, part: str, start: int) -> Iterator[Match]:
        name = part.rstrip("?")
        if name.isupper():
            yield from self.matches(name, start)
        else:
            for phrase in name.split("|"):
                words = phrase.split("_")
                if self._words[start : (end := start + len(words))] == words:
                    self.furthest = max(self.furthest, end)
                    yield Match(end, None)
        if part != name:
            yield Match(start, None)
