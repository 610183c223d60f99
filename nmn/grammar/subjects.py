"""Supplies the noun that "who", "what", "how many" and "everyone" leave unsaid.

Without one, "who is not remote" would be true of every project and office.
"""

from dataclasses import replace

import numpy as np

from nmn.grammar.meanings import Vague
from nmn.grammar.senses import Senses
from nmn.layouts.layout import ALL, AND, EVERYTHING, NOT, OR, Layout, find, join


def with_subjects(layout: Layout, senses: Senses, claim: Layout = EVERYTHING) -> Layout:
    """Fills in the nouns. `claim` is what is said of all that the layout attends to."""
    if layout.module == ALL:
        predicate = with_subjects(layout.children[1], senses)
        return with_subjects(layout.children[0], senses, predicate).all_are(predicate)
    unsaid = [part for part in layout.conjuncts if part.is_anything and part.word]
    if not unsaid:
        parts = tuple(with_subjects(part, senses) for part in layout.children)
        return replace(layout, children=parts)
    rest = (with_subjects(p, senses) for p in layout.conjuncts if p not in unsaid)
    said = join(AND, *rest)
    who = next((part for part in unsaid if part.word.startswith(Vague.WHO)), None)
    if who and senses.people:
        return find(senses.people) & said
    if not _is_open(said) or said == claim == EVERYTHING:
        return said
    kinds = _kinds_of(said & claim, senses)
    # A "who" that stays is refused.
    return (join(OR, *kinds) if kinds else who or EVERYTHING) & said


def _is_open(layout: Layout) -> bool:
    """Whether it is true of a thing about which nothing is known."""
    if layout.module == NOT:
        return not _is_open(layout.children[0])
    if layout.module in (AND, OR):
        return (all if layout.module == AND else any)(map(_is_open, layout.children))
    return layout.is_anything


def _kinds_of(layout: Layout, senses: Senses) -> list[Layout]:
    """Lists the kinds that it makes sense of, or none if it does of all."""
    telling = [
        part
        for part in layout.conjuncts
        if any(p.is_relate or senses.is_feature(p) for p in part.walk())
    ]
    if (meant := senses.candidates(join(AND, *telling))).all():
        return []
    kinds = [find(name) for name, own in senses.kinds.items() if meant[own].any()]
    if (meant & ~np.any([*senses.kinds.values()], axis=0)).any():
        kinds.append(~join(OR, *map(find, senses.kinds)))
    return kinds
