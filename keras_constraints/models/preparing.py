"""Fits relations and constraints to each other, before training or pinning."""

import dataclasses
import warnings
from typing import Any

import numpy as np
from keras import tree

from keras_constraints.data.training_data import TrainingData
from keras_constraints.layers.constraint import Constraint
from keras_constraints.layers.operations import Operations
from keras_constraints.models.answering import Answering
from keras_constraints.relations.relations import Relations
from keras_constraints.relations.summary import giant_class_warnings
from keras_constraints.solvers.screening import screen, undecided

_SCREENING_BATCH_SIZE = 512


def screened_relations(
    answering: Answering,
    x: Any,
    relations: Relations,
    y: Any = None,
    labelled: np.ndarray | None = None,
    is_trained: bool = True,
) -> Relations:
    """Without those of the uncertain ones that labels and answers speak against."""
    # Related rows need not have related answers if their side inputs differ.
    has_side = bool(answering.split(x)[1])
    answer = None if has_side else answering.answerer(x, _SCREENING_BATCH_SIZE)
    if answer and not is_trained:
        answer = undecided(answer)
    return screen(answer, relations, y, labelled).relations


def screened(
    answering: Answering, data: TrainingData, is_trained: bool
) -> TrainingData:
    if not data.relations.has_uncertain():
        return data
    x, y, *_ = *data.source.all_rows(), None
    labels = tree.flatten(y)[0], data.labelled
    relations = screened_relations(answering, x, data.relations, *labels, is_trained)
    return dataclasses.replace(data, relations=relations)


def active_constraints(
    constraints: list[Constraint], relations: Relations, width: int, can_grow: bool
) -> list[Constraint]:
    """Those that have relations to read, built for them.

    Args:
        can_grow: Whether the model's optimizer can still be given further weights.
    """
    for text in giant_class_warnings(relations.classes):
        warnings.warn(text, stacklevel=5)
    kinds = relations.kinds()
    active = [layer for layer in constraints if layer.relation in kinds]
    for layer in active:
        if not isinstance(layer, Operations):
            continue
        if not (layer.built or can_grow):
            raise ValueError(
                "Operations adds weights, but the optimizer has already been "
                "used without them. Call `compile` again first."
            )
        layer._build_for(relations, width)
    return active


def warn_of_waste(
    constraints: list[Constraint],
    active: list[Constraint],
    is_used: bool,
    data: TrainingData,
    batch_size: int,
) -> None:
    """Points out what `fit` was given and cannot use."""
    if constraints and data.relations.kinds() and not is_used:
        warnings.warn(
            f"No constraint reads any of {data.relations!r}, so they have no "
            "effect. Add the matching constraint.",
            stacklevel=4,
        )
    if batch_size == 1 and any(layer._is_automatic for layer in active):
        warnings.warn(
            "An automatic weight compares the rows of a batch, so with one row it "
            "is 0. Use larger batches, or pass `weight=`.",
            stacklevel=4,
        )


def require_some(active: list[Constraint], relations: Relations) -> None:
    if not active:
        raise ValueError(
            f"There is nothing to project: no constraint reads any of {relations!r}. "
            "Give the model the matching constraints."
        )
