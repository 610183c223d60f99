"""Turns a knowledge base's facts into a world."""

from collections.abc import Iterable, Sequence

import numpy as np

from nmn.layouts.layout import INVERSE
from nmn.tasks.geoqa_files import Facts
from nmn.world import World

# The authors' channels, in their order. No file lists `capital` as a category.
_CATEGORIES = "city state park island beach ocean lake forest major peninsula capital"
_RELATIONS = "in north south east west border"


def list_channels(facts: Iterable[Facts], features: str) -> tuple[list[str], list[str]]:
    """The names of the categories and relations, for "reference" or "full"."""
    if features == "reference":
        return _CATEGORIES.split(), _RELATIONS.split()
    facts = list(facts)
    categories = sorted({name for own in facts for name in own.categories})
    relations = sorted({name for own in facts for name in own.relations})
    if not categories or not relations:
        raise ValueError(
            "The worlds need at least one category and one relation among them. Add "
            "lines like `*city;Paris` and `*in-rel;Paris#France` to a world.txt."
        )
    return categories, [*relations, *(name + INVERSE for name in relations)]


def make_world(
    facts: Facts, categories: Sequence[str], relations: Sequence[str]
) -> World:
    """Encodes facts. A relation with no channel for its inverse holds that as -1."""
    size = len(facts.names)
    vectors = np.zeros((size, len(categories)))
    for channel, name in enumerate(categories):
        vectors[facts.categories.get(name, []), channel] = 1
    links = np.zeros((len(relations), size, size))
    for channel, name in enumerate(relations):
        for first, second in facts.relations.get(name, []):
            links[channel, first, second] = 1
            if name + INVERSE in relations:
                links[relations.index(name + INVERSE), second, first] = 1
            else:
                links[channel, second, first] = -1
    return World(vectors, facts.names, links)
