"""Checks on validation data that the relations help, and drops those that hurt."""

import dataclasses
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from keras_constraints.experiments import statistics, suspects
from keras_constraints.experiments.methods import Method
from keras_constraints.experiments.task import Task, held_out, right_rows
from keras_constraints.experiments.trial import Trial
from keras_constraints.relations.relations import (
    ENTAILS,
    EQUIVALENT,
    EXCLUDES,
    LABEL_RULES,
    Relations,
)

BASELINE = "baseline"
# Takes a method, the relations to train with, and a name for the attempt.
MakeTrial = Callable[[Method, Relations, str], Trial]


@dataclasses.dataclass(frozen=True)
class Checked:
    """The trial that validated best.

    Attributes:
        record: What `metrics.json` holds under "check".
        suspects: The lines of `suspects.csv`. Only the chief has them.
    """

    trial: Trial
    record: dict[str, Any]
    suspects: list[dict[str, Any]]


def kinds_in_use(task: Task, method: Method, relations: Relations) -> list[str]:
    """The kinds of relation that can change what the method learns."""
    make = method.constraints or task.constraints
    layers = make(task.weight, method.project) if method.constrain else []
    read = {layer.relation for layer in layers}
    if method.agree or method.augment:
        read.add(EQUIVALENT)
    if method.phase_2 == "full" and len(task.train.scored) < len(task.train.y):
        read |= {EQUIVALENT, ENTAILS, EXCLUDES, LABEL_RULES}
    whole = relations.all_certain()
    return [kind for kind in [*whole.kinds(), *whole.rule_kinds()] if kind in read]


def train_checked(make_trial: MakeTrial, task: Task, method: Method) -> Checked:
    """Trains without relations, then with those that this first model bears out.

    If that validates worse, each kind of relation is tried alone.
    """
    stated, kinds_of = task.train.relations, partial(kinds_in_use, task, method)
    attempts: list[dict[str, Any]] = []

    def attempt(method: Method, relations: Relations, name: str) -> Trial:
        kinds, trial = kinds_of(relations), make_trial(method, relations, name)
        trial.train()
        attempts.append({"relations": kinds, **trial.scores()})
        return trial

    unrelated = Relations(stated.num_rows)
    baseline = attempt(Method(BASELINE, constrain=False), unrelated, BASELINE)
    on_chief = baseline.workers.on_chief
    lines: list[dict[str, Any]] = []

    def dropped_links() -> list[int]:
        found = suspects.screen_training_rows(baseline.model, task)
        lines.extend(suspects.describe(found, baseline.model, task))
        return np.flatnonzero(~found.kept).tolist()

    links, dropped = stated.stated_links(), on_chief(dropped_links)
    relations = stated.all_certain()
    if dropped:
        relations = stated.with_links(links[np.delete(np.arange(len(links)), dropped)])

    best, kinds = baseline, kinds_of(relations)
    guessed = not [*stated.kinds(), *stated.rule_kinds()]
    if kinds:
        best = _better(attempt(method, relations, ""), best, guessed)
    if best is baseline and len(kinds) > 1:
        for kind in kinds:
            name = re.sub(r"\W", "_", kind)
            alone = attempt(method, relations.only_kind(kind), name)
            best = _better(alone, best, guessed)

    used = kinds_of(best.relations)
    record = {
        "attempts": attempts,
        "used": used,
        "dropped": [kind for kind in kinds_of(stated) if kind not in used],
        "links": len(links),
        "num_suspects": len(dropped),
        "suspects": on_chief(lambda: lines[: suspects.MAX_SHOWN]),
        "gain": on_chief(partial(_gain, best, baseline)),
        "steps": sum(one["steps"] for one in attempts),
    }
    return Checked(best, record, lines)


def _better(new: Trial, best: Trial, guessed: bool) -> Trial:
    """Relations win a tie, as they also keep related answers alike.

    But if all were given as doubtful, they must win by half a standard error.
    """
    ours, other = (trial.scores()["validation"]["accuracy"] for trial in (new, best))
    luck = (other * (1 - other) / len(best.task.validation.scored)) ** 0.5 / 2
    return new if ours >= other + luck * guessed else best


def _gain(trial: Trial, baseline: Trial) -> dict[str, Any]:
    name, split = held_out(trial.task).popitem()
    right, other = (
        right_rows(one.task, one.outputs[name], split) for one in (trial, baseline)
    )
    classes = split.relations.classes[split.scored]
    return statistics.gain_of_one_seed(right, other, classes)
