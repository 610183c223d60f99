"""A layout: the tree of modules that answers one question."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

LOOKUP, FIND, RELATE = "lookup", "find", "relate"
AND, EXISTS, DESCRIBE = "and", "exists", "describe"
# What one static graph can run: relates within relates, and inputs to one `and`.
MAX_DEPTH, MAX_CONJUNCTS = 3, 6


@dataclass(frozen=True)
class Layout:
    module: str
    word: str = ""
    children: tuple["Layout", ...] = ()

    def __str__(self) -> str:
        inputs = ", ".join(map(str, self.children))
        return f"{self.label}({inputs})" if inputs else self.label

    @property
    def label(self) -> str:
        return f"{self.module}[{self.word}]" if self.word else self.module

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


def lookup(name: str) -> Layout:
    return Layout(LOOKUP, name)


def find(word: str) -> Layout:
    return Layout(FIND, word)


def relate(word: str, source: Layout) -> Layout:
    return Layout(RELATE, word, (source,))


def conjoin(parts: Iterable[Layout]) -> Layout:
    distinct = tuple(dict.fromkeys(c for part in parts for c in part.conjuncts))
    return distinct[0] if len(distinct) == 1 else Layout(AND, "", distinct)


def exists(source: Layout) -> Layout:
    return Layout(EXISTS, "", (source,))


def describe(word: str, source: Layout) -> Layout:
    return Layout(DESCRIBE, word, (source,))
