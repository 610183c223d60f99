"""Cuts a question into units: names, phrases that act as a preposition, and words.

The parser misreads "Newark east of" and "left of", so it is shown one plain word
in the place of each name and phrase.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

NAME_TOKEN = "<name>"
# Splits a list of words in the source, in which "_" joins those of a phrase.
word_list = str.split
_SIDE = r"(?:(?:north|south)(?: ?(?:east|west))?|east|west|left|right)"
_PHRASE = re.compile(
    rf"(?:(?:to|on) the |just |due )?(?P<side>{_SIDE})(?: side| coast)? of\b"
    r"|(?:in|on) (?P<face>front|top) of\b"
    r"|(?:in )?(?P<plain>between)\b"
    r"|(?P<whole>above|below|along"
    r"|(?:close|closest|next) to|(?:inside|outside) of|\w+er than)\b"
)


@dataclass(frozen=True)
class Unit:
    """A name, phrase or word. A chain such as "above left of" has two `relations`."""

    text: str
    is_name: bool = False
    relations: tuple[str, ...] = ()


def split_words(text: str) -> list[str]:
    text = unicodedata.normalize("NFKC", text).casefold()
    text = re.sub(r"\b(what|where|who|there|it) ?['’]s\b", r"\1 is", text)
    return re.findall(r"[^\W_]+", text)


def check_question(text: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"A question must be one text. Received: {text!r:.60}")
    if not split_words(text):
        raise ValueError(f"{text!r} has no words. Write a question.")
    return text


def name_key(name: str) -> str:
    """Spells an entity's name as layouts do."""
    return "_".join(split_words(name))


def scorer_tokens(question: str, names: Sequence[str]) -> tuple[str, ...]:
    """Splits a question into tokens, with one for all names, which vary by world."""
    units = _join_names(split_words(question), names)
    return tuple(NAME_TOKEN if unit.is_name else unit.text for unit in units)


def split_units(question: str, names: Sequence[str]) -> list[Unit]:
    remaining, units = _join_names(split_words(question), names), list[Unit]()
    while remaining:
        ahead = " ".join(NAME_TOKEN if u.is_name else u.text for u in remaining)
        if not (match := _PHRASE.match(ahead)):
            units.append(remaining.pop(0))
            continue
        del remaining[: len(match[0].split())]
        earlier = units.pop().relations if units and units[-1].relations else ()
        place = (match["side"] or match["face"] or "").replace(" ", "")
        word = f"{place}_of" if place else match["plain"] or match["whole"]
        units.append(Unit(match[0], relations=(*earlier, word.replace(" ", "_"))))
    return units


def _join_names(words: list[str], names: Sequence[str]) -> list[Unit]:
    """Makes each name one unit, preferring "Virginia Beach" to "Virginia"."""
    spellings = sorted((split_words(name) for name in names), key=len, reverse=True)
    units, start = [], 0
    while start < len(words):
        name = next((s for s in spellings if words[start : start + len(s)] == s), [])
        units.append(Unit("_".join(name), True) if name else Unit(words[start]))
        start += len(name) or 1
    return units
