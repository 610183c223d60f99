"""Random scenes of toys under a sky, and the region features that show them."""

import math
from random import Random
from typing import Any, NamedTuple

import numpy as np

CATEGORIES = {
    "animal": ("dog", "cat", "horse", "bird"),
    "furniture": ("sofa", "table", "chair", "bed"),
    "vehicle": ("car", "bike", "bus", "truck"),
}
CATEGORY_OF = {name: kind for kind, names in CATEGORIES.items() for name in names}
ATTRIBUTES = {
    "color": ("red", "blue", "green", "white", "black", "brown"),
    "material": ("wooden", "metal", "plastic"),
    "size": ("small", "large"),
}
KIND_OF = {value: kind for kind, values in ATTRIBUTES.items() for value in values}
WEATHERS = ("sunny", "cloudy", "rainy")
VALUES_OF: dict[Any, Any] = {**ATTRIBUTES, **CATEGORIES, "weather": WEATHERS}
MIN_THINGS, MAX_THINGS = 3, 6
MAP_SIZE = 7
# Every thing, and the sky.
MIN_REGIONS = MAX_THINGS + 1
# The noise's size along any one direction, as a share of a concept's length.
_NOISE = 0.15


class Thing(NamedTuple):
    """An object in a scene. `options` pair each true attribute with a false one."""

    id: str
    name: str
    attributes: dict[str, str]
    options: dict[str, list[str]]
    corners: tuple[int, int, int, int]

    @property
    def centre(self) -> float:
        return (self.corners[0] + self.corners[2]) / 2

    def side_of(self, other: "Thing") -> str:
        return "left" if self.centre < other.centre else "right"


class ToyScene(NamedTuple):
    """A scene in which no two things share a name, so "the dog" is unambiguous."""

    width: int
    height: int
    weather: str
    things: dict[str, Thing]

    def find(self, noun: str) -> list[Thing]:
        things = self.things.values()
        return [t for t in things if noun in (t.name, CATEGORY_OF[t.name])]

    def graph(self) -> dict[str, Any]:
        objects = {}
        for thing in self.things.values():
            left, top, right, bottom = thing.corners
            box = {"x": left, "y": top, "w": right - left, "h": bottom - top}
            others = (other for other in self.things.values() if other is not thing)
            sides = ((thing.side_of(other), other.id) for other in others)
            relations = [{"name": f"to the {s} of", "object": key} for s, key in sides]
            facts = {"attributes": [*thing.attributes.values()], "relations": relations}
            objects[thing.id] = {"name": thing.name, **box, **facts}
        size = {"width": self.width, "height": self.height}
        return {**size, "weather": self.weather, "objects": objects}


def random_scene(random: Random, first_object_id: int) -> ToyScene:
    width, height = random.choice([(640, 480), (500, 375), (480, 640)])
    names = random.sample(list(CATEGORY_OF), random.randint(MIN_THINGS, MAX_THINGS))
    # Each thing has a column to itself, so that left and right are clear.
    columns = random.sample(range(MAX_THINGS), len(names))
    things = {}
    placed = zip(names, columns, strict=True)
    for number, (name, column) in enumerate(placed, first_object_id):
        pairs = {kind: random.sample(values, 2) for kind, values in ATTRIBUTES.items()}
        attributes = {kind: random.choice(pair) for kind, pair in pairs.items()}
        reach = width // (2 * MAX_THINGS * (1 if attributes["size"] == "large" else 2))
        x = int((column + 0.5) * width / MAX_THINGS)
        y = random.randint(height // 4 + reach, height - reach)
        corners = x - reach, y - reach, x + reach, y + reach
        things[name] = Thing(str(number), name, attributes, pairs, corners)
    return ToyScene(width, height, random.choice(WEATHERS), things)


class Detector:
    """Makes a region's vector by summing its concepts' random directions and noise."""

    def __init__(self, depth: int, num_regions: int, seed: int) -> None:
        self.num_regions = num_regions
        self._random = np.random.default_rng([seed, 0])
        self._grid_random = np.random.default_rng([seed, 1])
        concepts = [*CATEGORY_OF, *KIND_OF, *WEATHERS, "across", "clutter"]
        vectors = self._random.normal(size=(len(concepts), depth)) / math.sqrt(depth)
        self._directions = dict(zip(concepts, vectors, strict=True))

    def detect(self, scene: ToyScene) -> tuple[np.ndarray, np.ndarray]:
        """Returns features and pixel corners of the things, the sky and clutter."""
        vectors, corners = self._contents(scene)
        count = int(self._random.integers(self.num_regions - len(vectors) + 1))
        starts = self._random.uniform(0, 0.8, (count, 2))
        clutter = np.hstack([starts, starts + 0.2]) * ([scene.width, scene.height] * 2)
        vectors = np.vstack([vectors, np.tile(self._directions["clutter"], (count, 1))])
        order = self._random.permutation(len(vectors))
        noise = _NOISE * self._random.standard_normal(vectors.shape, "float32")
        return vectors[order] + noise, np.vstack([corners, clutter])[order]

    def grid(self, scene: ToyScene) -> np.ndarray:
        """Returns (depth, rows, columns). A cell shows the boxes that overlap it."""
        vectors, corners = self._contents(scene)
        corners = corners / ([scene.width, scene.height] * 2) * MAP_SIZE
        # How much of each cell lies before each of a box's four edges.
        before = np.clip(corners[:, :, None] - np.arange(MAP_SIZE), 0, 1)
        across, down = before[:, 2] - before[:, 0], before[:, 3] - before[:, 1]
        cover = down[:, :, None] * across[:, None, :]
        cover /= cover.max(axis=(1, 2), keepdims=True)
        grid = np.tensordot(vectors, cover, axes=(0, 0))
        return grid + _NOISE * self._grid_random.standard_normal(grid.shape, "float32")

    def _contents(self, scene: ToyScene) -> tuple[np.ndarray, np.ndarray]:
        vectors = [self._directions[scene.weather]]
        corners = [(0, 0, scene.width, scene.height // 4)]
        for thing in scene.things.values():
            place = (2 * thing.centre / scene.width - 1) * self._directions["across"]
            concepts = (thing.name, *thing.attributes.values())
            vectors.append(place + sum(self._directions[name] for name in concepts))
            corners.append(thing.corners)
        return np.array(vectors), np.array(corners, float)
