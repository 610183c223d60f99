"""Reads questions about one world: their layouts, or the words that are in the way."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from nmn.grammar.chart import SLIGHT, Chart, Leaves, Match, Presumed
from nmn.grammar.lexicon import Lexicon, uncovered
from nmn.grammar.meanings import amount
from nmn.grammar.relations import PARTICLES
from nmn.grammar.senses import Senses, vague_words
from nmn.layouts import layout as modules
from nmn.layouts.candidates import LOGIC, Question
from nmn.layouts.layout import AND, EVERYTHING, FIND, NOT, OR, RELATE, Layout, exists
from nmn.layouts.omissions import offers_options
from nmn.layouts.phrases import name_key
from nmn.training.vocabulary import NO_AND_YES, UNKNOWN, Vocabulary
from nmn.world import World

MAX_WORDS, _MAX_READINGS = 40, 8
# The grammar has some of their uses, and lacks others.
_PARTLY_KNOWN = {"only", "each", "more", "fewer", "less", "same", "another", "most"}
_PARTLY_KNOWN |= {"other", "different", "its", "their", "those", "them"}
Words = Sequence[str]


class Reader:
    """Reads questions into layouts. With `learning`, a word may be a new module."""

    def __init__(
        self, vocabulary: Vocabulary, world: World, learning: bool = False
    ) -> None:
        self._lexicon = Lexicon(world.names, vocabulary, learning)
        self._names = {name_key(name): name for name in world.names}
        self._senses = Senses(world, vocabulary, self._lexicon.relations)

    def read(self, text: str) -> Question:
        """Gives the readings that are equally good as candidates, if there are any."""
        question = self._read(text)
        # "Into which sea does it flow" has to be "which sea does it flow into".
        first, _, rest = text.strip().partition(" ")
        if question.left_out and first.casefold() in PARTICLES:
            stranded = self._read(f"{rest} {first}")
            return question if stranded.left_out else stranded
        return question

    def _read(self, text: str) -> Question:
        senses, (words, leaves) = self._senses, self._lexicon.split(text)
        if len(words) > MAX_WORDS or not words:
            return _refused(words[MAX_WORDS:] or [text])
        chart = Chart(words, leaves)
        parses = [m for m in chart.matches("QUESTION", 0) if m.end == len(words)]
        if not parses:
            unknown = [words[place] for place in uncovered(words, leaves)]
            return _refused(unknown or [_obstacle(words, leaves, chart.furthest)])
        parsed = self._best(parses)
        filled = {senses.with_subjects(one): parse for one, parse in parsed.items()}
        if not (layouts := [layout for layout in filled if not vague_words(layout)]):
            return _refused(vague_words(next(iter(filled))))
        if misfits := senses.misfits(next(iter(parsed))):
            advice = "The facts never link such things in that way."
            return _refused([_wording(words, leaves, one) for one in misfits], advice)
        named = [self._names[p.word] for p in layouts[0].conjuncts if p.is_name]
        if named and not senses.candidates(layouts[0]).any():
            return _refused(named)
        presumed = filled[layouts[0]].presumed
        for phrase, (things, number) in presumed:
            if things and number is None and senses.is_contradictory(things):
                return _refused([phrase], "Nothing is of both kinds.")
        if layouts[0].is_truth and _may_add_up(words, leaves):
            return _refused(["and"], 'Say "each", or ask "how many".')
        if not layouts[0].is_truth and "both" not in words:
            layouts = list(map(senses.pool_places, layouts))
        totals = [one for layout in layouts for one in senses.totals(layout)]
        if "every" in words and layouts[0] not in totals:
            return _refused(["every"], "Ask about one at a time, or about all.")
        layouts = totals if "all" in words else layouts
        if (options := _find_options(layouts[0], words, leaves, self._names)) is None:
            return _refused(["or"], 'Ask about each option, or add "either".')
        readings = tuple(dict.fromkeys(layouts))[:_MAX_READINGS]
        claims = tuple(self._claims(readings[0], words, presumed))
        return Question((), readings, options=(*options.items(),), presumed=claims)

    def _best(self, parses: Sequence[Match]) -> dict[Layout, Match]:
        """Makes the parses exact, and keeps those that make the most sense."""
        scored = [
            (parse.cost + cost, layout, parse)
            for parse in parses
            for cost, layout in self._senses.exact(parse.meaning)
        ]
        scored.sort(key=lambda one: one[0])
        limit = scored[0][0] + MAX_WORDS * SLIGHT * scored[0][1].is_truth
        best = {layout: parse for cost, layout, parse in scored if cost <= limit}
        most = max(map(self._senses.roles, best))
        return {k: v for k, v in best.items() if self._senses.roles(k) == most}

    def _claims(
        self, layout: Layout, words: list[str], presumed: Presumed
    ) -> Iterator[tuple[str, Layout]]:
        """Yields what must be true for the question to make sense, with its words."""
        for phrase, (things, number) in presumed:
            if number is not None:
                things = self._senses.exact(things)[0][1] if things else layout
                yield phrase, amount(number, number).of(things).as_subject(EVERYTHING)
        universal = re.search(r"\b(all|every|each|the)\w*( \w+)?", " ".join(words))
        for part in layout.parts(modules.ALL, modules.RELATE_ALL):
            yield universal[0] if universal else words[0], exists(part.children[0])


def logic_vocabulary(
    texts: Words, worlds: Sequence[World], categories: Words = (), relations: Words = ()
) -> Vocabulary:
    """Collects the predicates' names, and any other word that the questions teach."""
    words = [Layout(FIND, name).label for name in categories]
    forwards = (name for name in relations if not name.endswith(modules.INVERSE))
    words += [Layout(RELATE, name).label for name in forwards]
    channels = list(categories), list(relations)
    vocabulary = Vocabulary(LOGIC, [], [UNKNOWN, *words], NO_AND_YES, *channels)
    # A short question shows best whether a word is a noun or a relation.
    pairs = sorted(zip(texts, worlds, strict=True), key=lambda p: len(p[0].split()))
    for text, world in pairs:
        for layout in Reader(vocabulary, world, True).read(text).candidates[:1]:
            parts = layout.parts(FIND, RELATE, modules.RELATE_ALL)
            used = (part.predicate for part in parts)
            words = list(dict.fromkeys([*vocabulary.words, *used]))
            vocabulary = replace(vocabulary, words=words)
    return vocabulary


