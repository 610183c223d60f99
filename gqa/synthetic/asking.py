"""Asks questions about one scene, and writes them as official records."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from random import Random
from typing import Any

from gqa.synthetic import meanings
from gqa.synthetic.meanings import YES_OR_NO, Meaning
from gqa.synthetic.scenes import ATTRIBUTES, CATEGORY_OF, KIND_OF, VALUES_OF, ToyScene

Record = dict[str, Any]

SYNONYMS = {"sofa": "couch", "bike": "bicycle", "large": "big", "small": "little"}
# How often a balanced question has 0, 1 and 2 paraphrases.
_PARAPHRASE_WEIGHTS = (0.5, 0.35, 0.15)
_ATTEMPTS = 30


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
        (lambda: draw(meanings.which_attribute, present, ["color", *kinds]), 24),
        (lambda: draw(meanings.choose, present, kinds), 10),
        (lambda: draw(meanings.which_thing, categories, values), 16),
        (lambda: draw(meanings.has_attribute, present, values), 12),
        (lambda: draw(meanings.exists, names), 6),
        (lambda: draw(meanings.exists, nouns, values), 8),
        (lambda: draw(partial(meanings.exists, negated=True), nouns, values), 3),
        (lambda: meanings.combined(scene, *two(names), "and"), 4),
        (lambda: meanings.combined(scene, *two(names), "or"), 4),
        (lambda: meanings.beside(scene, pick(["left", "right"]), *two(present)), 6),
        (lambda: meanings.alike(scene, *two(present), pick(kinds)), 4),
        (lambda: meanings.which_weather(scene), 3),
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
    answers = {name: record[name] for name in ("answer", "fullAnswer")}
    return {
        name: {
            str(place): scene.things[bare].id
            for place, word in enumerate(sentence.split())
            if (bare := word.strip("?,.")) in scene.things
        }
        for name, sentence in {"question": text, **answers}.items()
    }


def _with_synonyms(text: str, random: Random) -> str:
    for word, synonym in SYNONYMS.items():
        if word in text and random.random() < 0.3:
            text = text.replace(word, synonym)
    return text
