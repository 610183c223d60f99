"""Finds the options of a question such as "Is Aldney east or west of Corsay?"."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from nmn.grammar.chart import Leaves
from nmn.layouts.layout import AND, EXISTS, FIND, NOT, OR, RELATE, Layout
from nmn.layouts.omissions import offers_options


def find_options(
    layout: Layout, words: list[str], leaves: Leaves, names: Mapping[str, str]
) -> dict[str, Layout] | None:
    """Gives each option's words and claim, or None if words cannot tell them apart.

    It is empty if the question offers no choice. `names` has each lookup's entity.
    """
    choices = list(dict.fromkeys(_choices(layout)))
    if not (layout.is_truth and offers_options(words) and choices):
        return {}
    spoken = {Layout("lookup", key).label: name for key, name in names.items()}
    for (symbol, start), matches in leaves.items():
        for end, meaning, *_ in sorted(matches, key=lambda match: -match.end):
            if symbol == "RELATION":
                spoken[Layout(RELATE, meaning).label] = " ".join(words[start:end])
            elif symbol == "NOUN" and meaning.things.module == FIND:
                spoken[meaning.things.label] = " ".join(words[start:end])
    labels = [[part.label for part in one.walk()] for one in choices[0].children]
    shared = {AND, EXISTS, *set(labels[0]).intersection(*labels)}
    own = [[label for label in one[::-1] if label not in shared] for one in labels]
    if choices[1:] or not all(one and {*one} <= {*spoken} for one in own):
        return None
    return {
        " ".join(map(spoken.__getitem__, one)): _with_option(layout, choices[0], option)
        for one, option in zip(own, choices[0].children, strict=True)
    }


def _choices(layout: Layout) -> Iterator[Layout]:
    """Yields the outermost `or`s that are not negated."""
    if layout.module == OR:
        yield layout
    elif layout.module != NOT:
        for child in layout.children:
            yield from _choices(child)


def _with_option(layout: Layout, choice: Layout, option: Layout) -> Layout:
    parts = tuple(_with_option(part, choice, option) for part in layout.children)
    return option if layout == choice else replace(layout, children=parts)
