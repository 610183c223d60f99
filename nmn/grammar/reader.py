"""Reads questions about one world: their layouts, or the words that are in the way."""

from collections.abc import Sequence

from nmn.grammar.chart import Chart, Leaves
from nmn.grammar.lexicon import Lexicon, uncovered
from nmn.grammar.relations import PARTICLES
from nmn.grammar.rules import GRAMMAR
from nmn.grammar.senses import Senses, vague_words
from nmn.grammar.subjects import with_subjects
from nmn.layouts.candidates import Question
from nmn.layouts.layout import INVERSE
from nmn.layouts.phrases import name_key
from nmn.training.vocabulary import Vocabulary
from nmn.world import World

MAX_WORDS, _MAX_READINGS = 40, 4
# The grammar has some of their uses, and lacks others.
_PARTLY_KNOWN = {"only", "each", "more", "fewer", "less", "same", "another", "most"}
_PARTLY_KNOWN |= {"other", "different", "its", "their"}


class Reader:
    """With `learning`, a word that the vocabulary lacks may be read as a new module."""

    def __init__(
        self, vocabulary: Vocabulary, world: World, learning: bool = False
    ) -> None:
        self._lexicon = Lexicon(
            world.names,
            vocabulary.words_of("find"),
            vocabulary.words_of("relate"),
            vocabulary.synonyms,
            learning,
        )
        members = zip(vocabulary.categories, world.vectors.T > 0, strict=False)
        links = zip(vocabulary.relations, world.relations > 0, strict=False)
        self._senses = Senses(
            [name_key(world.name(k)) for k in range(len(world.vectors))],
            dict(members),
            {word: link for word, link in links if not word.endswith(INVERSE)},
            self._lexicon.relations,
        )

    def read(self, text: str) -> Question:
        """Its candidates are the readings that are equally good, if there are any."""
        question = self._read(text)
        # "Into which sea does it flow" has to be "which sea does it flow into".
        first, _, rest = text.strip().partition(" ")
        if question.left_out and first.casefold() in PARTICLES:
            stranded = self._read(f"{rest} {first}")
            return question if stranded.left_out else stranded
        return question

    def _read(self, text: str) -> Question:
        words, leaves = self._lexicon.split(text)
        if len(words) > MAX_WORDS or not words:
            return _refused(words[MAX_WORDS:] or [text])
        chart = Chart(GRAMMAR, words, leaves)
        parses = [m for m in chart.matches("QUESTION", 0) if m.end == len(words)]
        if not parses:
            unknown = [words[place] for place in uncovered(words, leaves)]
            return _refused(unknown or [_obstacle(words, leaves, chart.furthest)])
        scored = [
            (parse.cost + cost, layout)
            for parse in parses
            for cost, layout in self._senses.exact(parse.meaning)
        ]
        least = min(cost for cost, _ in scored)
        best = [layout for cost, layout in scored if cost == least]
        most = max(map(self._senses.roles, best))
        best = [layout for layout in best if self._senses.roles(layout) == most]
        misfits = self._senses.misfits(best[0])
        best = [one for layout in best for one in with_subjects(layout, self._senses)]
        if not (layouts := [layout for layout in best if not vague_words(layout)]):
            return _refused(vague_words(best[0]))
        if stretched := _stretched(words, leaves, misfits):
            return _refused(stretched)
        if not layouts[0].is_truth and "both" not in words:
            layouts = list(map(self._senses.pool_places, layouts))
        if "all" in words:
            layouts = [one for layout in layouts for one in self._senses.totals(layout)]
        readings = tuple(dict.fromkeys(layouts))[:_MAX_READINGS]
        return Question((), readings, misfits=tuple(misfits))


def _stretched(words: list[str], leaves: Leaves, relations: list[str]) -> list[str]:
    """Phrases such as "works in", which only resemble one of these relations."""
    found = [
        (match.cost, " ".join(words[start : match.end]))
        for (symbol, start), matches in leaves.items()
        for match in matches
        if symbol == "RELATION" and match.meaning.removesuffix(INVERSE) in relations
    ]
    is_loose = found and all(cost for cost, _ in found)
    return [max((phrase for _, phrase in found), key=len)] if is_loose else []


def _obstacle(words: list[str], leaves: Leaves, furthest: int) -> str:
    """The word to blame, where each is known and they do not fit together."""
    if partly_known := [word for word in words if word in _PARTLY_KNOWN]:
        return partly_known[0]
    if furthest < len(words):
        return words[furthest]
    return words[0 if ("NAME", len(words) - 1) in leaves else -1]


def _refused(words: Sequence[str]) -> Question:
    return Question(
        (), (), tuple(dict.fromkeys("'s" if w == "s" else w for w in words))
    )
