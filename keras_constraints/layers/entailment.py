"""Keeps a premise's embedding at least as long as its conclusion's."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_constraints.layers.constraint import Constraint, DefaultWeight, Tensor
from keras_constraints.relations.relations import ENTAILS, Relations
from keras_constraints.relations.validation import non_negative
from keras_constraints.solvers.projection import check_norm_order, order_norms


@keras.saving.register_keras_serializable("keras_constraints")
class Entailment(Constraint):
    """Asks that a premise's p-norm is no smaller than its conclusion's.

    The penalty is `max(0, |conclusion| + margin - |premise|)`. The projection
    rescales a violating pair about its mean norm, until the order just holds.
    The violation is the conclusion's excess as a share of the mean norm.

    Args:
        weight: The regularizer's weight. By default it is automatic in a
            `ConstrainedModel`, and 0.1 elsewhere.
        p: The order of the norm: any positive number, or `math.inf`.
        margin: How much longer phase 1 asks the premise to be.
        equalize: If True, the projection also moves pairs that are in order,
            as in Table 1 of the paper.
        tolerance: The relative excess that is put down to rounding.
        **kwargs: `project`, `relation` and `name`, as for `Constraint`.

    Example:
        >>> premise, conclusion = keras.ops.array([[1.0]]), keras.ops.array([[3.0]])
        >>> Entailment()(premise, conclusion, training=True).numpy().tolist()
        [[2.0]]
    """

    relation = ENTAILS
    _default_weight = DefaultWeight(0.1)
    automatic_strength = 0.3

    def __init__(
        self,
        weight: float | None = _default_weight,
        *,
        p: float = 1,
        margin: float = 0.0,
        equalize: bool = False,
        tolerance: float = 1e-5,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, tolerance=tolerance, **kwargs)
        check_norm_order(p)
        self.p = float(p)
        self.margin = non_negative("margin", margin)
        self.equalize = equalize

    def penalty(self, first: Tensor, second: Tensor) -> Tensor:
        return ops.relu(self._norm(second) + self.margin - self._norm(first))

    def projection(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        low = ops.relu((self._norm(first) + self._norm(second) - self.margin) / 2)
        moves = ops.logical_or(self.penalty(first, second) > 0, self.equalize)[:, None]
        return (
            ops.where(moves, self._rescale(first, low + self.margin), first),
            ops.where(moves, self._rescale(second, low), second),
        )

    def violation(self, first: Tensor, second: Tensor) -> Tensor:
        premise, conclusion = self._norm(first), self._norm(second)
        excess = ops.relu(conclusion - premise)
        return ops.divide_no_nan(2 * excess, premise + conclusion)

    def get_config(self) -> dict[str, Any]:
        own = {"p": self.p, "margin": self.margin, "equalize": self.equalize}
        return {**super().get_config(), **own}

    def penalty_unit(self, embeddings: Tensor, mean: Any) -> Tensor:
        # Not the gap between unrelated rows, which is mere rounding if all are as long.
        return mean(self._norm(embeddings)) + self.margin

    def project_classes(
        self, points: np.ndarray, classes: np.ndarray, relations: Relations
    ) -> np.ndarray:
        if self.equalize:
            return super().project_classes(points, classes, relations)
        pairs = classes[relations.pairs[self.relation]]
        return order_norms(points, np.bincount(classes), pairs, self.p)

    def _rescale(self, vectors: Tensor, norms: Tensor) -> Tensor:
        # A zero vector has no direction of its own to grow along.
        directions = ops.where(self._norm(vectors)[:, None] > 1e-12, vectors, 1.0)
        return directions * (norms / self._norm(directions))[:, None]

    def _norm(self, vectors: Tensor) -> Tensor:
        """Returns the p-norm of each row, with a finite gradient at zero."""
        sizes = ops.abs(vectors)
        if self.p == 1:
            return ops.sum(sizes, axis=-1)
        if self.p == np.inf:
            return ops.max(sizes, axis=-1)
        # Scaled to at most 1, so that a large p cannot overflow.
        scale = ops.stop_gradient(ops.max(sizes, axis=-1))
        shares = ops.where(sizes > 0, ops.divide_no_nan(sizes, scale[:, None]), 1.0)
        total = ops.sum(ops.where(sizes > 0, ops.power(shares, self.p), 0.0), axis=-1)
        return scale * ops.power(ops.where(scale > 0, total, 1.0), 1 / self.p)
