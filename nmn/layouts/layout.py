"""A layout: the tree of modules that answers one question."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

LOOKUP, FIND, RELATE = "lookup", "find", "relate"
AND, EXISTS, DESCRIBE = "and", "exists", "describe"
# The logic modules. To them, a truth value is an attention that is the same everywhere.
NOT, OR, ALL, COUNT = "not", "or", "all", "count"
RELATE_ALL, ANYTHING = "relate_all", "anything"
# Ends the word of a relate that runs backwards, as in "the island that Tolby is on".
INVERSE = "__inv"
# The most that the paper's modules run: relates within relates, and inputs to an `and`.
MAX_DEPTH, MAX_CONJUNCTS = 3, 6


@dataclass(frozen=True)
class Layout:
    """`least` is how many entities an exists or a relate needs."""

    module: str
    word: str = ""
    children: tuple["Layout", ...] = ()
    least: int = 1

    def __str__(self) -> str:
        inputs = ", ".join(map(str, self.children))
        return f"{self.label}({inputs})" if inputs else self.label

    @property
    def label(self) -> str:
        details = [self.word, f"{self.least}+" if self.least > 1 else ""]
        inside = ", ".join(filter(None, details))
        return f"{self.module}[{inside}]" if inside else self.module

    @property
    def is_truth(self) -> bool:
        """Whether it gives yes or no."""
        if self.module in (AND, OR, NOT):
            return self.children[0].is_truth
        return self.module in (EXISTS, ALL)

    @property
    def conjuncts(self) -> tuple["Layout", ...]:
        return self.children if self.module == AND else (self,)

    @property
    def depth(self) -> int:
        """The longest chain of relates."""
        below = max((child.depth for child in self.children), default=0)
        return below + (self.module == RELATE)

    @property
    def fits(self) -> bool:
        widest = max(len(part.children) for part in self.walk())
        return self.depth <= MAX_DEPTH and widest <= MAX_CONJUNCTS

    def walk(self) -> Iterator["Layout"]:
        """Every module, each after its inputs."""
        for child in self.children:
            yield from child.walk()
        yield self


EVERYTHING = Layout(ANYTHING)


def invert(word: str) -> str:
    return word.removesuffix(INVERSE) if word.endswith(INVERSE) else word + INVERSE


def lookup(name: str) -> Layout:
    return Layout(LOOKUP, name)


def find(word: str) -> Layout:
    return Layout(FIND, word)


def relate(word: str, source: Layout) -> Layout:
    return Layout(RELATE, word, (source,))


def conjoin(parts: Iterable[Layout]) -> Layout:
    return _flatten(AND, [part for part in parts if part != EVERYTHING] or [EVERYTHING])


def disjoin(parts: Iterable[Layout]) -> Layout:
    return _flatten(OR, parts)


def _flatten(module: str, parts: Iterable[Layout]) -> Layout:
    inputs = (c for p in parts for c in (p.children if p.module == module else (p,)))
    distinct = tuple(dict.fromkeys(inputs))
    return distinct[0] if len(distinct) == 1 else Layout(module, "", distinct)


def negate(source: Layout) -> Layout:
    return source.children[0] if source.module == NOT else Layout(NOT, "", (source,))


def for_all(things: Layout, predicate: Layout) -> Layout:
    return Layout(ALL, "", (things, predicate))


def count(source: Layout) -> Layout:
    return Layout(COUNT, "", (source,))


def exists(source: Layout) -> Layout:
    return Layout(EXISTS, "", (source,))


def describe(word: str, source: Layout) -> Layout:
    return Layout(DESCRIBE, word, (source,))
