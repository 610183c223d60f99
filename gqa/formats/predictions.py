"""Reads a model's answers and attention maps, and matches them to question ids."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gqa.formats import json_files
from gqa.outputs import warn

_PREDICTIONS = (
    'a JSON array of {"questionId", "prediction"} or of {"question_id", "answer"}, '
    'or JSON Lines of {"question_id", "text"}'
)
_ATTENTIONS = 'a JSON array of {"questionId", "attention"}'


class _Prediction(msgspec.Struct, gc=False):
    official_id: str | int | None = msgspec.field(name="questionId", default=None)
    question_id: str | int | None = None
    prediction: str | None = None
    text: str | None = None
    # Other files have the true answer under this name, in any form.
    answer: Any = None


class _Attention(msgspec.Struct, gc=False, rename="camel"):
    question_id: str | int
    attention: msgspec.Raw


def read_predictions(
    path: Path, known: Collection[str], wanted: Collection[str]
) -> dict[str, str]:
    """Reads the answers to the `wanted` among the `known` questions, and no others."""
    files = map(_answers, json_files.shards(path))
    keys, answers = ([*itertools.chain(*lists)] for lists in zip(*files, strict=True))
    pairs = zip(keys, answers, strict=True)
    # Looking for repeats among sorted hashes is far cheaper than a set.
    hashes = np.sort(np.fromiter(map(hash, keys), "int64", len(keys)))
    if int not in set(map(type, keys)) and np.all(hashes[1:] != hashes[:-1]):
        # No entry can be at odds with another, so there is nothing to check.
        return dict(itertools.compress(pairs, map(wanted.__contains__, keys)))
    matched = _match(path, pairs, known)
    return {key: answer for key, answer in matched.items() if key in wanted}


def read_attentions(
    path: Path, known: Collection[str], wanted: Collection[str]
) -> dict[str, list[list[float]]]:
    shards = json_files.shards(path)
    files = (json_files.read(shard, list[_Attention], _ATTENTIONS) for shard in shards)
    pairs = ((item.question_id, item.attention) for items in files for item in items)
    rows = list[list[float]]
    return {
        key: json_files.decode(raw, rows, f"{path}, id {key!r}", "rows of numbers")
        for key, raw in _match(path, pairs, known).items()
        if key in wanted
    }


def _answers(path: Path) -> tuple[list[Any], list[Any]]:
    """Reads one file's ids, and their answers."""
    data = json_files.view(path)
    numbers: Sequence[int]
    if json_files.is_array(data):
        items = json_files.decode(data, list[_Prediction], path, _PREDICTIONS)
        unit, numbers = "entry", range(1, len(items) + 1)
    else:
        lines = {n: s for n, s in enumerate(bytes(data).splitlines(), 1) if s.strip()}
        unit, numbers = "line", list(lines)
        items = [
            json_files.decode(line, _Prediction, f"{path}, line {n}", _PREDICTIONS)
            for n, line in lines.items()
        ]
    keys = [i.question_id if i.official_id is None else i.official_id for i in items]
    answers = [i.text if i.prediction is None else i.prediction for i in items]
    if None in answers and all(i.official_id is None for i in items):
        given = (i.answer if isinstance(i.answer, str) else None for i in items)
        answers = [b if a is None else a for a, b in zip(answers, given, strict=True)]
    if None in keys or None in answers:
        row = next(n for n, key in enumerate(keys) if None in (key, answers[n]))
        item, where = items[row], f"{path}, {unit} {numbers[row]}"
        is_unquoted = not isinstance(item.answer, str | None)
        if answers[row] is None and item.official_id is None and is_unquoted:
            shown = msgspec.json.encode(item.answer).decode()
            problem = f"the answer must be a string, and is {shown:.40}"
            raise ValueError(f"{where}: {problem}. Write it in double quotes.")
        lacking = "question id" if keys[row] is None else "answer"
        raise ValueError(f"{where} has no {lacking}. Give {_PREDICTIONS}.")
    return keys, answers


def _match(
    path: Path, pairs: Iterator[tuple[str | int, Any]], known: Collection[str]
) -> dict[str, Any]:
    matched: dict[str, Any] = {}
    changed, spellings = [], functools.cache(lambda: _spellings(known))
    for key, value in pairs:
        if isinstance(key, int):
            if not (candidates := spellings().get(key)):
                continue
            # A second, different entry may belong to a twin that is not being scored.
            if len(candidates) > 1 or matched.get(candidates[0], value) != value:
                either = f"could be {' or '.join(map(repr, candidates))}"
                cause = either if len(candidates) > 1 else "has two different entries"
                raise ValueError(
                    f"{path}: the numeric id {key} {cause}, and leading zeros tell "
                    "GQA's questions apart. Write the ids as strings."
                )
            key = candidates[0]
        if key in known:
            if matched.get(key, value) != value:
                changed.append(key)
            matched[key] = value
    if changed:
        which = f"{len(set(changed)):,} question(s), such as {changed[0]!r}"
        warn(f"{path} gives {which}, several different entries. The last one counts.")
    return matched


def _spellings(known: Collection[str]) -> dict[int, list[str]]:
    spellings = defaultdict(list)
    for key in filter(str.isdecimal, known):
        spellings[int(key)].append(key)
    return spellings
