"""Asks questions about one scene, and writes them as official records."""

from collections.abc import Callable, Iterator
from random import Random
from typing import Any

from gqa.synthetic import meanings
from gqa.synthetic.meanings import YES_OR_NO, Meaning
from gqa.synthetic.scenes import ATTRIBUTES, CATEGORY_OF, KIND_OF, ToyScene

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
    entailed = _close(balanced, scene)
    forms: dict[Meaning, dict[str, str]] = {}
    for meaning in entailed:
        wordings = meaning.wordings(scene)
        extra = random.choices(range(3), _PARAPHRASE_WEIGHTS)[0]
        number = min(1 + extra, len(wordings)) if meaning in balanced else 1
        forms[meaning] = {next(ids): text for text in random.sample(wordings, number)}
    for meaning, texts in forms.items():
        shared = _describe(meaning, scene, image)
        # As in GQA, equivalents are listed among the entailed questions too.
        implied = meaning, *entailed[meaning]
        linked = [key for other in implied for key in forms[other]]
        valid = meaning.valid_answers(scene)
        # Any colour is valid for a choice of two colours; only those are plausible.
        wider = ATTRIBUTES.get(meaning.group() or "", valid)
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
    """Aims at yes and no equally often, so that a wording says little of its answer."""
    kinds, weights = zip(*_kinds(scene, random), strict=True)
    chosen: list[Meaning] = []
    for draw in random.choices(kinds, weights, k=count):
        wanted = random.choice(YES_OR_NO)
        for _ in range(_ATTEMPTS):
            meaning = draw()
            if isinstance(meaning, meanings.WhichThing):
                suits = len(meaning.matches(scene)) == 1
            else:
                answer = meaning.answer(scene)
                suits = answer == wanted or answer not in YES_OR_NO
            if suits and meaning not in chosen:
                chosen.append(meaning)
                break
    return chosen


def _kinds(scene: ToyScene, random: Random) -> list[tuple[Callable[[], Meaning], int]]:
    """Returns a way to draw each kind of question, with its share in percent."""
    pick, present, names = random.choice, list(scene.things), list(CATEGORY_OF)
    kinds, values = list(ATTRIBUTES), list(KIND_OF)
    nouns = [*names, *CATEGORY_OF.values()]

    def joined(kind: Any, pool: list[str], joint: str) -> Meaning:
        first, second = random.sample(pool, 2)
        return kind(first, joint, second)

    def alike() -> Meaning:
        first, second = random.sample(present, 2)
        return meanings.Alike(first, second, pick(kinds))

    return [
        (lambda: meanings.WhichAttribute(pick(present), pick(["color", *kinds])), 24),
        (lambda: meanings.ChooseAttribute(pick(present), pick(kinds)), 10),
        (lambda: meanings.WhichThing(CATEGORY_OF[pick(present)], pick(values)), 16),
        (lambda: meanings.HasAttribute(pick(present), pick(values)), 12),
        (lambda: meanings.Exists(pick(names)), 6),
        (lambda: meanings.Exists(pick(nouns), pick(values)), 8),
        (lambda: meanings.Exists(pick(nouns), pick(values), negated=True), 3),
        (lambda: joined(meanings.Combined, names, "and"), 4),
        (lambda: joined(meanings.Combined, names, "or"), 4),
        (lambda: joined(meanings.Beside, present, pick(["left", "right"])), 6),
        (alike, 4),
        (meanings.WhichWeather, 3),
    ]


def _close(start: list[Meaning], scene: ToyScene) -> dict[Meaning, list[Meaning]]:
    """Finds all that follows from `start`, each with all that follows from it."""
    direct: dict[Meaning, list[Meaning]] = {}

    def reach(meaning: Meaning) -> list[Meaning]:
        found = [meaning]
        for current in found:
            if current not in direct:
                direct[current] = current.consequences(scene)
            found.extend(m for m in dict.fromkeys(direct[current]) if m not in found)
        return found

    everything = dict.fromkeys(m for meaning in start for m in reach(meaning))
    return {meaning: reach(meaning)[1:] for meaning in everything}


def _describe(meaning: Meaning, scene: ToyScene, image: str) -> Record:
    program, answer = meaning.program(scene), meaning.answer(scene)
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
        "groups": {"global": meaning.group(), "local": detailed},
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
