"""The metrics that need only questions, answers and choices. Rates are in percent."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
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


def hits(questions: Questions, predicted: Answers) -> Iterator[bool]:
    return (predicted[key] == question.answer for key, question in questions.items())


def accuracy_by_form(questions: Questions, predicted: Answers, is_open: bool) -> float:
    """Scores open or binary questions. Officially, all but a `query` is binary."""
    pairs = zip(kinds(questions, "structural"), hits(questions, predicted), strict=True)
    chosen = (hit for kind, hit in pairs if (kind == "query") == is_open)
    return percent(chosen, "there are no questions of this kind")


def consistency(
    links: Mapping[str, list[str]], gold: Answers, predicted: Answers
) -> float:
    """Averages, over correct answers, the share of entailed ones that are correct."""
    shares = (
        fmean(predicted[other] == gold[other] for other in others)
        for key, others in links.items()
        if others and predicted[key] == gold[key]
    )
    return percent(shares, "no question that entails another was answered correctly")


def within_choices(
    questions: Questions, predicted: Answers, choices: Mapping[str, Choices], field: str
) -> float:
    """Scores validity or plausibility, for the `field` "valid" or "plausible"."""
    allowed = {}
    for key, question in questions.items():
        if question.types and "Common" in (question.types.detailed or ""):
            allowed[key] = _COMMON_ATTRIBUTES
        elif key in choices:
            allowed[key] = getattr(choices[key], field)
    if n := len(questions) - len(allowed):
        raise Unavailable(f"the choices lack {n:,} of the {len(questions):,} questions")
    return percent((predicted[key] in allowed[key] for key in allowed), "")


def distribution(questions: Questions, predicted: Answers) -> float:
    """Averages the chi-square of predicted and true answers over global groups."""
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


def kinds(questions: Questions, name: str) -> list[Any]:
    """Returns each question's row in one of the `BREAKDOWNS`."""
    found = [*map(BREAKDOWNS[name], questions.values())]
    if count := found.count(None):
        needs = "programs" if name == "steps" else "types"
        raise Unavailable(f"{count:,} of the {len(found):,} questions have no {needs}")
    return found


def breakdown(kinds: Iterable[Any], scores: Iterable[float]) -> dict[str, Any]:
    """Returns the accuracy and the count of each kind of question."""
    groups = defaultdict(list)
    for kind, score in zip(kinds, scores, strict=True):
        groups[kind].append(score)
    return {
        str(kind): {"accuracy": 100 * fmean(group), "count": len(group)}
        for kind, group in sorted(groups.items())
    }


def lacking(needed: Collection[str], given: Collection[str], noun: str) -> str:
    """Counts the needed ids that are not given. Returns "" if there are none."""
    if not (missing := [key for key in needed if key not in given]):
        return ""
    return f"{len(missing):,} of the {len(needed):,} {noun}, such as {missing[0]!r}"
