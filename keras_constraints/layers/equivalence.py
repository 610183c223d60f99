"""Gives equivalent inputs one embedding."""

from typing import Any

import keras
from keras import ops

from keras_constraints.layers.constraint import Constraint, DefaultWeight, Tensor
from keras_constraints.relations.relations import EQUIVALENT


@keras.saving.register_keras_serializable("keras_constraints")
class Equivalence(Constraint):
    """Asks that equivalent inputs have the same embedding.

    The penalty is `|a - b|^2`, and the projection moves both to `(a + b) / 2`.
    The violation is the distance as a share of the pair's mean length, and the metric
    `equivalence_violation` is its mean.

    Args:
        weight: The regularizer's weight. By default it is automatic in a
            `ConstrainedModel`, and 1 elsewhere.
        tolerance: The relative distance up to which a pair counts as equal in an audit.
        **kwargs: `project`, `relation` and `name`, as for `Constraint`.

    Example:
        >>> a, b = keras.ops.array([[0.0, 2.0]]), keras.ops.array([[2.0, 2.0]])
        >>> Equivalence()(a, b, training=True).numpy().tolist()
        [[1.0, 2.0]]
    """

    relation = EQUIVALENT
    _default_weight = DefaultWeight(1.0)
    # Above 1, shrinking all embeddings could save more than the task would lose.
    automatic_strength = 0.7

    def __init__(
        self,
        weight: float | None = _default_weight,
        *,
        tolerance: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, tolerance=tolerance, **kwargs)

    def penalty(self, first: Tensor, second: Tensor) -> Tensor:
        return ops.sum(ops.square(first - second), axis=-1)

    def projection(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        mean = (first + second) / 2
        return mean, mean

    def violation(self, first: Tensor, second: Tensor) -> Tensor:
        distance, *lengths = (
            ops.sqrt(ops.sum(ops.square(vectors), axis=-1))
            for vectors in (first - second, first, second)
        )
        return ops.divide_no_nan(2 * distance, sum(lengths))

    def _logged_violation(self, first: Tensor, second: Tensor) -> Tensor:
        # Few pairs ever come within the tolerance, so their share would tell nothing.
        return self.violation(first, second)

    def penalty_unit(self, embeddings: Tensor, mean: Any) -> Tensor:
        return unrelated_distance(embeddings, mean)


def unrelated_distance(embeddings: Tensor, mean: Any) -> Tensor:
    """Returns the mean squared distance between any two rows."""
    return 2 * mean(ops.sum(ops.square(embeddings - mean(embeddings)), axis=-1))
