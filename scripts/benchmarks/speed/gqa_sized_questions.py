"""Generates question files with the fields and the size of GQA's "all" files.

The words mean nothing. The means follow 2,912 real testdev records: 860 bytes, 8.4
words, 3.2 steps, 4.8 entailed and 1.2 equivalent ids a question. As in val, one
question in 15 is balanced, and an image has 190.
"""

import itertools
import json
import string
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from random import Random
from typing import Any

Record = dict[str, Any]

BLOCK_IMAGES, IMAGE_QUESTIONS = 100, 190
BLOCK_QUESTIONS = BLOCK_IMAGES * IMAGE_QUESTIONS
BALANCED_SHARE = 132_062 / 2_011_853
# Stands where a copy's number goes, in the ids of questions, images and objects.
_MARK = "@@@@"
_WORDS, _ANSWERS, _GROUPS = 3000, 1840, 110
_OPERATIONS = ("relate", "filter color", "verify rel", "query", "choose name", "exist")
_STRUCTURES = ("query", "query", "verify", "logical", "choose", "compare")
_SUBJECTS = ("rel", "attr", "obj", "cat", "global")
# Questions of a family entail some of each other, and mostly share an answer.
_FAMILY = 10


class Block:
    """Questions to copy under new ids: making each afresh would take minutes."""

    def __init__(self, seed: int = 0) -> None:
        self._random = random = Random(seed)
        self._words = [
            "".join(random.choices(string.ascii_lowercase, k=random.randint(2, 6)))
            + "s" * (rank > 30)
            for rank in range(_WORDS)
        ]
        self._zipf = list(itertools.accumulate(1 / (1 + n) for n in range(_WORDS)))
        self.records = dict(
            member
            for first in range(0, BLOCK_QUESTIONS, _FAMILY)
            for member in self._family(first)
        )

    def write_questions(self, path: Path, copies: Sequence[int]) -> None:
        members = (
            json.dumps({key: record})[1:-1] for key, record in self.records.items()
        )
        self._write(path, "{}", members, copies)

    def write_predictions(self, path: Path, copies: Sequence[int]) -> None:
        """Six in ten are right."""
        random = self._random
        answers = {
            key: record["answer"] if random.random() < 0.6 else self._answer()
            for key, record in self.records.items()
        }
        entries = (
            json.dumps({"questionId": key, "prediction": answer})
            for key, answer in answers.items()
        )
        self._write(path, "[]", entries, copies)

    def _write(
        self, path: Path, brackets: str, items: Iterable[str], copies: Sequence[int]
    ) -> None:
        """Shuffles all the copies together, so that partners lie far apart."""
        order = list(itertools.product(items, [f"{number:04}" for number in copies]))
        self._random.shuffle(order)
        texts = (item.replace(_MARK, number) for item, number in order)
        partial = path.with_suffix(".partial")
        with partial.open("w") as stream:
            stream.write(brackets[0] + next(texts))
            stream.writelines(", " + text for text in texts)
            stream.write(brackets[1])
        partial.replace(path)

    def _family(self, first: int) -> Iterator[tuple[str, Record]]:
        random = self._random
        keys = [f"{_MARK}{number:05}" for number in range(first, first + _FAMILY)]
        image, answer = f"{_MARK}{first // IMAGE_QUESTIONS:03}", self._answer()
        for key in keys:
            others = [other for other in keys if other != key]
            record = {
                **self._content(answer if random.random() < 0.9 else self._answer()),
                "entailed": random.sample(others, random.randint(1, 9)),
                "equivalent": keys[:2] if key in keys[:2] else [key],
                "imageId": image,
                "isBalanced": random.random() < BALANCED_SHARE,
            }
            yield key, record

    def _content(self, answer: str) -> Record:
        random = self._random
        steps = [self._step(place) for place in range(random.choice((2, 3, 3, 4, 4)))]
        group = random.choice([None, *self._pick(1, _GROUPS)])
        return {
            "semantic": steps,
            "question": " ".join(self._pick(random.randint(4, 13))).capitalize() + "?",
            "groups": {"global": group, "local": "10c-" + "_".join(self._pick(2))},
            "answer": answer,
            "semanticStr": "->".join(
                f"{step['operation']}: {step['argument']}"
                + (f" {step['dependencies']}" if step["dependencies"] else "")
                for step in steps
            ),
            "annotations": {
                name: {str(n): self._object() for n in range(random.randint(0, most))}
                for name, most in (("answer", 1), ("question", 2), ("fullAnswer", 3))
            },
            "types": {
                "detailed": "".join(self._pick(2, 10)),
                "semantic": random.choice(_SUBJECTS),
                "structural": random.choice(_STRUCTURES),
            },
            "fullAnswer": " ".join([*self._pick(5), answer]).capitalize() + ".",
        }

    def _step(self, place: int) -> Record:
        operation = self._random.choice(_OPERATIONS) if place else "select"
        name, relation = *self._pick(1), *self._pick(1, 50)
        related = f"{name},{relation},s ({self._object()})"
        arguments = {
            "select": f"{name} ({self._object()})",
            "relate": related,
            "verify rel": related,
            "query": "name",
            "exist": "?",
        }
        return {
            "operation": operation,
            "dependencies": [place - 1] if place else [],
            "argument": arguments.get(operation, name),
        }

    def _object(self) -> str:
        return f"{_MARK}{self._random.randrange(1000):03}"

    def _answer(self) -> str:
        return self._pick(1, _ANSWERS)[0]

    def _pick(self, count: int, among: int = _WORDS) -> list[str]:
        """Words by Zipf's law."""
        ranks = self._random.choices(
            range(among), cum_weights=self._zipf[:among], k=count
        )
        return [self._words[rank] for rank in ranks]
