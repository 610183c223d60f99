"""The metrics that need only questions, answers and choices. Rates are in percent."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from statistics import fmean
from typing import Any

from gqa.formats import Question
from gqa.formats.scenes import Choices

Questions = Mapping[str, Question]
Answers = Mapping[str, str]

_COMMON_ATTRIBUTES = ("color", "material", "shape")
_UNCOUNTED_STEPS = ("exist", "query: name", "choose name")


class Unavailable(Exception):
    """A metric cannot be computed from these files. The message says why."""


def percent(scores: Iterable[float], lacking: str) -> float:
    values = list(scores)
    if not values:
        raise Unavailable(lacking)
    return 100 * fmean(values)


def accuracy(questions: Questions, predicted: Answers) -> float:
    hits = (predicted[key] == question.answer for key, question in questions.items())
    return percent(hits, "there are no questions of this kind")


def accuracy_by_form(questions: Questions, predicted: Answers, is_open: bool) -> float:
    """Officially, every question that is not a `query` is binary."""
    groups = _grouped(questions, BREAKDOWNS["structural"], "types")
    chosen = {
        key: question
        for kind, group in groups.items()
        if (kind == "query") == is_open
        for key, question in group.items()
    }
    return accuracy(chosen, predicted)


def entailed_links(questions: Questions) -> dict[str, list[str]]:
    return {
        key: [other for other in question.entailed or () if other != key]
        for key, question in questions.items()
    }


def consistency(
    links: Mapping[str, list[str]], gold: Answers, predicted: Answers
) -> float:
    """Over correct answers, the mean share of entailed questions that are correct."""
    shares = (
        fmean(predicted[other] == gold[other] for other in others)
        for key, others in links.items()
        if others and predicted[key] == gold[key]
    )
    return percent(shares, "no question that entails another was answered correctly")


def within_choices(
    questions: Questions, predicted: Answers, choices: Mapping[str, Choices], field: str
) -> float:
    """Validity or plausibility, for the `field` "valid" or "plausible"."""
    allowed = {}
    for key, question in questions.items():
        if question.types and "Common" in (question.types.detailed or ""):
            allowed[key] = _COMMON_ATTRIBUTES
        elif key in choices:
            allowed[key] = getattr(choices[key], field)
    if lacking := len(questions) - len(allowed):
        raise Unavailable(
            f"the choices lack {lacking:,} of the {len(questions):,} questions"
        )
    return percent((predicted[key] in allowed[key] for key in allowed), "")


def distribution(questions: Questions, predicted: Answers) -> float:
    """Chi-square between predicted and true answers, averaged over global groups."""
    expected: dict[str, Counter[Any]] = defaultdict(Counter)
    observed: dict[str, Counter[Any]] = defaultdict(Counter)
    for key, question in questions.items():
        if question.groups and question.groups.overall is not None:
            expected[question.groups.overall][question.answer] += 1
            observed[question.groups.overall][predicted[key]] += 1
    if not expected:
        raise Unavailable("the questions have no global groups")
    chi_squares = [
        sum((observed[group][answer] - n) ** 2 / n for answer, n in counts.items())
        for group, counts in expected.items()
    ]
    sizes = [counts.total() for counts in expected.values()]
    return fmean(chi_squares, sizes) / 100


def count_steps(question: Question) -> int | None:
    if question.semantic is None:
        return None
    texts = (f"{step.operation}: {step.argument}" for step in question.semantic)
    return sum(not any(part in text for part in _UNCOUNTED_STEPS) for text in texts)


BREAKDOWNS: dict[str, Callable[[Question], Any]] = {
    "structural": lambda question: question.types and question.types.structural,
    "semantic": lambda question: question.types and question.types.semantic,
    "steps": count_steps,
    "words": lambda question: len(question.question.split()),
}


def breakdown(
    questions: Questions, predicted: Answers, name: str
) -> dict[str, dict[str, float]]:
    needs = "programs" if name == "steps" else "types"
    groups = _grouped(questions, BREAKDOWNS[name], needs)
    return {
        str(kind): {"accuracy": accuracy(group, predicted), "count": len(group)}
        for kind, group in sorted(groups.items())
    }


def _grouped(
    questions: Questions, kind_of: Callable[[Question], Any], needs: str
) -> dict[Any, dict[str, Question]]:
    groups: dict[Any, dict[str, Question]] = defaultdict(dict)
    for key, question in questions.items():
        groups[kind_of(question)][key] = question
    if None in groups:
        raise Unavailable(
            f"{len(groups[None]):,} of the {len(questions):,} questions have no {needs}"
        )
    return groups
