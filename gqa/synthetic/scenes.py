"""Random scenes of toys under a sky."""

from dataclasses import dataclass
from random import Random
from typing import Any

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


@dataclass(frozen=True)
class Thing:
    """An object in a scene. `options` pair each true attribute with a false one."""

    id: str
    name: str
    attributes: dict[str, str]
    options: dict[str, list[str]]
    corners: tuple[int, int, int, int]

    @property
    def centre(self) -> float:
        return (self.corners[0] + self.corners[2]) / 2


@dataclass(frozen=True)
class ToyScene:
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
            objects[thing.id] = {
                "name": thing.name,
                "x": left,
                "y": top,
                "w": right - left,
                "h": bottom - top,
                "attributes": list(thing.attributes.values()),
                "relations": [
                    {"name": f"to the {side_of(thing, other)} of", "object": other.id}
                    for other in self.things.values()
                    if other is not thing
                ],
            }
        size = {"width": self.width, "height": self.height}
        return {**size, "weather": self.weather, "objects": objects}


def side_of(thing: Thing, other: Thing) -> str:
    return "left" if thing.centre < other.centre else "right"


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
