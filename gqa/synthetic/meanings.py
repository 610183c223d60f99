"""What a question can mean: its answer, program, wordings and consequences."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from gqa.synthetic.scenes import (
    ATTRIBUTES,
    CATEGORIES,
    CATEGORY_OF,
    KIND_OF,
    WEATHERS,
    ToyScene,
    side_of,
)

# An operation, its argument and the earlier steps that it reads.
Program = list[tuple[str, str, list[int]]]
YES_OR_NO = ("yes", "no")
OPPOSITE = {"left": "right", "right": "left"}
_ANSWERS_OF_GROUP = {**ATTRIBUTES, **CATEGORIES, "weather": WEATHERS}


class Meaning(ABC):
    # The structural, semantic and detailed type.
    types: ClassVar[tuple[str, str, str]]
    # Its wordings, with its fields in braces.
    frames: ClassVar[tuple[str, ...]]

    @abstractmethod
    def answer(self, scene: ToyScene) -> str: ...

    @abstractmethod
    def program(self, scene: ToyScene) -> Program: ...

    def wordings(self, scene: ToyScene) -> list[str]:
        return [frame.format_map(vars(self)) for frame in self.frames]

    def consequences(self, scene: ToyScene) -> list["Meaning"]:
        """Returns the questions whose answers follow from this one's."""
        return []

    def valid_answers(self, scene: ToyScene) -> tuple[str, ...]:
        return _ANSWERS_OF_GROUP.get(self.group() or "", YES_OR_NO)

    def group(self) -> str | None:
        return None


def _yes_if(condition: object) -> str:
    return "yes" if condition else "no"


def _ids(scene: ToyScene, noun: str) -> str:
    return f"({','.join(thing.id for thing in scene.find(noun)) or '-'})"


def _select(scene: ToyScene, noun: str) -> tuple[str, str, list[int]]:
    return "select", f"{noun} {_ids(scene, noun)}", []


@dataclass(frozen=True)
class Exists(Meaning):
    noun: str
    value: str | None = None
    negated: bool = False
    types = ("verify", "obj", "exist")

    def answer(self, scene: ToyScene) -> str:
        things = scene.find(self.noun)
        fits = ((self.value in t.attributes.values()) != self.negated for t in things)
        return _yes_if(any(fits) if self.value else things)

    def program(self, scene: ToyScene) -> Program:
        steps = [_select(scene, self.noun)]
        if self.value:
            argument = f"not({self.value})" if self.negated else self.value
            steps.append((f"filter {KIND_OF[self.value]}", argument, [0]))
        return [*steps, ("exist", "?", [len(steps) - 1])]

    def wordings(self, scene: ToyScene) -> list[str]:
        if self.value is None:
            phrases = [self.noun]
        elif self.negated:
            phrases = [f"{self.noun} that is not {self.value}"]
        else:
            phrases = [f"{self.value} {self.noun}", f"{self.noun} that is {self.value}"]
        frames = ("Is there any {}?", "Do you see any {}?", "Is any {} in the photo?")
        return [frame.format(phrase) for frame in frames for phrase in phrases]

    def consequences(self, scene: ToyScene) -> list[Meaning]:
        if self.answer(scene) == "no":
            names = CATEGORIES.get(self.noun, ())[:2]
            return [Exists(name, self.value, self.negated) for name in names]
        wider = CATEGORY_OF.get(self.noun, self.noun)
        return [Exists(self.noun), Exists(wider, self.value, self.negated)]


@dataclass(frozen=True)
class HasAttribute(Meaning):
    name: str
    value: str
    types = ("verify", "attr", "verifyAttr")

    def answer(self, scene: ToyScene) -> str:
        return _yes_if(self.value in scene.things[self.name].attributes.values())

    def program(self, scene: ToyScene) -> Program:
        check = f"verify {KIND_OF[self.value]}", f"{self.value} ", [0]
        return [_select(scene, self.name), check]

    def wordings(self, scene: ToyScene) -> list[str]:
        return [
            f"Is the {self.name} {self.value}?",
            f"Does the {self.name} look {self.value}?",
            f"Is {self.value} the {KIND_OF[self.value]} of the {self.name}?",
        ]

    def consequences(self, scene: ToyScene) -> list[Meaning]:
        return [Exists(self.name, self.value), Exists(self.name, self.value, True)]


@dataclass(frozen=True)
class WhichAttribute(Meaning):
    name: str
    kind: str
    types = ("query", "attr", "direct")
    frames = (
        "What {kind} is the {name}?",
        "What is the {kind} of the {name}?",
        "Which {kind} does the {name} have?",
        "The {name} has what {kind}?",
    )

    def answer(self, scene: ToyScene) -> str:
        return scene.things[self.name].attributes[self.kind]

    def program(self, scene: ToyScene) -> Program:
        return [_select(scene, self.name), ("query", self.kind, [0])]

    def consequences(self, scene: ToyScene) -> list[Meaning]:
        check = HasAttribute(self.name, self.answer(scene))
        return [ChooseAttribute(self.name, self.kind), check]

    def group(self) -> str:
        return self.kind


