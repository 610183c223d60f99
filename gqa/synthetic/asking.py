"""Asks questions about one scene, and writes them as official records."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from random import Random
from typing import Any

from gqa.synthetic.scenes import ATTRIBUTES, CATEGORY_OF, KIND_OF, VALUES_OF, ToyScene

# An operation, its argument and the earlier steps that it reads.
Step = tuple[str, str, list[int]]
YES_OR_NO = ("yes", "no")
OPPOSITE = {"left": "right", "right": "left"}
Record = dict[str, Any]

SYNONYMS = {"sofa": "couch", "bike": "bicycle", "large": "big", "small": "little"}
# How often a balanced question has 0, 1 and 2 paraphrases.
_PARAPHRASE_WEIGHTS = (0.5, 0.35, 0.15)
_ATTEMPTS = 30


@dataclass(unsafe_hash=True)
class Meaning:
    """What several wordings ask about one scene."""

    # The structural, semantic and detailed type.
    types: tuple[str, str, str]
    # Empty if the question has no single answer in this scene.
    answer: str
    program: list[Step] = field(compare=False)
    wordings: tuple[str, ...]
    # Returns the questions whose answers follow from this one's.
    consequences: Callable[[], list["Meaning"]] = field(default=list, compare=False)
    # The global group, which has the valid answers. None for yes or no.
    group: str | None = None
    # The answers that the question offers, if it offers any.
    options: tuple[str, ...] = ()


def ask(
    scene: ToyScene, image: str, count: int, ids: Iterator[str], random: Random
) -> Iterator[tuple[str, Record, Record]]:
    """Yields id, record and choices of up to `count` questions and their partners."""
    balanced = _sample(scene, count, random)
    entailed = _entailments(balanced)
    forms: dict[Meaning, dict[str, str]] = {}
    for meaning in entailed:
        wordings = meaning.wordings
        extra = random.choices(range(3), _PARAPHRASE_WEIGHTS)[0]
        number = min(1 + extra, len(wordings)) if meaning in balanced else 1
        forms[meaning] = {next(ids): text for text in random.sample(wordings, number)}
    for meaning, texts in forms.items():
        shared = _describe(meaning, image)
        # As in GQA, equivalents are listed among the entailed questions too.
        implied = meaning, *entailed[meaning]
        linked = [key for other in implied for key in forms[other]]
        valid = meaning.options or VALUES_OF.get(meaning.group, YES_OR_NO)
        # Any colour is valid for a choice of two colours; only those are plausible.
        wider = ATTRIBUTES.get(meaning.group or "", valid)
        choices = {"valid": wider, "plausible": valid}
        for place, (key, text) in enumerate(texts.items()):
            record = {
                "question": _with_synonyms(text, random),
                "isBalanced": place == 0 and meaning in balanced,
                "equivalent": list(texts),
                "entailed": [other for other in linked if other != key],
                "annotations": _annotate(text, shared, scene),
                **shared,
            }
            yield key, record, choices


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
        return [exists(scene, n, value, negated) for n in VALUES_OF.get(noun, ())[:2]]

    frames = ("Is there any {}?", "Do you see any {}?", "Is any {} in the photo?")
    wordings = tuple(frame.format(phrase) for frame in frames for phrase in phrases)
    types = "verify", "obj", "exist"
    return Meaning(types, _yes_if(things), program, wordings, consequences)


def has_attribute(scene: ToyScene, name: str, value: str) -> Meaning:
    return Meaning(
        ("verify", "attr", "verifyAttr"),
        _yes_if(value in scene.things[name].attributes.values()),
        [_select(scene, name), (f"verify {KIND_OF[value]}", f"{value} ", [0])],
        (
            f"Is the {name} {value}?",
            f"Does the {name} look {value}?",
            f"Is {value} the {KIND_OF[value]} of the {name}?",
        ),
        lambda: [exists(scene, name, value), exists(scene, name, value, negated=True)],
    )


def which_attribute(scene: ToyScene, name: str, kind: str) -> Meaning:
    value = scene.things[name].attributes[kind]
    return Meaning(
        ("query", "attr", "direct"),
        value,
        [_select(scene, name), ("query", kind, [0])],
        (
            f"What {kind} is the {name}?",
            f"What is the {kind} of the {name}?",
            f"Which {kind} does the {name} have?",
            f"The {name} has what {kind}?",
        ),
        lambda: [choose(scene, name, kind), has_attribute(scene, name, value)],
        group=kind,
    )


def choose(scene: ToyScene, name: str, kind: str) -> Meaning:
    first, second = scene.things[name].options[kind]
    return Meaning(
        ("choose", "attr", "chooseAttr"),
        scene.things[name].attributes[kind],
        [_select(scene, name), (f"choose {kind}", f"{first}|{second}", [0])],
        (
            f"Is the {name} {first} or {second}?",
            f"Does the {name} look {first} or {second}?",
            f"What {kind} is the {name}, {first} or {second}?",
        ),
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
        (
            f"Which {category} is {value}?",
            f"What is the {value} {category} called?",
            f"What kind of {category} looks {value}?",
        ),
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
        (f"Is there {both}?", f"Do you see {opener} {both}?"),
        # Only a true "and" or a false "or" settles its parts.
        lambda: [*parts, combined(scene, first, second, other)] * (holds == is_and),
    )


def beside(scene: ToyScene, side: str, first: str, second: str) -> Meaning:
    argument = f"{second},to the {side} of,o {_ids(scene, second)}"
    orders = (second, first), (first, second)
    return Meaning(
        ("verify", "rel", "relVerify"),
        _yes_if(scene.things[first].side_of(scene.things[second]) == side),
        [_select(scene, first), ("verify rel", argument, [0])],
        (
            f"Is the {first} to the {side} of the {second}?",
            f"Does the {first} stand {side} of the {second}?",
        ),
        lambda: [beside(scene, OPPOSITE[side], *order) for order in orders],
    )


def alike(scene: ToyScene, first: str, second: str, kind: str) -> Meaning:
    values = {scene.things[name].attributes[kind] for name in (first, second)}
    return Meaning(
        ("compare", "attr", "twoSame"),
        _yes_if(len(values) == 1),
        [_select(scene, first), _select(scene, second), (f"same {kind}", "", [0, 1])],
        (
            f"Do the {first} and the {second} have the same {kind}?",
            f"Is the {first} the same {kind} as the {second}?",
        ),
        lambda: [alike(scene, second, first, kind)],
    )


def which_weather(scene: ToyScene) -> Meaning:
    types = "query", "global", "weather"
    program: list[Step] = [("select", "scene", []), ("query", "weather", [0])]
    wordings = "How is the weather?", "What is the weather like?"
    return Meaning(types, scene.weather, program, wordings, group="weather")


def _yes_if(condition: object) -> str:
    return "yes" if condition else "no"


def _ids(scene: ToyScene, noun: str) -> str:
    return f"({','.join(thing.id for thing in scene.find(noun)) or '-'})"


def _select(scene: ToyScene, noun: str) -> Step:
    return "select", f"{noun} {_ids(scene, noun)}", []


def _sample(scene: ToyScene, count: int, random: Random) -> list[Meaning]:
    """Draws questions, with yes and no equally likely, so wordings give no hint."""
    kinds, weights = zip(*_kinds(scene, random), strict=True)
    chosen: list[Meaning] = []
    for draw in random.choices(kinds, weights, k=count):
        wanted = random.choice(YES_OR_NO)
        for _ in range(_ATTEMPTS):
            meaning = draw()
            suits = meaning.answer == wanted or meaning.answer not in ("", *YES_OR_NO)
            if suits and meaning not in chosen:
                chosen.append(meaning)
                break
    return chosen


def _kinds(scene: ToyScene, random: Random) -> list[tuple[Callable[[], Meaning], int]]:
    """Returns a way to draw each kind of question, with its share in percent."""
    pick, present, names = random.choice, list(scene.things), list(CATEGORY_OF)
    kinds, values = list(ATTRIBUTES), list(KIND_OF)
    nouns = [*names, *CATEGORY_OF.values()]
    categories = [CATEGORY_OF[name] for name in present]

    def draw(kind: Any, *pools: list[str]) -> Meaning:
        return kind(scene, *map(pick, pools))

    def two(pool: list[str]) -> tuple[str, str]:
        first, second = random.sample(pool, 2)
        return first, second

    return [
        (lambda: draw(which_attribute, present, ["color", *kinds]), 24),
        (lambda: draw(choose, present, kinds), 10),
        (lambda: draw(which_thing, categories, values), 16),
        (lambda: draw(has_attribute, present, values), 12),
        (lambda: draw(exists, names), 6),
        (lambda: draw(exists, nouns, values), 8),
        (lambda: draw(partial(exists, negated=True), nouns, values), 3),
        (lambda: combined(scene, *two(names), "and"), 4),
        (lambda: combined(scene, *two(names), "or"), 4),
        (lambda: beside(scene, pick(["left", "right"]), *two(present)), 6),
        (lambda: alike(scene, *two(present), pick(kinds)), 4),
        (lambda: which_weather(scene), 3),
    ]


def _entailments(start: list[Meaning]) -> dict[Meaning, list[Meaning]]:
    """Finds all that follows from `start`, each with all that follows from it."""
    direct = cache(lambda meaning: dict.fromkeys(meaning.consequences()))

    def reach(meaning: Meaning) -> list[Meaning]:
        found = [meaning]
        for current in found:
            found.extend(other for other in direct(current) if other not in found)
        return found

    everything = dict.fromkeys(m for meaning in start for m in reach(meaning))
    return {meaning: reach(meaning)[1:] for meaning in everything}


def _describe(meaning: Meaning, image: str) -> Record:
    program, answer = meaning.program, meaning.answer
    structural, semantic, detailed = meaning.types
    return {
        "imageId": image,
        "answer": answer,
        "fullAnswer": f"The answer is {answer}.",
        "semantic": [
            {"operation": operation, "dependencies": inputs, "argument": argument}
            for operation, argument, inputs in program
        ],
        "semanticStr": "->".join(
            f"{operation}: {argument}" + (f" {inputs}" if inputs else "")
            for operation, argument, inputs in program
        ),
        "types": {"detailed": detailed, "semantic": semantic, "structural": structural},
        "groups": {"global": meaning.group, "local": detailed},
    }


def _annotate(text: str, record: Record, scene: ToyScene) -> Record:
    def objects(sentence: str) -> dict[str, str]:
        words = enumerate(word.strip("?,.") for word in sentence.split())
        return {str(n): scene.things[w].id for n, w in words if w in scene.things}

    answers = {name: objects(record[name]) for name in ("answer", "fullAnswer")}
    return {"question": objects(text), **answers}


def _with_synonyms(text: str, random: Random) -> str:
    for word, synonym in SYNONYMS.items():
        if word in text and random.random() < 0.3:
            text = text.replace(word, synonym)
    return text
