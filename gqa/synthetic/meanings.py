"""The kinds of question. Each function makes one kind's `Meaning` in a scene."""

from collections.abc import Callable
from dataclasses import dataclass

from gqa.synthetic.scenes import CATEGORIES, CATEGORY_OF, KIND_OF, ToyScene, side_of

# An operation, its argument and the earlier steps that it reads.
Step = tuple[str, str, list[int]]
YES_OR_NO = ("yes", "no")
OPPOSITE = {"left": "right", "right": "left"}


@dataclass
class Meaning:
    """What several wordings ask about one scene.

    Attributes:
        types: The structural, semantic and detailed type.
        answer: Empty if the question has no single answer in this scene.
        consequences: Returns the questions whose answers follow from this one's.
        group: The global group, which has the valid answers. None for yes or no.
        options: The answers that the question offers, if it offers any.
    """

    types: tuple[str, str, str]
    answer: str
    program: list[Step]
    wordings: list[str]
    consequences: Callable[[], list["Meaning"]] = list
    group: str | None = None
    options: tuple[str, ...] = ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Meaning) and self.wordings == other.wordings

    def __hash__(self) -> int:
        return hash(self.wordings[0])


def exists(
    scene: ToyScene, noun: str, value: str | None = None, negated: bool = False
) -> Meaning:
    things, program, phrases = scene.find(noun), [_select(scene, noun)], [noun]
    if value:
        things = [t for t in things if (value in t.attributes.values()) != negated]
        argument = f"not({value})" if negated else value
        program.append((f"filter {KIND_OF[value]}", argument, [0]))
        plain = [f"{value} {noun}", f"{noun} that is {value}"]
        phrases = [f"{noun} that is not {value}"] if negated else plain
    program.append(("exist", "?", [len(program) - 1]))

    def consequences() -> list[Meaning]:
        if things:
            wider = CATEGORY_OF.get(noun, noun)
            return [exists(scene, noun), exists(scene, wider, value, negated)]
        return [exists(scene, n, value, negated) for n in CATEGORIES.get(noun, ())[:2]]

    frames = ("Is there any {}?", "Do you see any {}?", "Is any {} in the photo?")
    wordings = [frame.format(phrase) for frame in frames for phrase in phrases]
    types = "verify", "obj", "exist"
    return Meaning(types, _yes_if(things), program, wordings, consequences)


def has_attribute(scene: ToyScene, name: str, value: str) -> Meaning:
    return Meaning(
        ("verify", "attr", "verifyAttr"),
        _yes_if(value in scene.things[name].attributes.values()),
        [_select(scene, name), (f"verify {KIND_OF[value]}", f"{value} ", [0])],
        [
            f"Is the {name} {value}?",
            f"Does the {name} look {value}?",
            f"Is {value} the {KIND_OF[value]} of the {name}?",
        ],
        lambda: [exists(scene, name, value), exists(scene, name, value, negated=True)],
    )


def which_attribute(scene: ToyScene, name: str, kind: str) -> Meaning:
    value = scene.things[name].attributes[kind]
    return Meaning(
        ("query", "attr", "direct"),
        value,
        [_select(scene, name), ("query", kind, [0])],
        [
            f"What {kind} is the {name}?",
            f"What is the {kind} of the {name}?",
            f"Which {kind} does the {name} have?",
            f"The {name} has what {kind}?",
        ],
        lambda: [choose(scene, name, kind), has_attribute(scene, name, value)],
        group=kind,
    )


def choose(scene: ToyScene, name: str, kind: str) -> Meaning:
    first, second = scene.things[name].options[kind]
    return Meaning(
        ("choose", "attr", "chooseAttr"),
        scene.things[name].attributes[kind],
        [_select(scene, name), (f"choose {kind}", f"{first}|{second}", [0])],
        [
            f"Is the {name} {first} or {second}?",
            f"Does the {name} look {first} or {second}?",
            f"What {kind} is the {name}, {first} or {second}?",
        ],
        lambda: [which_attribute(scene, name, kind)],
        group=kind,
        options=(first, second),
    )


def which_thing(scene: ToyScene, category: str, value: str) -> Meaning:
    names = [t.name for t in scene.find(category) if value in t.attributes.values()]
    narrow = f"filter {KIND_OF[value]}", value, [0]
    return Meaning(
        ("query", "cat", "categoryThat"),
        names[0] if len(names) == 1 else "",
        [_select(scene, category), narrow, ("query", "name", [1])],
        [
            f"Which {category} is {value}?",
            f"What is the {value} {category} called?",
            f"What kind of {category} looks {value}?",
        ],
        lambda: [has_attribute(scene, names[0], value)],
        group=category,
    )


def combined(scene: ToyScene, first: str, second: str, joint: str) -> Meaning:
    is_and, parts = joint == "and", [exists(scene, first), exists(scene, second)]
    holds = (all if is_and else any)(part.answer == "yes" for part in parts)
    other, opener = ("or", "both") if is_and else ("and", "either")
    both, rest = f"a {first} {joint} a {second}", [("exist", "?", [2])]
    return Meaning(
        ("logical", "obj", "existLogical"),
        _yes_if(holds),
        [*parts[0].program, _select(scene, second), *rest, (joint, "", [1, 3])],
        [f"Is there {both}?", f"Do you see {opener} {both}?"],
        # Only a true "and" or a false "or" settles its parts.
        lambda: [*parts, combined(scene, first, second, other)] * (holds == is_and),
    )


def beside(scene: ToyScene, side: str, first: str, second: str) -> Meaning:
    argument = f"{second},to the {side} of,o {_ids(scene, second)}"
    orders = (second, first), (first, second)
    return Meaning(
        ("verify", "rel", "relVerify"),
        _yes_if(side_of(scene.things[first], scene.things[second]) == side),
        [_select(scene, first), ("verify rel", argument, [0])],
        [
            f"Is the {first} to the {side} of the {second}?",
            f"Does the {first} stand {side} of the {second}?",
        ],
        lambda: [beside(scene, OPPOSITE[side], *order) for order in orders],
    )


def alike(scene: ToyScene, first: str, second: str, kind: str) -> Meaning:
    values = {scene.things[name].attributes[kind] for name in (first, second)}
    return Meaning(
        ("compare", "attr", "twoSame"),
        _yes_if(len(values) == 1),
        [_select(scene, first), _select(scene, second), (f"same {kind}", "", [0, 1])],
        [
            f"Do the {first} and the {second} have the same {kind}?",
            f"Is the {first} the same {kind} as the {second}?",
        ],
        lambda: [alike(scene, second, first, kind)],
    )


def which_weather(scene: ToyScene) -> Meaning:
    return Meaning(
        ("query", "global", "weather"),
        scene.weather,
        [("select", "scene", []), ("query", "weather", [0])],
        ["How is the weather?", "What is the weather like?"],
        group="weather",
    )


def _yes_if(condition: object) -> str:
    return "yes" if condition else "no"


def _ids(scene: ToyScene, noun: str) -> str:
    return f"({','.join(thing.id for thing in scene.find(noun)) or '-'})"


def _select(scene: ToyScene, noun: str) -> Step:
    return "select", f"{noun} {_ids(scene, noun)}", []
