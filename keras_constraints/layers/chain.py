"""Checks a model's list of constraints, and applies them one after another."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from keras import tree

from keras_constraints.layers.constraint import Constraint, Tensor
from keras_constraints.relations.relations import ENTAILS, EQUIVALENT, OPERATIONS

# Layers that have not added their loss, each with its penalty for each row.
Unweighted = list[tuple[Constraint, Tensor]]


def check_constraints(constraints: Sequence[Constraint]) -> list[Constraint]:
    constraints = tree.flatten(constraints or [])
    for constraint in constraints:
        if not isinstance(constraint, Constraint) or not constraint.relation:
            raise TypeError(
                "`constraints` must hold `Constraint` instances with a `relation`, "
                f"such as Equivalence(). Received: {constraint!r}"
            )
    names = [constraint.metric_prefix for constraint in constraints]
    if len(set(names)) < len(names):
        raise ValueError(
            f"The constraints' metrics would share names: {names}. Give each a "
            "`name=` that differs by more than a final number."
        )
    return list(constraints)


def in_projection_order(constraints: Iterable[Constraint]) -> list[Constraint]:
    """The order in which each projection undoes the earlier ones least."""
    ranks = {EQUIVALENT: 0, OPERATIONS: 2, ENTAILS: 3}
    return sorted(constraints, key=lambda constraint: ranks.get(constraint.relation, 1))


def apply_constraints(
    constraints: Iterable[Constraint],
    embeddings: Tensor,
    partners: dict[str, dict[str, Any]],
    tags: dict[str, dict[str, Any]],
    training: bool | None,
    deferred: Collection[Constraint] = (),
) -> tuple[Tensor, list[str], Unweighted]:
    """Returns the projected embeddings, updated metrics' names, and penalties to add.

    Args:
        partners: A layer's call arguments, by its relation.
        tags: The same for layers that read tags, by their `metric_prefix`. A layer
            that is in neither is skipped.
        deferred: The layers whose penalties the caller will weight and add. The others
            add their own, at their fixed weight.
    """
    projected, measured, unweighted = embeddings, [], []
    for layer in in_projection_order(constraints):
        if related := partners.get(layer.relation) or tags.get(layer.metric_prefix):
            if training and layer in deferred:
                unweighted.append((layer, layer._penalties(embeddings, **related)))
                related = {**related, "regularize": False}
            projected = layer(
                embeddings, **related, projected=projected, training=training
            )
            measured += [metric.name for metric in layer.metrics]
    return projected, measured, unweighted
