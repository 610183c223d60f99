"""Finds the training relations that are probably wrong, and lists them for a person."""

from pathlib import Path
from typing import Any

import numpy as np

from keras_constraints.data import arrays
from keras_constraints.experiments import scoring
from keras_constraints.experiments.learners import Learner
from keras_constraints.experiments.task import Task
from keras_constraints.relations.links import ENTAILMENT, EXCLUSION, GROUP, KINDS
from keras_constraints.relations.rules import YES
from keras_constraints.solvers import screening
from keras_constraints.solvers.answers import BATCH_VALUES, REGRESSION, Answer
from keras_constraints.storage.csv_output import write_csv

MAX_SHOWN = 20
COLUMNS = (
    *("id", "relation", "other_id", "rule", "doubt", "label", "other_label"),
    *("prediction", "other_prediction", "text", "other_text"),
)


def screen_training_rows(learner: Learner) -> screening.Screening:
    """Screens the training relations, doubting all that were not declared certain."""
    train, answer = learner.task.train, _calibrated_answers(learner)
    labelled = np.isin(np.arange(len(train.y)), train.scored)
    return screening.screen(answer, train.relations, train.y, labelled, doubt_all=True)


def describe(found: screening.Screening, learner: Learner) -> list[dict[str, Any]]:
    """Describes the dropped links, most doubtful first.

    A row that is dropped from its group is shown beside the group's least doubtful.
    """
    links, task, train = found.links, learner.task, learner.task.train
    rows, members = links.rows.copy(), np.flatnonzero(links.kinds == GROUP)
    members = members[np.lexsort([found.doubt[members], links.labels[members, 0]])]
    groups = links.labels[members, 0]
    starts = np.searchsorted(groups, groups)
    # The least doubtful row itself is shown beside the next.
    others = starts + (starts == np.arange(len(members)))
    rows[members, 1] = links.rows[members[others.clip(max=len(members) - 1)], 0]

    dropped = np.flatnonzero(~found.kept)
    dropped = dropped[np.argsort(-found.doubt[dropped], kind="stable")]
    shown: dict[int, dict[str, str]] = {}
    x, size = arrays.as_arrays(train.x), task.prediction_batch_size
    for some in arrays.in_batches(np.unique(rows[dropped]), size):
        outputs = learner.model.batch_runner.predict(arrays.select(x, some), size)
        decided = scoring.predictions(task, outputs, learner.decision)
        cases = scoring.describe_rows(task, train, some, decided)
        shown.update(zip(some, cases, strict=True))
    return [
        {
            "relation": "group" if links.kinds[n] == GROUP else KINDS[links.kinds[n]],
            "rule": _label_rule(task, links.kinds[n], links.labels[n]),
            "doubt": round(float(found.doubt[n]), 4),
            **shown[rows[n, 0]],
            **{f"other_{key}": value for key, value in shown[rows[n, 1]].items()},
        }
        for n in dropped
    ]


def write_suspects(path: Path, lines: list[dict[str, Any]]) -> None:
    with path.open("w", encoding="utf-8") as file:
        write_csv(file, COLUMNS, ([line[key] for key in COLUMNS] for line in lines))


def _label_rule(task: Task, kind: int, labels: np.ndarray) -> str:
    """Puts a label rule into words. Any other relation gives no text."""
    if kind < ENTAILMENT or labels[0] == YES:
        return ""
    (first,), (second,) = scoring.label_names(task, labels)
    return f"if {first} then {'not ' * int(kind == EXCLUSION)}{second}"


def _calibrated_answers(learner: Learner) -> Answer | None:
    """Calibrates the answers. With side inputs, relations need not hold for them."""
    model, task = learner.model, learner.task
    if model.input_layout.side:
        return None
    size = task.prediction_batch_size
    answer, on_validation = (
        model.batch_runner.answerer(arrays.as_arrays(split.x), size)
        for split in (task.train, task.validation)
    )
    if not (answer and on_validation):
        return None
    sample, kind = answer(np.arange(1))
    if kind == REGRESSION:
        return None
    rows = task.validation.scored
    rows = rows[:: len(rows) * sample.size // BATCH_VALUES + 1]
    answers = on_validation(rows)[0]
    everyone = np.ones(len(rows), bool)
    truth = screening.with_labels(answers, task.validation.y[rows], everyone)
    calibrate = screening.calibrator(answers, kind, truth)
    return lambda rows: (calibrate(answer(rows)[0]), kind)