def _find_options(
    layout: Layout, words: list[str], leaves: Leaves, names: Mapping[str, str]
) -> dict[str, Layout] | None:
    """Finds the options of "Is Aldney east or west of Corsay?", as words and claims.

    None means that words cannot tell them apart. `names` has each lookup's entity.
    """
    choices = list(dict.fromkeys(_choices(layout)))
    if not (layout.is_truth and offers_options(words) and choices):
        return {}
    spoken = {Layout(modules.LOOKUP, key).label: name for key, name in names.items()}
    for (symbol, start), matches in leaves.items():
        for end, meaning, *_ in sorted(matches, key=lambda match: -match.end):
            if symbol == "RELATION":
                spoken[Layout(RELATE, meaning).label] = " ".join(words[start:end])
            elif symbol == "NOUN" and meaning.things.module == FIND:
                spoken[meaning.things.label] = " ".join(words[start:end])
    labels = [[part.label for part in one.walk()] for one in choices[0].children]
    shared = {AND, modules.EXISTS, *set(labels[0]).intersection(*labels)}
    own = [[label for label in one[::-1] if label not in shared] for one in labels]
    if choices[1:] or not all(one and {*one} <= {*spoken} for one in own):
        return None
    return {
        " ".join(map(spoken.__getitem__, one)): _with_option(layout, choices[0], option)
        for one, option in zip(own, choices[0].children, strict=True)
    }


def _choices(layout: Layout) -> list[Layout]:
    """Lists the outermost `or`s that are not negated."""
    if layout.module in (OR, NOT):
        return [layout] if layout.module == OR else []
    return [choice for child in layout.children for choice in _choices(child)]


def _with_option(layout: Layout, choice: Layout, option: Layout) -> Layout:
    parts = tuple(_with_option(part, choice, option) for part in layout.children)
    return option if layout == choice else replace(layout, children=parts)


def _may_add_up(words: list[str], leaves: Leaves) -> bool:
    """Tells whether a number may be a total: "do A and B have four towns"."""
    starts = range(len(words))
    return (
        any(("NUMBER", k) in leaves and words[k + 1 : k + 2] != ["of"] for k in starts)
        and any(words[k] == "and" and ("NAME", k + 1) in leaves for k in starts)
        and any(words[k] == "and" and ("NAME", k - 1) in leaves for k in starts)
        and not {"each", "both"} & {*words}
    )


def _wording(words: list[str], leaves: Leaves, relation: str) -> str:
    """Returns the question's words for a relation."""
    found = ((k, m) for (s, k), own in leaves.items() if s == "RELATION" for m in own)
    meant = relation, relation + modules.INVERSE
    phrases = [" ".join(words[k : m.end]) for k, m in found if m.meaning in meant]
    return max(phrases, key=len, default=relation.replace("_", " "))


def _obstacle(words: list[str], leaves: Leaves, furthest: int) -> str:
    """Picks the word to blame, where all are known and do not fit together."""
    partly_known = [word for word in words if word in _PARTLY_KNOWN]
    outer = words[0 if ("NAME", len(words) - 1) in leaves else -1]
    return [*partly_known, *words[furthest:], outer][0]


def _refused(words: Words, reason: str = "") -> Question:
    spelled = dict.fromkeys("'s" if word == "s" else word for word in words)
    return Question((), (), tuple(spelled), reason)
