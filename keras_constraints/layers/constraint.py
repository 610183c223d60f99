"""Defines the base class of all constraint layers."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_constraints.relations import relations as terms
from keras_constraints.relations.relations import Relations
from keras_constraints.relations.validation import non_negative

Tensor = Any
_CHUNK_PAIRS = 16384


class DefaultWeight(float):
    """Marks a constructor's default, to tell it from the same number if given."""


class Constraint(keras.layers.Layer):
    """Imposes a relation on embeddings, as a regularizer and a projection.

    In training, the layer adds `weight * mean(penalty)` through `add_loss` and
    returns the projected embeddings. Otherwise it is the identity. It tracks the
    metrics `<name>_loss` and `<name>_violation`, the share of violated pairs.

    To add a relation, subclass this, name its data in `relation`, and write
    `penalty`, and if they apply, `projection` and `violation`. All three take
    float32 tensors of shape (pairs, width).

    Args:
        weight: The regularizer's weight. If it is left out or None, `Equivalence`,
            `Entailment` and `Operations` get an automatic one in each step of a
            `ConstrainedModel`. Anywhere else, and for any other class, the default
            is fixed. Setting the attribute fixes it too.
        project: Whether training passes on the projected embeddings. If False,
            the constraint is a soft regularizer only.
        tolerance: The largest `violation` that counts as satisfied.
        relation: Where `ConstrainedModel` finds partners: "equivalent",
            "entails" or a key of `Relations(pairs=...)`. Defaults to the class's.

    Call arguments:
        embeddings: Shape (batch, width).
        partners: Each row's partner, of the same shape. None means that no row
            has one.
        present: Shape (batch,); False where a row has no partner.
        reverse: Shape (batch,); True where the partner is the first of the pair.
        projected: An earlier constraint's output, to be projected further. The
            penalty is still measured on `embeddings`.
        training: The layer acts only if this is True.
        regularize: If False, no loss is added: that is left to the caller.
    """

    relation: str = ""
    _default_weight = DefaultWeight(1.0)
    # A class that sets this, and writes `penalty_unit`, has an automatic weight.
    automatic_strength: float

    def __init__(
        self,
        weight: float | None = _default_weight,
        *,
        project: bool = True,
        tolerance: float = 0.0,
        relation: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        weight = self._default_weight if weight is None else weight
        self._weight = non_negative("weight", weight)
        # A subclass may have another penalty, which its parent's unit does not fit.
        has_unit = "automatic_strength" in vars(type(self))
        self.is_automatic = has_unit and isinstance(weight, DefaultWeight)
        self.tolerance = non_negative("tolerance", tolerance)
        self.project = project
        self.relation = relation or self.relation
        # Squares and sums overflow in float16, so the layer casts for itself.
        self.autocast = False
        self.supports_masking = True
        # Keras numbers repeated layers; metric names must not depend on that.
        self.metric_prefix = re.sub(r"_\d+$", "", self.name)
        self._loss_metric = keras.metrics.Mean(f"{self.metric_prefix}_loss", "float32")
        self._violation_metric = keras.metrics.Mean(
            f"{self.metric_prefix}_violation", "float32"
        )
        # On JAX, Keras's own step gives a layer no access to its metrics.
        self.tracks_metrics = keras.config.backend() != "jax"

    @property
    def metrics(self) -> list[keras.Metric]:
        return super().metrics if self.tracks_metrics else []

    @property
    def weight(self) -> float:
        """Returns the fixed weight, which an automatic one may replace in a step."""
        return self._weight

    @weight.setter
    def weight(self, value: float) -> None:
        self._weight, self.is_automatic = value, False

    def penalty(self, first: Tensor, second: Tensor) -> Tensor:
        """Returns the differentiable cost of each pair, of shape (pairs,)."""
        raise NotImplementedError(f"{type(self).__name__} must define `penalty`.")

    def projection(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        """Moves both ends so that the relation holds. By default they stay."""
        return first, second

    def violation(self, first: Tensor, second: Tensor) -> Tensor:
        """Measures how far each pair is from holding. By default, by its penalty."""
        return self.penalty(first, second)

    def call(
        self,
        embeddings: Tensor,
        partners: Tensor = None,
        present: Tensor = None,
        reverse: Tensor = None,
        projected: Tensor = None,
        training: bool | None = None,
        regularize: bool = True,
    ) -> Tensor:
        projected = embeddings if projected is None else projected
        if not training or partners is None:
            return projected
        self._check_shapes(embeddings, partners)
        own, partners, present = _as_pairs(embeddings, partners, present)
        pair = _swap(own, partners, reverse)
        if regularize:
            loss = self.weight * ops.mean(ops.where(present, self.penalty(*pair), 0.0))
            self.add_loss(loss)
            self.record_loss(loss, own)
        if self.tracks_metrics:
            self._violation_metric.update_state(
                self._logged_violation(*pair),
                sample_weight=ops.cast(present, "float32"),
            )
        if not self.project:
            return projected
        first, second = self.projection(
            *_swap(ops.cast(projected, "float32"), partners, reverse)
        )
        moved = ops.cast(_swap(first, second, reverse)[0], projected.dtype)
        return ops.where(present[:, None], moved, projected)

    def build(self, embeddings_shape: tuple[int | None, ...]) -> None:
        if len(embeddings_shape) != 2:
            raise ValueError(
                f"{type(self).__name__} needs embeddings of shape (batch, width). "
                f"Received shape {embeddings_shape}; pool or flatten them first."
            )

    def compute_output_spec(
        self, embeddings: Tensor, *args: Any, **kwargs: Any
    ) -> Tensor:
        return keras.KerasTensor(embeddings.shape, embeddings.dtype)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "weight": None if self.is_automatic else self.weight,
            "project": self.project,
            "tolerance": self.tolerance,
            "relation": self.relation,
        }

    def row_penalties(
        self,
        embeddings: Tensor,
        partners: Tensor,
        present: Tensor = None,
        reverse: Tensor = None,
    ) -> Tensor:
        """Returns each row's penalty, or 0 without a partner, as `call` finds it."""
        own, partners, present = _as_pairs(embeddings, partners, present)
        return ops.where(present, self.penalty(*_swap(own, partners, reverse)), 0.0)

    def _logged_violation(self, first: Tensor, second: Tensor) -> Tensor:
        return ops.cast(self.violation(first, second) > self.tolerance, "float32")

    def penalty_unit(self, embeddings: Tensor, mean: Any) -> Tensor:
        """Returns the size of the penalty where the relation has not been learned.

        `mean` averages over the rows of a batch, which replicas may share.
        """
        raise NotImplementedError

    def record_loss(self, loss: Tensor, embeddings: Tensor) -> None:
        if self.tracks_metrics:
            add_to_mean(self._loss_metric, loss, count_rows(embeddings))

    def _check_shapes(self, embeddings: Tensor, partners: Tensor) -> None:
        if len(partners.shape) != 2 or partners.shape[-1] != embeddings.shape[-1]:
            raise ValueError(
                "`partners` must have the shape of `embeddings`, "
                f"{tuple(embeddings.shape)}. Received shape {tuple(partners.shape)}; "
                "encode the partners first."
            )

    def project_classes(
        self, points: np.ndarray, classes: np.ndarray, relations: Relations
    ) -> np.ndarray:
        """Projects one point per class for phase 2: the mean over its pairs."""
        pairs = classes[relations.pairs.get(self.relation, np.empty((0, 2), int))]
        if not len(pairs):
            return points
        totals = np.zeros_like(points)
        for start in range(0, len(pairs), _CHUNK_PAIRS):
            chunk = pairs[start : start + _CHUNK_PAIRS].T
            ends = [ops.convert_to_tensor(points[end], "float32") for end in chunk]
            for end, moved in zip(chunk, self.projection(*ends), strict=True):
                np.add.at(totals, end, ops.convert_to_numpy(moved))
        counts = np.bincount(pairs.ravel(), minlength=len(points))[:, None]
        return np.where(counts > 0, totals / np.maximum(counts, 1), points)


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
    """Sorts constraints so that each projection undoes the earlier ones least."""
    ranks = {terms.EQUIVALENT: 0, terms.OPERATIONS: 2, terms.ENTAILS: 3}
    return sorted(constraints, key=lambda constraint: ranks.get(constraint.relation, 1))


def count_rows(embeddings: Tensor) -> Tensor:
    return ops.cast(ops.shape(embeddings)[0], "float32")


def add_to_mean(metric: keras.metrics.Mean, value: Tensor, rows: Tensor) -> None:
    """Adds a scalar to a metric, in half the operations of `update_state`."""
    metric.total.assign_add(ops.cast(value, "float32") * rows)
    metric.count.assign_add(rows)


def _as_pairs(
    embeddings: Tensor, partners: Tensor, present: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    own = ops.cast(embeddings, "float32")
    everywhere = ops.ones_like(own[:, 0], dtype="bool")
    present = everywhere if present is None else _as_flags(present)
    # What stands in for a missing partner must not reach the gradients.
    return own, ops.where(present[:, None], ops.cast(partners, "float32"), 0.0), present


def _as_flags(values: Tensor) -> Tensor:
    return ops.reshape(ops.cast(values, "bool"), [-1])


def _swap(first: Tensor, second: Tensor, where: Tensor) -> tuple[Tensor, Tensor]:
    if where is None:
        return first, second
    where = _as_flags(where)[:, None]
    return ops.where(where, second, first), ops.where(where, first, second)