@dataclass(frozen=True)
class ChooseAttribute(WhichAttribute):
    types = ("choose", "attr", "chooseAttr")

    def program(self, scene: ToyScene) -> Program:
        options = "|".join(self.valid_answers(scene))
        return [_select(scene, self.name), (f"choose {self.kind}", options, [0])]

    def wordings(self, scene: ToyScene) -> list[str]:
        options = " or ".join(self.valid_answers(scene))
        return [
            f"Is the {self.name} {options}?",
            f"Does the {self.name} look {options}?",
            f"What {self.kind} is the {self.name}, {options}?",
        ]

    def consequences(self, scene: ToyScene) -> list[Meaning]:
        return [WhichAttribute(self.name, self.kind)]

    def valid_answers(self, scene: ToyScene) -> tuple[str, ...]:
        return tuple(scene.things[self.name].options[self.kind])


@dataclass(frozen=True)
class WhichThing(Meaning):
    category: str
    value: str
    types = ("query", "cat", "categoryThat")
    frames = (
        "Which {category} is {value}?",
        "What is the {value} {category} called?",
        "What kind of {category} looks {value}?",
    )

    def matches(self, scene: ToyScene) -> list[str]:
        things = scene.find(self.category)
        return [t.name for t in things if self.value in t.attributes.values()]

    def answer(self, scene: ToyScene) -> str:
        return self.matches(scene)[0]

    def program(self, scene: ToyScene) -> Program:
        narrow = f"filter {KIND_OF[self.value]}", self.value, [0]
        return [_select(scene, self.category), narrow, ("query", "name", [1])]

    def consequences(self, scene: ToyScene) -> list[Meaning]:
        return [HasAttribute(self.answer(scene), self.value)]

    def group(self) -> str:
        return self.category


@dataclass(frozen=True)
class Combined(Meaning):
    first: str
    joint: str
    second: str
    types = ("logical", "obj", "existLogical")

    def answer(self, scene: ToyScene) -> str:
        found = [self.first in scene.things, self.second in scene.things]
        return _yes_if(all(found) if self.joint == "and" else any(found))

    def program(self, scene: ToyScene) -> Program:
        return [
            *Exists(self.first).program(scene),
            _select(scene, self.second),
            ("exist", "?", [2]),
            (self.joint, "", [1, 3]),
        ]

    def wordings(self, scene: ToyScene) -> list[str]:
        both = f"a {self.first} {self.joint} a {self.second}"
        opener = "both" if self.joint == "and" else "either"
        return [f"Is there {both}?", f"Do you see {opener} {both}?"]

    def consequences(self, scene: ToyScene) -> list[Meaning]:
        weaker = {("and", "yes"): "or", ("or", "no"): "and"}
        joint = weaker.get((self.joint, self.answer(scene)))
        if joint is None:
            return []
        other = Combined(self.first, joint, self.second)
        return [Exists(self.first), Exists(self.second), other]


@dataclass(frozen=True)
class Beside(Meaning):
    first: str
    side: str
    second: str
    types = ("verify", "rel", "relVerify")
    frames = (
        "Is the {first} to the {side} of the {second}?",
        "Does the {first} stand {side} of the {second}?",
    )

    def answer(self, scene: ToyScene) -> str:
        things = scene.things
        return _yes_if(side_of(things[self.first], things[self.second]) == self.side)

    def program(self, scene: ToyScene) -> Program:
        argument = f"{self.second},to the {self.side} of,o {_ids(scene, self.second)}"
        return [_select(scene, self.first), ("verify rel", argument, [0])]

    def consequences(self, scene: ToyScene) -> list[Meaning]:
        first, other, second = self.first, OPPOSITE[self.side], self.second
        return [Beside(second, other, first), Beside(first, other, second)]


@dataclass(frozen=True)
class Alike(Meaning):
    first: str
    second: str
    kind: str
    types = ("compare", "attr", "twoSame")
    frames = (
        "Do the {first} and the {second} have the same {kind}?",
        "Is the {first} the same {kind} as the {second}?",
    )

    def answer(self, scene: ToyScene) -> str:
        first, second = (scene.things[name] for name in (self.first, self.second))
        return _yes_if(first.attributes[self.kind] == second.attributes[self.kind])

    def program(self, scene: ToyScene) -> Program:
        selections = [_select(scene, name) for name in (self.first, self.second)]
        return [*selections, (f"same {self.kind}", "", [0, 1])]

    def consequences(self, scene: ToyScene) -> list[Meaning]:
        return [Alike(self.second, self.first, self.kind)]


@dataclass(frozen=True)
class WhichWeather(Meaning):
    types = ("query", "global", "weather")
    frames = "How is the weather?", "What is the weather like?"

    def answer(self, scene: ToyScene) -> str:
        return scene.weather

    def program(self, scene: ToyScene) -> Program:
        return [("select", "scene", []), ("query", "weather", [0])]

    def group(self) -> str:
        return "weather"
