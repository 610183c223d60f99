"""Prepares the VQA data set's files, with soft targets and complementary pairs."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gqa.formats import vqa
from gqa.formats.questions import Question
from gqa.outputs import warn
from gqa.preparation.building import Settings
from gqa.preparation.from_gqa import prepare_gqa
from gqa.preparation.prepared import UNSEEN, Prepared, Rows
from gqa.scoring.vqa import normalized, score, stripped

# As is usual, the model chooses among the commonest answers.
MAX_ANSWERS = 3000
_MAX_CREDITED = 10


def prepare_vqa(sources: Mapping[str, Sequence[Path]], settings: Settings) -> Prepared:
    """Prepares each split's files of questions, annotations and pairs, in any order."""
    files: dict[str, list[Path]] = {split: [] for split in sources}
    gold: dict[str, vqa.Annotation] = {}
    pairs: list[tuple[str, str]] = []
    for split, paths in sources.items():
        for path in paths:
            if (kind := vqa.kind_of(path)) == vqa.ANNOTATIONS:
                gold |= vqa.read_annotations(path)
            elif kind == vqa.PAIRS:
                pairs += vqa.read_pairs(path)
            else:
                files[split].append(path)
        if paths and not files[split]:
            raise ValueError(f"--{split} has no questions file. Name it too.")

    def read(path: Path) -> list[tuple[list[str], list[Question]]]:
        asked = vqa.read_asked(path)
        keys = [str(one.question_id) for one in asked]
        if missing := [key for key in keys if key not in gold]:
            raise ValueError(
                f"{path}: {len(missing):,} question(s), such as {missing[0]}, have no "
                "annotation. Name the annotations file after it. Files without answers "
                "go straight to `predict`."
            )
        answered = zip(asked, (_commonest(gold[key]) for key in keys), strict=True)
        questions = [Question(q.question, q.image_id, answer=a) for q, a in answered]
        return [(keys, questions)] if keys else []

    data = prepare_gqa(files, [], settings, read)
    counts = np.bincount(data.splits["train"].answers)
    kept = np.sort(np.argsort(-counts, kind="stable")[:MAX_ANSWERS])
    answers = [data.answers[code] for code in kept]
    splits = {n: _credited(r, answers, gold, pairs) for n, r in data.splits.items()}
    if lost := sum(first not in gold or second not in gold for first, second in pairs):
        warn(f"{lost:,} of {len(pairs):,} complementary pairs name unknown questions.")
    return replace(data, answers=answers, splits=splits, source="vqa")


def _commonest(annotation: vqa.Annotation) -> str:
    [(answer, _)] = Counter(annotation.votes).most_common(1)
    return stripped(annotation.multiple_choice_answer or answer)


def _credited(
    rows: Rows,
    answers: list[str],
    gold: Mapping[str, vqa.Annotation],
    pairs: Sequence[tuple[str, str]],
) -> Rows:
    """Adds to the rows what the official metric would give for each of `answers`."""
    alike = defaultdict(list)
    for code, answer in enumerate(answers):
        alike[normalized(answer)].append(code)
    places = {key.decode(): row for row, key in enumerate(rows.ids)}
    credited = np.full((len(places), _MAX_CREDITED), UNSEEN, "int32")
    credits = np.zeros(credited.shape, "float32")
    for key, row in places.items():
        votes = gold[key].votes
        codes = {code for v in set(votes) for code in alike[normalized(stripped(v))]}
        scored = sorted((-score(answers[code], votes), code) for code in codes)
        for place, (negated, code) in enumerate(scored[:_MAX_CREDITED]):
            if negated:
                credited[row, place], credits[row, place] = code, -negated
    within = [(places[a], places[b]) for a, b in pairs if a in places and b in places]
    complements = np.array(within, "int32").reshape(-1, 2)
    rows = replace(rows, answers=credited[:, 0], credited=credited, credits=credits)
    return replace(rows, complements=complements)
