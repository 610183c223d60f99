"""Runs spaCy's dependency parser, and gives each unit of a question its role."""

import enum
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from nmn.layouts.phrases import Unit

MODEL = "en_core_web_sm"
# Words that say nothing about which entities are meant.
_EMPTY_NOUNS = {"shape", "thing", "object", "place", "one", "kind", "type", "name"}
_EMPTY_NOUNS |= {"photo", "picture", "image", "scene", "many", "same", "other"}
_EMPTY_VERBS = {"be", "have", "do", "locate", "lie", "stand", "look", "see", "call"}
_EMPTY_VERBS |= {"list", "show", "appear", "seem"}
_OPEN_CLASSES = {"NOUN", "PROPN", "ADJ", "VERB"}
_BEFORE_OBJECTS = {"the", "a", "an", "both"}
Role = enum.Enum("Role", "NAME ATTRIBUTE RELATION FILLER")


@dataclass(frozen=True)
class Token:
    """A parsed unit, with its modules' `words`. The root's `head` is its own place."""

    text: str
    role: Role
    words: tuple[str, ...]
    is_noun: bool
    head: int
    dependency: str


@functools.cache
def load_parser() -> Any:
    try:
        import spacy
    except ModuleNotFoundError:
        raise ValueError(
            "Parsing questions needs spaCy. In the project's folder, run `pip install "
            f"'.[parser]'`, then `python -m spacy download {MODEL}`."
        ) from None
    if not spacy.util.is_package(MODEL):
        raise ValueError(
            f"spaCy's English model is missing. Run `python -m spacy download {MODEL}`."
        )
    return spacy.load(MODEL, exclude=["ner"])


def parse_units(questions: Sequence[Sequence[Unit]]) -> Iterator[list[Token]]:
    parser = load_parser()
    from spacy.tokens import Doc

    def document(units: Sequence[Unit]) -> Any:
        words = [*map(_stand_in, units), "?"]
        words[0] = words[0].capitalize()
        starts: list[Any] = [True] + [False] * len(units)
        return Doc(parser.vocab, words, sent_starts=starts)

    parsed = parser.pipe(map(document, questions))
    for units, doc in zip(questions, parsed, strict=True):
        yield [_token(units, doc, place) for place in range(len(units))]


def _stand_in(unit: Unit) -> str:
    return "Texas" if unit.is_name else "near" if unit.relations else unit.text


def _token(units: Sequence[Unit], doc: Any, place: int) -> Token:
    unit, parsed = units[place], doc[place]
    inflected = parsed.pos_ in ("NOUN", "VERB", "AUX")
    word = parsed.lemma_.lower() if inflected else unit.text
    if unit.is_name:
        role, word = Role.NAME, unit.text
    elif unit.relations or parsed.pos_ == "ADP":
        role = Role.RELATION
    elif parsed.pos_ not in _OPEN_CLASSES or word in _EMPTY_NOUNS | _EMPTY_VERBS:
        role = Role.FILLER
    else:
        role = Role.RELATION if _is_transitive(units, doc, place) else Role.ATTRIBUTE
    is_noun = unit.is_name or parsed.pos_ in ("NOUN", "PROPN")
    head = parsed.head.i if parsed.head.i < len(units) else place
    words = unit.relations or (word,)
    return Token(unit.text, role, words, is_noun, head, parsed.dep_)


def _is_transitive(units: Sequence[Unit], doc: Any, place: int) -> bool:
    """Tells whether a word takes an object, by word order before spaCy's tags."""
    # Tags fail on "what states border Georgia".
    if place in (0, len(units) - 1) or doc[place - 1].text in _BEFORE_OBJECTS:
        return False
    after, opener = units[place + 1], units[0].text
    if after.is_name or (after.text in _BEFORE_OBJECTS and opener not in ("is", "are")):
        return doc[place].pos_ != "ADJ"
    if place == 1 and opener in ("what", "which"):
        return False
    takes_object = any(child.dep_ == "dobj" for child in doc[place].rights)
    return doc[place].pos_ == "VERB" and takes_object
