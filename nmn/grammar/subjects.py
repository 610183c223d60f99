"""Supplies the noun that "who", "what", "how many" and "everyone" leave unsaid.

Without one, "who is not remote" would be true of every project and office.
"""

from dataclasses import replace

import numpy as np

from nmn.grammar.meanings import WHO
from nmn.grammar.senses import Senses
from nmn.layouts.layout import (
    ALL,
    AND,
    ANYTHING,
    EVERYTHING,
    NOT,
    OR,
    RELATE,
    RELATE_ALL,
    Layout,
    conjoin,
    disjoin,
    find,
    negate,
)


def with_subjects(layout: Layout, senses: Senses) -> list[Layout]:
    """The likelier reading, and a wider one where the first is a guess."""
    return [_fill(layout, senses, wide) for wide in (False, True)]


def _fill(
    layout: Layout, senses: Senses, wide: bool, claim: Layout = EVERYTHING
) -> Layout:
    """`claim` is what is said of all that the layout attends to."""
    if layout.module == ALL:
        predicate = _fill(layout.children[1], senses, wide)
        things = _fill(layout.children[0], senses, wide, predicate)
        return replace(layout, children=(things, predicate))
    unsaid = [p for p in layout.conjuncts if p.module == ANYTHING and p.word]
    if not unsaid:
        parts = tuple(_fill(part, senses, wide) for part in layout.children)
        return replace(layout, children=parts)
    said = conjoin(_fill(p, senses, wide) for p in layout.conjuncts if p not in unsaid)
    who = next((part for part in unsaid if part.word.startswith(WHO)), None)
    is_bounded = not _is_open(said) or said == claim == EVERYTHING
    if who and senses.people:
        is_guess = wide and not _is_open(said)
        return said if is_guess else conjoin([find(senses.people), said])
    if is_bounded:
        return said
    kinds = _kinds_of(conjoin([said, claim]), senses)
    if not kinds:
        # A "who" that stays is refused.
        return conjoin([who or EVERYTHING, said])
    is_guess = wide and bool(who or kinds[1:])
    return said if is_guess else conjoin([disjoin(kinds), said])


def _is_open(layout: Layout) -> bool:
    """Whether it is true of a thing about which nothing is known."""
    if layout.module == NOT:
        return not _is_open(layout.children[0])
    if layout.module in (AND, OR):
        return (all if layout.module == AND else any)(map(_is_open, layout.children))
    return layout.module == ANYTHING


def _kinds_of(layout: Layout, senses: Senses) -> list[Layout]:
    """Those of which it makes sense. "Not a town" and "not Tolby" suit every kind."""
    telling = [
        part
        for part in layout.conjuncts
        if any(
            p.module in (RELATE, RELATE_ALL) or senses.is_feature(p)
            for p in part.walk()
        )
    ]
    if (meant := senses.candidates(conjoin(telling))).all():
        return []
    kinds = [find(name) for name, own in senses.kinds.items() if meant[own].any()]
    if (meant & ~np.any([*senses.kinds.values()], axis=0)).any():
        kinds.append(negate(disjoin(map(find, senses.kinds))))
    return kinds
