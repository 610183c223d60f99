"""Turns questions into the candidates of a network, and collects its words."""

from collections.abc import Sequence
from dataclasses import replace

from nmn.grammar.reader import Reader
from nmn.layouts.candidates import LOGIC, AnswerKind, Question, parse_questions
from nmn.layouts.layout import FIND, INVERSE, RELATE, RELATE_ALL, Layout
from nmn.training.vocabulary import NO_AND_YES, UNKNOWN, Vocabulary
from nmn.world import World


def read_questions(
    texts: Sequence[str], worlds: Sequence[World], vocabulary: Vocabulary
) -> list[Question]:
    if vocabulary.kind != LOGIC:
        return parse_in_worlds(texts, worlds, vocabulary.kind)
    readers = {world: Reader(vocabulary, world) for world in set(worlds)}
    return [readers[w].read(text) for text, w in zip(texts, worlds, strict=True)]


def parse_in_worlds(
    texts: Sequence[str], worlds: Sequence[World], kind: AnswerKind
) -> list[Question]:
    """Questions whose worlds have the same names are parsed together."""
    by_names: dict[tuple[str, ...], list[str]] = {}
    for text, world in zip(texts, worlds, strict=True):
        by_names.setdefault(world.names, []).append(text)
    parsed = {n: iter(parse_questions(own, n, kind)) for n, own in by_names.items()}
    return [next(parsed[world.names]) for world in worlds]


def logic_vocabulary(
    texts: Sequence[str],
    worlds: Sequence[World],
    categories: Sequence[str] = (),
    relations: Sequence[str] = (),
) -> Vocabulary:
    """The predicates' names, and any other word that these questions can teach."""
    words = [Layout(FIND, name).label for name in categories]
    words += [Layout(RELATE, r).label for r in relations if not r.endswith(INVERSE)]
    vocabulary = Vocabulary(
        LOGIC, [], [UNKNOWN, *words], NO_AND_YES, list(categories), list(relations)
    )
    # A short question shows best whether a word is a noun or a relation.
    pairs = sorted(zip(texts, worlds, strict=True), key=lambda p: len(p[0].split()))
    for text, world in pairs:
        for layout in Reader(vocabulary, world, True).read(text).candidates[:1]:
            used = (part.predicate for part in layout.parts(FIND, RELATE, RELATE_ALL))
            words = list(dict.fromkeys([*vocabulary.words, *used]))
            vocabulary = replace(vocabulary, words=words)
    return vocabulary
