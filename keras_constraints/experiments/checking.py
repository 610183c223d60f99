"""Checks on validation data that the relations help, and drops those that hurt."""

import re
from collections.abc import Callable
from typing import TypeVar

from keras_constraints.relations.relations import Relations

Model = TypeVar("Model")


def choose_relations(
    baseline: Model,
    relations: Relations,
    kinds: list[str],
    train: Callable[[Relations, str], Model],
    score: Callable[[Model], float],
    margin: Callable[[float], float] = lambda score: 0.0,
) -> tuple[Model, Relations]:
    """Returns the model that validates best, and the relations that it was given.

    It trains with all relations, and if that is worse than the baseline, with each
    kind alone. Relations win a tie, as they also keep related answers alike.

    Args:
        baseline: A model that was trained without relations.
        kinds: Those of the relations that can change the model.
        train: Trains a model with some relations, as the attempt of this name.
        score: How well a model validates.
        margin: By how much a model must beat one that has this score.
    """
    best, used = baseline, Relations(relations.num_rows)

    def attempt(some: Relations, name: str) -> None:
        nonlocal best, used
        if score(model := train(some, name)) >= score(best) + margin(score(best)):
            best, used = model, some

    if kinds:
        attempt(relations, "")
    if best is baseline and len(kinds) > 1:
        for kind in kinds:
            attempt(relations.only_kind(kind), re.sub(r"\W", "_", kind))
    return best, used


def margin_of_luck(stated: Relations, num_rows: int, accuracy: float) -> float:
    """Returns half a standard error if all relations are doubtful, and else 0."""
    is_guessed = not [*stated.kinds(), *stated.rule_kinds()]
    return is_guessed * (accuracy * (1 - accuracy) / num_rows) ** 0.5 / 2
