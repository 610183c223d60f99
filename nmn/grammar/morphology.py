"""Splits a question into words, and finds their dictionary forms."""

import functools
import itertools
import re
from collections.abc import Sequence

from nmn.layouts.parsing import load_parser
from nmn.layouts.phrases import split_words

_SPELLED_OUT = {
    # Greetings, tags and stresses add nothing.
    r"^\W*(hi|hello|hey|ok|okay|so|now),": "",
    r"(, ?(right|correct|\w+n['’]t (it|they|there))| or not|,? yes or no)\W*$": "",
    r"(?<=how many )(different|distinct|separate|individual)\b": "",
    r"\b(exactly (?=where|which|what|how)|(?<=where )exactly|(?<=many )exactly)": "",
    r"\bwhereabouts\b": "where",
    r"\bi['’]d\b": "i would",
    r"\b(rather than|instead of)\b": "and not",
    r"\b(any|some|else)where( else)? (other than|than|but|except( for)?|besides"
    r"|apart from)( in| on| at)?\b": "outside",
    r"\b(can['’]?t|cannot)\b": "can not",
    r"\bwon['’]t\b": "will not",
    r"\b(is|are|was|were|do|does|did|has|have|had|[cw]ould|should)n['’]?t\b": r"\1 not",
    # "Not a single lake" is none, and "a single lake" is one.
    r"\b((?:not|never|without|lacks?|even)\b.*\ba) single\b": r"\1",
    r"\ba single\b": "one",
    r"\b(what|who|where)['’]re\b": r"\1 are",
    r"\b(that|which)['’]s\b": r"\1 is",
    r"\b(what|where)s\b": r"\1 is",
    # The possessive of a plural.
    r"(?<=s)['’](?= )": "'s",
    # A minus sign or a decimal point must not be lost with the other punctuation.
    r"(?<!\w)-(?=\d)": "minus ",
    r"(?<=\d)\.(?=\d)": " point ",
    "&": " and ",
    "/": " or ",
}


def split_clauses(text: str) -> list[list[str]]:
    """Splits a text at its commas and brackets, and each part into words."""
    for pattern, replacement in _SPELLED_OUT.items():
        text = re.sub(pattern, replacement, text, flags=re.IGNORECASE)
    return [split_words(part) for part in re.split("[,:()]", text)]


@functools.cache
def lemmas(word: str, part_of_speech: str) -> frozenset[str]:
    """Returns the word, and each "noun" or "verb" of which it could be a form.

    spaCy's own choice among these rests on a tag, which is often wrong in a question.
    """
    tables = load_parser().get_pipe("lemmatizer").lookups.get_table
    found = {word, *tables("lemma_exc")[part_of_speech].get(word, ())}
    for ending, replacement in tables("lemma_rules")[part_of_speech]:
        if word.endswith(ending) and len(word) > len(ending) + 1:
            found.add(word.removesuffix(ending) + replacement)
    return frozenset(found | ({"person"} if word == "people" else set()))


def lemma(word: str, part_of_speech: str) -> str:
    """Returns the likeliest of `lemmas`."""
    if word.endswith("ss"):
        return word
    listed = (lemmas(word, part_of_speech) - {word}) & _dictionary(part_of_speech)
    return max(sorted(listed), key=len, default=word)


def can_be(word: str, *parts_of_speech: str) -> bool:
    return any(lemmas(word, part) & _dictionary(part) for part in parts_of_speech)


def is_plural(word: str) -> bool:
    return len(lemmas(word, "noun")) > 1 and not word.endswith(("ss", "us"))


def spellings(words: Sequence[str], part_of_speech: str) -> set[str]:
    """Returns a phrase's forms, whatever its endings, spaces or "-our" spelling."""
    forms = itertools.product(*(lemmas(word, part_of_speech) for word in words))
    return {re.sub(r"(?<=\w{3})our", "or", "".join(form)) for form in forms}


@functools.cache
def _dictionary(part_of_speech: str) -> frozenset[str]:
    lookups = load_parser().get_pipe("lemmatizer").lookups
    return frozenset(lookups.get_table("lemma_index")[part_of_speech])
