"""Finds the words that the paper's modules leave out, though they matter."""

import re
from collections.abc import Sequence

from nmn.layouts.layout import AND, FIND, INVERSE, LOOKUP, RELATE, Layout
from nmn.layouts.parsing import Role, Token
from nmn.layouts.phrases import split_words, word_list

_LOGICAL = set(
    word_list("""
    not no never none nothing nobody neither nor without cannot non all every each
    everything except besides excluding
""")
)
_EXCEPTING = r"\b(?:(?:other|rather) than|(?:apart|aside) from|instead of)\b"
_ASKING = set(word_list("what which who whom whose where when why how name list"))
_YES_OR_NO_OPENERS = set(
    word_list("is are was were do does did has have can could will would there")
)
_COUNTING = {"many", "much", "most", "least", "more", "fewer", "less", "only", "other"}
_HARMLESS = set(
    word_list("""
    a an the some any there what which who that these those this it is are was were
    be been do does did can could will would and but both of also please me us you
    tell give name names list show something anything locate located lie lies stand
    stands see appear appears seem seems shape shapes thing things object objects
    place places one ones photo picture image scene
""")
)


def left_out_words(
    text: str, tokens: Sequence[Token], full: Layout, has_labels: bool
) -> tuple[str, ...]:
    """`full` is the layout with every fragment.

    Where answers are labels, the network is trained to pick an option, count or
    compare by `describe` and the question's encoding, so only logical words count.
    """
    found = re.findall(r"\b\w+n['’]t\b", text.casefold())
    found += [token.text for token in tokens if token.text in _LOGICAL]
    if has_labels:
        found += re.findall(_EXCEPTING, " ".join(split_words(text)))
        return tuple(dict.fromkeys(found))
    used = {part.word.removesuffix(INVERSE) for part in full.walk()}
    for place, token in enumerate(tokens):
        is_used = bool({*token.words, f"{token.words[0]}_of"} & used)
        after = tokens[place + 1].text if place + 1 < len(tokens) else ""
        if "t" in (token.text, after) or (token.role is Role.NAME and is_used):
            continue
        if token.text.split()[0] in _COUNTING or not (
            is_used or token.text in _HARMLESS
        ):
            found.append("'s" if token.text == "s" else token.text)
    for part in full.walk():
        # `and` would intersect a list of names, and find nothing.
        names = [c.word for c in part.children if c.module == LOOKUP]
        if part.module == AND and names[1:] and not found:
            found.append("and" if any(t.text == "and" for t in tokens) else names[-1])
    return tuple(dict.fromkeys(found))


def asking_words(text: str) -> list[str]:
    """Those that yes or no cannot answer, unlike in "is there one which is red"."""
    words = split_words(text)
    if words[0] in _YES_OR_NO_OPENERS and words[1:2] != ["you"]:
        return []
    return [word for word in words if word in _ASKING][:1]


def dropped_words(full: Layout, chosen: Layout) -> list[str]:
    """The words of the fragments that a scorer has left out."""
    kept = {part.label for part in chosen.walk()}
    parts = (p for p in full.walk() if p.module in (LOOKUP, FIND, RELATE))
    return [spelled(part.word) for part in parts if part.label not in kept]


def spelled(word: str) -> str:
    """A module's word, as the question had it."""
    return word.removesuffix(INVERSE).replace("_", " ")
