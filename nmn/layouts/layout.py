"""A layout: the tree of modules that answers one question."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

LOOKUP, FIND, RELATE = "lookup", "find", "relate"
AND, EXISTS, DESCRIBE = "and", "exists", "describe"
# The logic modules. To them, a truth value is an attention that is the same everywhere.
NOT, OR, ALL, COUNT = "not", "or", "all", "count"
RELATE_ALL, ANYTHING = "relate_all", "anything"
# Ends the word of a relate that runs backwards, as in "the island that Tolby is on".
INVERSE = "__inv"
# The most that the paper's modules run: relates within relates, and inputs to an `and`.
MAX_DEPTH, MAX_CONJUNCTS = 3, 6
SIZE_LIMIT = (
    f"A layout nests at most {MAX_DEPTH} relations, and joins {MAX_CONJUNCTS} parts."
)


@dataclass(frozen=True)
class Layout:
    """A module with its word and its inputs. `&`, `|` and `~` make and, or and not.

    Attributes:
        least: How many entities an exists or a relate needs.
    """

    module: str
    word: str = ""
    children: tuple["Layout", ...] = ()
    least: int = 1

    def __str__(self) -> str:
        inputs = ", ".join(map(str, self.children))
        return f"{self.label}({inputs})" if inputs else self.label

    def __and__(self, other: "Layout | None") -> "Layout":
        """Joins by `and`. None, an optional phrase that is absent, adds nothing."""
        return join(AND, self, other or EVERYTHING)

    def __or__(self, other: "Layout") -> "Layout":
        return join(OR, self, other)

    def __invert__(self) -> "Layout":
        return self.children[0] if self.module == NOT else Layout(NOT, "", (self,))

    def joined(self, module: str, other: "Layout") -> "Layout":
        return join(module, self, other)

    def all_are(self, predicate: "Layout") -> "Layout":
        return Layout(ALL, "", (self, predicate))

    @property
    def is_name(self) -> bool:
        return self.module == LOOKUP

    @property
    def is_relate(self) -> bool:
        return self.module in (RELATE, RELATE_ALL)

    @property
    def is_anything(self) -> bool:
        return self.module == ANYTHING

    @property
    def stem(self) -> str:
        """The word, without the mark of a relate that runs backwards."""
        return self.word.removesuffix(INVERSE)

    @property
    def label(self) -> str:
        details = [self.word, f"{self.least}+" if self.least > 1 else ""]
        inside = ", ".join(filter(None, details))
        return f"{self.module}[{inside}]" if inside else self.module

    @property
    def predicate(self) -> str:
        """The word's label for the logic modules, whose relates run both ways."""
        return Layout(RELATE if self.is_relate else self.module, self.stem).label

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
    def disjuncts(self) -> tuple["Layout", ...]:
        return self.children if self.module == OR else (self,)

    def fits(self, depth: int = MAX_DEPTH) -> bool:
        """Tells whether the paper's modules can run it."""
        left = depth - (self.module == RELATE)
        is_small = left >= 0 and len(self.children) <= MAX_CONJUNCTS
        return is_small and all(child.fits(left) for child in self.children)

    def walk(self) -> Iterator["Layout"]:
        """Yields every module, each after its inputs."""
        for child in self.children:
            yield from child.walk()
        yield self

    def parts(self, *modules: str) -> list["Layout"]:
        return [part for part in self.walk() if part.module in modules]


EVERYTHING = Layout(ANYTHING)
lookup, find = partial(Layout, LOOKUP), partial(Layout, FIND)


def invert(word: str) -> str:
    return word.removesuffix(INVERSE) if word.endswith(INVERSE) else word + INVERSE


def relate(word: str, source: Layout, to_all: bool = False) -> Layout:
    return Layout(RELATE_ALL if to_all else RELATE, word, (source,))


def conjoin(parts: Iterable[Layout]) -> Layout:
    return join(AND, *parts)


def join(module: str, *parts: Layout) -> Layout:
    """Makes one flat `and` or `or`, without repeats."""
    inputs = (c for p in parts for c in (p.children if p.module == module else (p,)))
    needed = (part for part in inputs if module == OR or part != EVERYTHING)
    distinct = tuple(dict.fromkeys(needed)) or (EVERYTHING,)
    return distinct[0] if len(distinct) == 1 else Layout(module, "", distinct)


def count(source: Layout) -> Layout:
    return Layout(COUNT, "", (source,))


def exists(source: Layout) -> Layout:
    return Layout(EXISTS, "", (source,))


def describe(word: str, source: Layout) -> Layout:
    return Layout(DESCRIBE, word, (source,))
