"""Finds the words that the paper's modules leave out, though they matter."""

import itertools
import re
from collections.abc import Iterator, Sequence

from nmn.layouts.layout import AND, FIND, INVERSE, LOOKUP, RELATE, Layout
from nmn.layouts.parsing import Role, Token
from nmn.layouts.phrases import split_words, word_list

_LOGICAL = word_list("""
    not no never none nothing nobody neither nor without cannot non all every each
    everything except besides excluding
""")
_EXCEPTING = r"\b(?:(?:other|rather) than|(?:apart|aside) from|instead of)\b"
_ASKING = word_list("what which who whom whose where when why how name list")
_YES_OR_NO_OPENERS = word_list(
    "is are was were do does did has have can could will would there"
)
# With one of these, "or" asks whether any option holds, and not which.
_ANY_OPTION = word_list("""
    either there see all every each everything everyone everybody any anything anyone
    anybody true false
""")
_COUNTING = {"many", "much", "most", "least", "more", "fewer", "less", "only", "other"}
_HARMLESS = word_list("""
    a an the some any there what which who that these those this it is are was were
    be been do does did can could will would of also please me us you
    tell give name names list show something anything locate located lie lies stand
    stands see appear appears seem seems shape shapes thing things object objects
    place places ones photo picture image scene
""")


def left_out_words(
    text: str, tokens: Sequence[Token], full: Layout, has_labels: bool
) -> tuple[str, ...]:
    """Lists the words that `full`, the layout with every fragment, has no use for.

    Where answers are labels, the network is trained to pick an option, count or
    compare by `describe` and the question's encoding, so only logical words count.
    """
    found = re.findall(r"\b\w+n['’]t\b", text.casefold())
    found += [token.text for token in tokens if token.text in _LOGICAL]
    if has_labels:
        found += re.findall(_EXCEPTING, " ".join(split_words(text)))
    else:
        found += unplaced_words(tokens, full)
        # `and` would intersect a list of names, and find nothing.
        for part in full.parts(AND):
            if (names := [c.word for c in part.children if c.is_name])[1:]:
                found = found or names[-1:]
    return tuple(dict.fromkeys(found))


def unplaced_words(tokens: Sequence[Token], full: Layout) -> Iterator[str]:
    """Yields the words that are in no module, and are more than filler."""
    used, texts = {part.stem for part in full.walk()}, [t.text for t in tokens]
    for token, after in itertools.zip_longest(tokens, tokens[1:]):
        is_used = bool({*token.words, f"{token.words[0]}_of"} & used)
        if token.text == "t" or (after and after.text == "t"):
            continue
        # `and` intersects, which "towns and lakes" and "on Aldney and Brenna" do not.
        joins = after and (after.role is Role.RELATION or after.text in ("is", "are"))
        is_filler = token.text in _HARMLESS or {
            "and": joins or "both" in texts,
            "but": joins,
            "both": "and" in texts,
            "one": not after or after.role is not Role.ATTRIBUTE,
        }.get(token.text)
        counts = token.role is not Role.NAME and token.text.split()[0] in _COUNTING
        if counts or not (is_used or is_filler):
            yield "'s" if token.text == "s" else token.text


def signs(text: str) -> list[str]:
    """Lists those such as ">", which would be lost with the punctuation."""
    return re.findall(r"!?[<>=≠≤≥≈~¬]+|(?<=\d)[+%]", text)


def offers_options(words: Sequence[str]) -> bool:
    """Tells whether the question's "or" asks which option holds."""
    offers = "or" in words and " and or " not in " ".join(words)
    return offers and not any(word in _ANY_OPTION for word in words)


def asking_words(text: str) -> list[str]:
    """Lists the wh-word, unless it is like that of "is there one which is red"."""
    words = split_words(text)
    if words[0] in _YES_OR_NO_OPENERS and words[1:2] != ["you"]:
        return []
    return [word for word in words if word in _ASKING][:1]


def dropped_words(full: Layout, chosen: Layout) -> list[str]:
    """Returns the words of the fragments that a scorer has left out."""
    kept = {part.label for part in chosen.walk()}
    parts = full.parts(LOOKUP, FIND, RELATE)
    return [spelled(part.word) for part in parts if part.label not in kept]


def spelled(word: str) -> str:
    """Spells a module's word as the question had it."""
    return word.removesuffix(INVERSE).replace("_", " ")
