"""Reads the files of one evaluation, and computes every metric that they allow."""

import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from gqa.formats import Question, read_scenes
from gqa.formats.predictions import read_attentions, read_predictions
from gqa.formats.questions import read_batches
from gqa.formats.scenes import read_choices
from gqa.outputs import warn
from gqa.scoring import metrics
from gqa.scoring.grounding import grounding
from gqa.scoring.metrics import Unavailable


@dataclass(frozen=True)
class Request:
    """The files to score. `map_size` is None for attention on objects."""

    questions: Path
    predictions: Path
    choices: Path | None = None
    scenes: Path | None = None
    attentions: Path | None = None
    map_size: int | None = 7
    require_consistency: bool = False
    normalize: bool = False


def evaluate(request: Request, **table_options: Any) -> dict[str, Any]:
    """Returns each metric by name, or None with a reason under "unavailable"."""
    scored, gold = _read_gold(request.questions, table_options)
    listed = {k: [o for o in q.entailed or () if o != k] for k, q in scored.items()}
    links = {key: [o for o in others if o in gold] for key, others in listed.items()}
    needed = set(scored).union(*links.values())
    predicted = read_predictions(request.predictions, gold, needed)
    if lacking := metrics.lacking(scored, predicted, "balanced questions"):
        raise ValueError(
            f"{request.predictions} has no prediction for {lacking}. Predict every "
            f"balanced question in {request.questions}."
        )
    if request.normalize:
        predicted = {key: normalize(answer) for key, answer in predicted.items()}
    else:
        _warn_of_near_misses(scored, predicted)

    choices = read_choices(request.choices, scored) if request.choices else None

    def within(field: str) -> float:
        if choices is None:
            raise Unavailable("there is no choices file; testdev has none")
        return metrics.within_choices(scored, predicted, choices, field)

    def breakdown(name: str) -> dict[str, Any]:
        return metrics.breakdown(metrics.kinds(scored, name), hits)

    hits = [*metrics.hits(scored, predicted)]
    measures: dict[str, Callable[[], Any]] = {
        "binary": partial(metrics.accuracy_by_form, scored, predicted, is_open=False),
        "open": partial(metrics.accuracy_by_form, scored, predicted, is_open=True),
        "accuracy": partial(metrics.percent, hits, ""),
        "consistency": partial(_consistency, request, links, gold, predicted),
        "validity": partial(within, "valid"),
        "plausibility": partial(within, "plausible"),
        "grounding": partial(_grounding, request, scored, gold),
        "distribution": partial(metrics.distribution, scored, predicted),
        **{name: partial(breakdown, name) for name in metrics.BREAKDOWNS},
    }
    results: dict[str, Any] = {}
    reasons = {}
    for name, measure in measures.items():
        try:
            results[name] = measure()
        except Unavailable as reason:
            results[name], reasons[name] = None, str(reason)
    present, total = (sum(map(len, found.values())) for found in (links, listed))
    share = 100 * present / total if total else None
    counts = {"present": present, "listed": total, "share": share}
    return results | {"questions": len(scored), "links": counts, "unavailable": reasons}


def normalize(answer: str) -> str:
    return answer.strip().rstrip(".").strip().lower()


def _read_gold(
    path: Path, table_options: dict[str, Any]
) -> tuple[dict[str, Question], dict[str, str]]:
    """Reads the balanced questions, which are scored, and the answers to all."""
    scored, gold = {}, {}
    for keys, questions in read_batches(path, **table_options):
        for key, question in zip(keys, questions, strict=True):
            if question.answer is None:
                raise ValueError(
                    f"{path}: question {key!r} has no answer. Only the GQA server can "
                    "score test, challenge and submission files; use val or testdev."
                )
            # Millions of questions share a few thousand answers.
            gold[key] = sys.intern(question.answer)
            if question.is_balanced:
                scored[key] = question
    if not scored:
        raise ValueError(f"{path} has no balanced questions. Only those are scored.")
    return scored, gold


def _warn_of_near_misses(scored: metrics.Questions, predicted: metrics.Answers) -> None:
    near = [
        key
        for key, question in scored.items()
        if predicted[key] != question.answer == normalize(predicted[key])
    ]
    if near:
        warn(
            f"{len(near):,} of {len(scored):,} predictions count as wrong only for "
            "capitals, outer spaces or a final full stop, such as "
            f"{predicted[near[0]]!r} for {scored[near[0]].answer!r}. Matching is "
            "exact; pass --normalize to accept them."
        )


def _consistency(
    request: Request,
    links: dict[str, list[str]],
    gold: metrics.Answers,
    predicted: metrics.Answers,
) -> float:
    entailed = dict.fromkeys(other for others in links.values() for other in others)
    if not entailed:
        raise Unavailable('the file holds no entailed questions; use an "all" file')
    if lacking := metrics.lacking(entailed, predicted, "entailed questions"):
        if not request.require_consistency:
            raise Unavailable(f"there is no prediction for {lacking}")
        raise ValueError(
            f"{request.predictions} has no prediction for {lacking}. Predict every "
            f"question in {request.questions}, or leave out --consistency."
        )
    return metrics.consistency(links, gold, predicted)


def _grounding(
    request: Request, scored: metrics.Questions, known: Collection[str]
) -> float:
    if request.attentions is None:
        raise Unavailable("there is no attentions file; pass --attentions")
    if request.scenes is None:
        raise Unavailable("there are no scene graphs; testdev has none")
    attentions = read_attentions(request.attentions, known, scored)
    if lacking := metrics.lacking(scored, attentions, "balanced questions"):
        raise ValueError(
            f"{request.attentions} has no attention for {lacking}. Write one for "
            f"every balanced question in {request.questions}."
        )
    scenes = read_scenes(request.scenes, {q.image for q in scored.values()})
    return grounding(scored, scenes, attentions, request.attentions, request.map_size)
