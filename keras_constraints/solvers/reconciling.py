"""Moves a model's answers to the nearest ones that obey the rules."""

import warnings
from typing import Any

import numpy as np

from keras_constraints.relations import validation
from keras_constraints.relations.relations import Relations
from keras_constraints.relations.rules import Contradiction
from keras_constraints.solvers.answers import REGRESSION, SINGLE_LABEL, Answers
from keras_constraints.solvers.nearest import Given, nearest_answers
from keras_constraints.solvers.screening import Screening, screen


def reconcile(
    probabilities: Any,
    relations: Any,
    *,
    y: Any = None,
    labelled: Any = None,
    weights: Any = None,
    kind: str | None = None,
) -> np.ndarray:
    """Returns the nearest answers, in least squares, that obey the rules.

    Equivalent rows get one answer, `entails` gives first <= second, and `excludes`
    gives first + second <= 1. The decisions (above 0.5, or the argmax) obey too.
    Answers that already obey stay as they are. A relation with a confidence below 1
    is left out if the labels and answers make it more likely wrong than right.

    Args:
        probabilities: Of shape (rows,) or (rows, 1), the probability of "yes". Of
            shape (rows, classes), distributions; with two classes, column 1 is "yes".
        relations: The `Relations` among those rows, or a `LabelRules` for them all.
        y: Known labels, which become those rows' answers: class numbers, or an array
            shaped like the answers.
        labelled: A mask of the rows whose `y` is known. By default, all are but those
            with None, NaN or, outside regression, -1.
        weights: A positive number per row. A heavier row moves less.
        kind: "single_label", "multi_label" (each cell is a yes/no) or "regression"
            (unbounded values). By default the first, or with `LabelRules` the second.

    Returns:
        A new array of the same shape and floating type.

    Raises:
        ValueError: If rules and labels contradict each other. Its attribute `rows`
            lists the rows involved.

    Example:
        >>> reconcile([0.75, 0.25, 1.0], Relations(3, excludes=[(0, 2)])).tolist()
        [0.375, 0.25, 0.625]
    """
    if hasattr(relations, "graph"):
        relations = Relations(len(probabilities), label_rules=relations)
    given = probabilities, relations, kind, y, labelled, weights
    result, answers, _ = reconcile_exactly(*given)
    if answers.num_skipped:
        warnings.warn(
            f"{answers.num_skipped:,} pair(s) in `entails` or `excludes` were not "
            f"applied: they speak of yes or no, and these answers have "
            f"{answers.values.shape[1]} labels. Name the labels, as in (first, second, "
            "first_label, second_label).",
            stacklevel=2,
        )
    return result


def reconcile_exactly(
    probabilities: Any,
    relations: Relations,
    kind: str | None,
    y: Any = None,
    labelled: Any = None,
    weights: Any = None,
    strict: bool = True,
) -> tuple[np.ndarray, Answers, Screening | None]:
    """Returns `reconcile`'s result, the answers as read, and any screening of links."""
    answers, found = Answers.read(probabilities, relations, kind), None
    known, labels = _known_labels(answers, y, labelled)
    weights = validation.as_weights(weights, relations.num_rows)
    given = Given(known, labels, weights, strict)
    if relations.has_uncertain():
        evidence = answers.values.copy()
        evidence[known] = labels
        found = screen(lambda rows: (evidence[rows], answers.kind), relations)
    while True:
        if found:
            relations = found.relations
            answers = Answers.read(probabilities, relations, kind)
        try:
            result = nearest_answers(answers, relations.classes, given)
            break
        except Contradiction as error:
            # Links that are each plausible can still contradict each other.
            if not (found := found and found.without_one_among(error.rows)):
                raise
    if result.shape != np.shape(probabilities):
        # A lone probability was given a column for "no".
        result = result[:, -1].copy().reshape(np.shape(probabilities))
    return result, answers, found


def reconcile_noisy(
    probabilities: Any, relations: Relations, kind: str | None = None, **options: Any
) -> np.ndarray:
    """Works as `reconcile`, but keeps the labels and leaves out rules that conflict.

    The labelled rows of a group leave it if they disagree.
    """
    return reconcile_exactly(probabilities, relations, kind, strict=False, **options)[0]


def _known_labels(
    answers: Answers, y: Any, labelled: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the labelled rows, and their labels in the form of answers."""
    count, width = answers.values.shape
    rows = np.arange(0 if y is None else count)
    if y is not None:
        validation.check_length("y", y, count)
    elif labelled is not None:
        raise ValueError("`labelled` marks the rows of `y`. Pass `y` as well.")
    if labelled is not None:
        rows = rows[validation.as_mask("labelled", labelled, count)]
    if not len(rows):
        return rows, np.empty((0, width))
    given = np.asarray(y)[rows] if hasattr(y, "shape") else [y[r] for r in rows]
    given = np.asarray(given)
    if given.dtype.kind in "OU":
        missing = np.vectorize(validation.is_missing)(given)
        given = np.where(missing, np.nan, given.astype(object))
    labels = given.astype("float64").reshape(len(rows), -1)
    if labelled is None:
        blank = np.isnan(labels) | ((labels == -1) & (answers.kind != REGRESSION))
        rows, labels = rows[~blank.all(axis=1)], labels[~blank.all(axis=1)]
    given = labels
    if answers.kind == SINGLE_LABEL and labels.shape[1] == 1:
        labels = (labels == np.arange(width)).astype("float64")
    if labels.shape[1] != width:
        raise ValueError(
            f"`y` has {labels.shape[1]} column(s), but the answers have {width}. "
            "Give it the shape of the answers."
        )
    is_free = answers.kind == REGRESSION
    valid = (np.isfinite(labels) if is_free else labels == (labels > 0)).all(axis=1)
    if answers.kind == SINGLE_LABEL:
        valid &= labels.sum(axis=1) == 1
    for index in np.flatnonzero(~valid)[:1]:
        raise ValueError(
            f"`y[{rows[index]}]` is {given[index].squeeze()}, which is not a label of "
            "these answers. Correct it, or mark the row as False in `labelled`."
        )
    return rows, labels
