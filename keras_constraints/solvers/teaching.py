"""Turns a model's answers on unlabelled rows into labels for it to learn from."""

import numpy as np

from keras_constraints.relations.relations import Relations
from keras_constraints.solvers.answers import MULTI_LABEL, REGRESSION
from keras_constraints.solvers.reconciling import reconcile_noisy

# Related rows often err alike, so a plain mean would drown the one row that knows.
CONFIDENCE_POWER = 8
DOUBTFUL_ONE_IN = 5


def reconciled_labels(
    answers: np.ndarray,
    kind: str,
    relations: Relations,
    y: np.ndarray,
    labelled: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns labels in the form of `y` that obey the rules, and their confidence.

    `answers` and `y` have the shape (rows, columns); class numbers have one column.
    """
    known, one_hot = y.astype("float64"), y.shape[1] > 1
    if kind == MULTI_LABEL or (kind != REGRESSION and answers.shape[1] == 1):
        known = known > 0.5
    elif kind != REGRESSION:
        known = known.argmax(axis=1) if one_hot else known[:, 0].round()
        # A loss may be told to ignore a class such as -1.
        labelled = labelled & (known >= 0) & (known < answers.shape[1])
    weights = np.maximum(confidence(answers, kind) ** CONFIDENCE_POWER, 1e-12)
    agreed = reconcile_noisy(
        answers, relations, kind, y=known, labelled=labelled, weights=weights
    )
    return decide(agreed, kind, y), confidence(agreed, kind)


def decide(answers: np.ndarray, kind: str, y: np.ndarray) -> np.ndarray:
    """Turns answers into labels of the same form as `y`."""
    if kind == REGRESSION:
        return answers
    if kind == MULTI_LABEL or answers.shape[1] == 1:
        return answers > 0.5
    labels = answers.argmax(axis=1)[:, None]
    return labels == np.arange(answers.shape[1]) if y.shape[1] > 1 else labels


def surest(labels: np.ndarray, confidence: np.ndarray, kind: str) -> np.ndarray:
    """Marks the surest rows of each class, so that no class crowds others out."""
    if kind in (MULTI_LABEL, REGRESSION):
        classes = np.zeros(len(labels), int)
    else:
        classes = labels.argmax(axis=1) if labels.shape[1] > 1 else labels[:, 0]
    classes = np.unique(classes, return_inverse=True)[1]
    # Rows that are equally sure, such as those of one group, stay together.
    confidence = confidence.round(6)
    order, counts = np.lexsort([confidence, classes]), np.bincount(classes)
    doubtful = counts // DOUBTFUL_ONE_IN
    least = confidence[order[np.cumsum(counts) - counts + doubtful]]
    return confidence >= least[classes]


def confidence(answers: np.ndarray, kind: str) -> np.ndarray:
    """Returns each decision's probability; with several labels, the lowest of them."""
    if kind == REGRESSION:
        return np.ones(len(answers))
    if kind == MULTI_LABEL or answers.shape[1] == 1:
        return np.maximum(answers, 1 - answers).min(axis=1).astype("float64")
    return answers.max(axis=1).astype("float64")
