"""The VQA data set's metric, which compares an answer with those of ten people."""

import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from gqa.formats import vqa
from gqa.formats.predictions import read_predictions
from gqa.scoring.evaluation import breakdown, breakdown_lines, lacking, refuse_missing

_REMEDY = "Give files of the same split."
_PUNCTUATION = ';/[]"{}()=+\\_-><@`,?!'
_THOUSANDS, _FULL_STOP = re.compile(r"\d,\d"), re.compile(r"\.(?!\d)")
_NUMBERS = "zero one two three four five six seven eight nine ten"
_ARTICLES = "a", "an", "the"
# Only those that the official scorer restores: "its" and "were" are words too.
_CONTRACTIONS = """
    ain't aren't can't could've couldn't couldn't've didn't doesn't don't hadn't
    hadn't've hasn't haven't he'd he'd've he's how'd how'll how's isn't it'd it'd've
    it'll ma'am mightn't mightn't've might've mustn't must've needn't not've o'clock
    oughtn't 'ow's'at shan't she'd've should've shouldn't shouldn't've somebody'd
    somebody'd've somebody'll somebody's someone'd someone'd've someone'll someone's
    something'd something'd've something'll that's there'd there'd've there're there's
    they'd they'd've they'll they're they've 'twas wasn't we'd've we've weren't what'll
    what're what's what've when's where'd where's where've who'd who'd've who'll who's
    who've why'll why're why's won't would've wouldn't wouldn't've y'all y'all'll
    y'all'd've you'd you'd've you'll you're you've
"""
_SPELLINGS = {"none": "0"} | {word: str(n) for n, word in enumerate(_NUMBERS.split())}
_SPELLINGS |= {
    word[:place] + word[place + 1 :]: word
    for word in _CONTRACTIONS.split()
    for place, symbol in enumerate(word)
    if symbol == "'"
}


def score(answer: str, votes: Sequence[str]) -> float:
    """Scores an answer from 0 to 1. If all votes agree, the match must be exact."""
    answer, votes = stripped(answer), list(map(stripped, votes))
    if len(set(votes)) > 1:
        answer, votes = normalized(answer), list(map(normalized, votes))
    # Each vote is left out in turn, and three of the others earn full credit.
    hits = votes.count(answer)
    total = hits * min(hits - 1, 3) + (len(votes) - hits) * min(hits, 3)
    return total / (3 * len(votes))


def stripped(answer: str) -> str:
    return answer.replace("\n", " ").replace("\t", " ").strip()


@functools.lru_cache(2**18)
def normalized(answer: str) -> str:
    text, has_thousands = answer, _THOUSANDS.search(answer)
    for mark in _PUNCTUATION:
        is_dropped = has_thousands or f"{mark} " in answer or f" {mark}" in answer
        text = text.replace(mark, "" if is_dropped else " ")
    words = _FULL_STOP.sub("", text).lower().split()
    return " ".join(_SPELLINGS.get(w, w) for w in words if w not in _ARTICLES)


def evaluate(
    questions: Path | None, annotations: Path, predictions: Path, pairs: Path | None
) -> dict[str, Any]:
    """Scores, in percent, the `questions` or else every annotated question."""
    gold = vqa.read_annotations(annotations)
    asked = [*gold]
    if questions:
        asked = [str(one.question_id) for one in vqa.read_asked(questions)]
    if not asked:
        raise ValueError(f"{questions or annotations} holds no questions.")
    predicted = read_predictions(predictions, gold, gold)
    lacking_in = functools.partial(lacking, asked, noun="questions")
    refuse_missing(annotations, "annotation", lacking_in(gold), _REMEDY)
    refuse_missing(predictions, "prediction", lacking_in(predicted), _REMEDY)
    scores = {key: score(predicted[key], gold[key].votes) for key in asked}
    results: dict[str, Any] = {"accuracy": 100 * fmean(scores.values())}
    for field in ("answer_type", "question_type"):
        kinds = (getattr(gold[key], field) for key in scores)
        results[field] = breakdown(kinds, scores.values())
    audit = pairs and _audit_pairs(pairs, predicted, scores)
    return {**results, "questions": len(scores), "complementary_pairs": audit}


def report_lines(results: dict[str, Any]) -> Iterator[str]:
    yield f"Accuracy: {results['accuracy']:.2f}%"
    if pairs := results["complementary_pairs"]:
        yield (
            f"Complementary pairs: {pairs['different']:.2f}% of {pairs['count']} got "
            f"different answers, and {pairs['both_right']:.2f}% two right ones"
        )
    for field in ("answer_type", "question_type"):
        yield from breakdown_lines(field.replace("_", " "), results[field])


def _audit_pairs(
    path: Path, predicted: dict[str, str], scores: dict[str, float]
) -> dict[str, float]:
    pairs = [(a, b) for a, b in vqa.read_pairs(path) if a in scores and b in scores]
    if not pairs:
        raise ValueError(f"No pair in {path} is among the questions. {_REMEDY}")
    differ = (normalized(predicted[a]) != normalized(predicted[b]) for a, b in pairs)
    different = 100 * fmean(differ)
    both_right = 100 * fmean(scores[a] == scores[b] == 1 for a, b in pairs)
    return {"count": len(pairs), "different": different, "both_right": both_right}
