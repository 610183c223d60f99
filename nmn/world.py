"""What a question is asked about."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nmn.layouts.phrases import name_key


class World:
    """A set of vectors, such as a knowledge base's entities or an image's regions.

    Args:
        vectors: Shape (entities, features).
        names: One for each entity, by which a question can look it up.
        relations: Shape (relations, entities, entities). Entry [r, k, j] says how
            far entity k stands in relation r to entity j.
    """

    def __init__(
        self, vectors: Any, names: Sequence[str] = (), relations: Any = None
    ) -> None:
        self.vectors = np.asarray(vectors, "float32")
        if self.vectors.ndim != 2 or not len(self.vectors):
            raise ValueError(
                "`vectors` must have the shape (entities, features), with at least "
                f"one entity. Received shape {self.vectors.shape}."
            )
        size = len(self.vectors)
        self.names = tuple(names)
        if len(self.names) not in (0, size):
            raise ValueError(
                f"`names` has {len(self.names)} entries for {size} vectors. "
                "Give one name for each, or none."
            )
        if relations is None:
            relations = np.zeros((0, size, size))
        self.relations = np.asarray(relations, "float32")
        if self.relations.shape[1:] != (size, size):
            raise ValueError(
                f"`relations` must have the shape (relations, {size}, {size}). "
                f"Received shape {self.relations.shape}."
            )
        if not (np.isfinite(self.vectors).all() and np.isfinite(self.relations).all()):
            raise ValueError("`vectors` and `relations` must not hold NaN or infinity.")
        keys = set(map(name_key, self.names)) - {""}
        if len(keys) < len(self.names):
            raise ValueError(
                "`names` must each have a letter or digit, and differ in more than "
                f"case and punctuation. Received: {self.names!r:.200}"
            )

    def name(self, entity: int) -> str:
        """Returns the entity's name, or without names, its position as "#3"."""
        return self.names[entity] if self.names else f"#{entity}"


def stack_worlds(worlds: Sequence[World]) -> dict[str, np.ndarray]:
    """Returns the network's inputs for these worlds, padded to the largest."""
    size = max(len(world.vectors) for world in worlds)
    depth, channels = worlds[0].vectors.shape[1], len(worlds[0].relations)
    vectors = np.zeros((len(worlds), size, depth), "float32")
    present = np.zeros((len(worlds), size), "float32")
    relations = np.zeros((len(worlds), channels, size, size), "float32")
    for row, world in enumerate(worlds):
        count, *sizes = *world.vectors.shape, len(world.relations)
        if sizes != [depth, channels]:
            raise ValueError(
                f"World {row} has {sizes[0]} features and {sizes[1]} relations, and "
                f"world 0 has {depth} and {channels}. Give all worlds the same."
            )
        vectors[row, :count], present[row, :count] = world.vectors, 1
        relations[row, :, :count, :count] = world.relations
    inputs = {"vectors": vectors, "present": present}
    return {**inputs, "relations": relations} if channels else inputs
