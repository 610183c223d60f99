"""The three relations: the rows and constraints that they need, and how they hold."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

import keras_constraints as kc
from gqa.preparation.prepared import UNSEEN, Prepared, Rows, linked

EQUIVALENCE, ENTAILMENT, OPERATIONS = "equivalence", "entailment", "operations"
# The weights of section 4.2.
WEIGHTS = {EQUIVALENCE: 0.5, ENTAILMENT: 0.1, OPERATIONS: 0.1}
_REMEDIES = {
    EQUIVALENCE: 'prepare it with the "all" files, or from a table with groups',
    ENTAILMENT: 'prepare it from official questions, with the "all" files, '
    "or from a table with --pairs",
    OPERATIONS: "prepare it from official questions or a table's operations column, "
    "with a lower --min-operation-count",
}


def available(rows: Rows) -> list[str]:
    data = rows.equivalent, rows.entails, rows.operations
    return [name for name, pairs in zip(WEIGHTS, data, strict=True) if len(pairs)]


def require(rows: Rows, name: str, user: str) -> None:
    if name not in available(rows):
        raise ValueError(
            f"{user} needs {name}, and the training data has none; {_REMEDIES[name]}."
        )


def make_constraints(
    names: Collection[str], scale: float | None, project: bool, equalize: bool = False
) -> list[Any]:
    """Makes the layers, with `scale` times the paper's weights, or automatic ones.

    `equalize` is `kc.Entailment`'s.
    """
    kinds = {
        EQUIVALENCE: (kc.Equivalence, {}),
        ENTAILMENT: (kc.Entailment, {"equalize": equalize}),
        OPERATIONS: (kc.Operations, {}),
    }
    return [
        kind(scale and scale * WEIGHTS[name], project=project, **options)
        for name, (kind, options) in kinds.items()
        if name in names
    ]


def make_relations(
    rows: Rows, names: Collection[str], operations: list[str]
) -> kc.Relations:
    return kc.Relations(
        len(rows.ids),
        equivalent=rows.equivalent if EQUIVALENCE in names else None,
        entails=rows.entails if ENTAILMENT in names else None,
        operations=_programs(rows, operations) if OPERATIONS in names else None,
    )


def _programs(rows: Rows, operations: list[str]) -> list[list[str] | None]:
    programs: list[Any] = [[] if known else None for known in rows.annotated]
    names = np.array(operations, object)[rows.operations[:, 1]]
    for row, name in zip(rows.operations[:, 0].tolist(), names, strict=True):
        programs[row].append(name)
    return programs


def choose_rows(data: Prepared, names: Collection[str], share: float) -> Prepared:
    """Keeps a share of the training questions, with their partners in `names`."""
    train, validation, _ = data.splits.values()
    # The share is the same for every seed, and lies within any larger one.
    order = np.random.default_rng(0).permutation(np.flatnonzero(train.labelled))
    own = np.zeros(len(train.ids), bool)
    own[order[: max(round(share * len(order)), 1)]] = True
    links = {EQUIVALENCE: train.equivalent, ENTAILMENT: train.entails}
    partners = linked(own, *(links[name] for name in names if name in links))
    train = train.take(np.flatnonzero(own | partners), own)
    # Its entailed questions would take gigabytes of scores in every run folder.
    own = validation.labelled
    rows = np.flatnonzero(own | linked(own, validation.equivalent))
    validation = validation.take(rows, own)
    return replace(data, splits=dict(data.splits, train=train, validation=validation))


def within_images(rows: Rows) -> Rows:
    """Keeps the pairs on one image, for a question's state that has seen its image."""
    classes = kc.Relations(len(rows.ids), equivalent=rows.equivalent).classes
    _, firsts, numbers = np.unique([classes, rows.images], True, True, axis=1)
    pairs = np.column_stack([firsts[numbers.ravel()], np.arange(len(classes))])
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    entails = rows.entails[np.equal(*rows.images[rows.entails].T)]
    return replace(rows, equivalent=np.r_[pairs, pairs[:, ::-1]], entails=entails)


def with_own_answers(rows: Rows, own: Any, first: int) -> tuple[Rows, np.ndarray]:
    """Numbers BLIP's `own` answers from `first`, also where they are UNSEEN labels."""
    codes = first + np.unique(own, return_inverse=True)[1]
    is_right = (rows.answers == UNSEEN) & (own == rows.answer_texts) & (own != "")
    return replace(rows, answers=np.where(is_right, codes, rows.answers)), codes


def consistency(predicted: np.ndarray, rows: Rows) -> float | None:
    """Computes the official metric, over the links that the prepared data holds."""
    right = predicted == rows.answers
    premises, conclusions = rows.implied[right[rows.implied[:, 0]]].T
    if not len(premises):
        return None
    counts, hits = np.bincount(premises), np.bincount(premises, right[conclusions])
    return float(np.mean(hits[counts > 0] / counts[counts > 0]))


def agreement(predicted: np.ndarray, rows: Rows, classes: np.ndarray) -> float | None:
    """Returns the share of equivalent pairs on one image that get the same answer."""

    def count_pairs(*columns: np.ndarray) -> int:
        sizes = np.unique(np.column_stack(columns), axis=0, return_counts=True)[1]
        return int((sizes * (sizes - 1)).sum())

    total = count_pairs(classes, rows.images)
    return count_pairs(classes, rows.images, predicted) / total if total else None


def measure(
    predicted: np.ndarray, rows: Rows, stated: kc.Relations, with_consistency: bool
) -> dict[str, float | None]:
    """Returns the figures beside accuracy that the rows allow, as shares."""
    figures: dict[str, float | None] = {}
    if (share := agreement(predicted, rows, stated.classes)) is not None:
        figures["agreement"] = share
    if rows.complements is not None and len(rows.complements):
        first, second = predicted[rows.complements].T
        figures["complements_differ"] = float(np.mean(first != second))
    if with_consistency:
        figures["consistency"] = consistency(predicted, rows)
    return figures
