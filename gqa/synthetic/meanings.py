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


class Meaning(ABC):
    # The structural, semantic and detailed type.
    types: ClassVar[tuple[str, str, str]]

    @abstractmethod
    def answer(self, scene: ToyScene) -> str: ...

    @abstractmethod
    def program(self, scene: ToyScene) -> Program: ...

    @abstractmethod
    def wordings(self, scene: ToyScene) -> list[str]: ...

    def consequences(self, scene: ToyScene) -> list["Meaning"]:
        """The questions whose answers follow from this one's."""
        return []

    def valid_answers(self, scene: ToyScene) -> tuple[str, ...]:
        return YES_OR_NO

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
        return _yes_if(
            any(
                self.value is None
                or (self.value in thing.attributes.values()) != self.negated
                for thing in scene.find(self.noun)
            )
        )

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

    def answer(self, scene: ToyScene) -> str:
        return scene.things[self.name].attributes[self.kind]

    def program(self, scene: ToyScene) -> Program:
        return [_select(scene, self.name), ("query", self.kind, [0])]

    def wordings(self, scene: ToyScene) -> list[str]:
        return [
            f"What {self.kind} is the {self.name}?",
            f"What is the {self.kind} of the {self.name}?",
            f"Which {self.kind} does the {self.name} have?",
            f"The {self.name} has what {self.kind}?",
        ]

    def consequences(self, scene: ToyScene) -> list[Meaning]:
        return [
            ChooseAttribute(self.name, self.kind),
            HasAttribute(self.name, self.answer(scene)),
        ]

    def valid_answers(self, scene: ToyScene) -> tuple[str, ...]:
        return ATTRIBUTES[self.kind]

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

    def matches(self, scene: ToyScene) -> list[str]:
        things = scene.find(self.category)
        return [t.name for t in things if self.value in t.attributes.values()]

    def answer(self, scene: ToyScene) -> str:
        return self.matches(scene)[0]

    def program(self, scene: ToyScene) -> Program:
        narrow = f"filter {KIND_OF[self.value]}", self.value, [0]
        return [_select(scene, self.category), narrow, ("query", "name", [1])]

    def wordings(self, scene: ToyScene) -> list[str]:
        return [
            f"Which {self.category} is {self.value}?",
            f"What is the {self.value} {self.category} called?",
            f"What kind of {self.category} looks {self.value}?",
        ]

    def consequences(self, scene: ToyScene) -> list[Meaning]:
        return [HasAttribute(self.answer(scene), self.value)]

    def valid_answers(self, scene: ToyScene) -> tuple[str, ...]:
        return CATEGORIES[self.category]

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

    def answer(self, scene: ToyScene) -> str:
        things = scene.things
        return _yes_if(side_of(things[self.first], things[self.second]) == self.side)

    def program(self, scene: ToyScene) -> Program:
        argument = f"{self.second},to the {self.side} of,o {_ids(scene, self.second)}"
        return [_select(scene, self.first), ("verify rel", argument, [0])]

    def wordings(self, scene: ToyScene) -> list[str]:
        return [
            f"Is the {self.first} to the {self.side} of the {self.second}?",
            f"Does the {self.first} stand {self.side} of the {self.second}?",
        ]

    def consequences(self, scene: ToyScene) -> list[Meaning]:
        other = OPPOSITE[self.side]
        return [
            Beside(self.second, other, self.first),
            Beside(self.first, other, self.second),
        ]


@dataclass(frozen=True)
class Alike(Meaning):
    first: str
    second: str
    kind: str
    types = ("compare", "attr", "twoSame")

    def answer(self, scene: ToyScene) -> str:
        first, second = (scene.things[name] for name in (self.first, self.second))
        return _yes_if(first.attributes[self.kind] == second.attributes[self.kind])

    def program(self, scene: ToyScene) -> Program:
        selections = [_select(scene, name) for name in (self.first, self.second)]
        return [*selections, (f"same {self.kind}", "", [0, 1])]

    def wordings(self, scene: ToyScene) -> list[str]:
        return [
            f"Do the {self.first} and the {self.second} have the same {self.kind}?",
            f"Is the {self.first} the same {self.kind} as the {self.second}?",
        ]

    def consequences(self, scene: ToyScene) -> list[Meaning]:
        return [Alike(self.second, self.first, self.kind)]


@dataclass(frozen=True)
class WhichWeather(Meaning):
    types = ("query", "global", "weather")

    def answer(self, scene: ToyScene) -> str:
        return scene.weather

    def program(self, scene: ToyScene) -> Program:
        return [("select", "scene", []), ("query", "weather", [0])]

    def wordings(self, scene: ToyScene) -> list[str]:
        return ["How is the weather?", "What is the weather like?"]

    def valid_answers(self, scene: ToyScene) -> tuple[str, ...]:
        return WEATHERS

    def group(self) -> str:
        return "weather"
