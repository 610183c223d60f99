"""Solves without a validation set: chooses on held-out rows, then refits on all."""

import dataclasses
from functools import partial

import numpy as np

from keras_constraints.core.relations import Relations
from keras_constraints.frozen.classifier import KernelClassifier, activate
from keras_constraints.frozen.solver import Rows, Solver
from keras_constraints.frozen.thresholds import choose_thresholds

HELD_OUT_ONE_IN = 5


def solve_on_all_rows(
    rows: Rows,
    relations: Relations,
    *,
    multi_label: bool,
    seed: int,
    own_width: int | None,
) -> KernelClassifier:
    """Relations are screened, and are left out if they validate worse."""
    make = partial(
        Solver, multi_label=multi_label, seed=seed, own_width=own_width, doubt_all=True
    )
    held_out = _hold_out(rows, relations.classes, multi_label, seed)
    validation = rows[rows.labelled & held_out]
    related = any(relations.summary().coverage.values())
    tried = []
    for some in [relations] * related + [Relations(relations.num_rows)]:
        solver = make(rows[~held_out], validation, some.subset(~held_out))
        solver.teach()
        tried.append((solver, some))
    best, some = min(tried, key=lambda one: one[0].errors)

    final = make(rows, validation, some, choices=best.choices)
    final.teach()
    weights = final.classifier.weights.copy()
    if multi_label:
        answers = activate(best.classifier.scores(best.validation.vectors), True)
        weights[-1] -= choose_thresholds(answers, best.validation.targets == 1, False)
    return dataclasses.replace(final.classifier, weights=weights)


def _hold_out(
    rows: Rows, groups: np.ndarray, multi_label: bool, seed: int
) -> np.ndarray:
    """A mask of whole groups, with some of each label but never its only one."""
    order = np.random.default_rng(seed).permutation(np.flatnonzero(rows.labelled))
    firsts = order[np.sort(np.unique(groups[order], return_index=True)[1])]
    labels = rows.targets[firsts].argmax(axis=1) * (not multi_label)
    firsts, labels = firsts[np.argsort(labels, kind="stable")], np.sort(labels)
    ranks = np.arange(len(labels)) - np.searchsorted(labels, labels)
    return np.isin(groups, groups[firsts[ranks % HELD_OUT_ONE_IN == 1]])
