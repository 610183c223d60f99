"""Learns a half-space of the embedding space for each operation."""

import json
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_constraints.layers.constraint import Constraint, DefaultWeight, Tensor
from keras_constraints.relations import graphs
from keras_constraints.relations import relations as terms
from keras_constraints.relations.relations import Relations
from keras_constraints.relations.validation import non_negative

_CHUNK_ROWS = 4096


@keras.saving.register_keras_serializable("keras_constraints")
class Operations(Constraint):
    """Asks that an embedding lies in the half-spaces of its operations, and no others.

    Operation k holds where `w_k . x + b_k >= 0`. The penalty is the logistic loss
    summed over operations. The projection takes `steps` gradient steps on it, and
    passes gradients back as the identity. The violation counts wrong sides.

    In place of `partners` the layer takes tags of shape (batch, operations):
    1 for present, 0 for absent and -1 for unknown.

    Args:
        weight: The regularizer's weight. By default it is automatic in a
            `ConstrainedModel`, and 0.1 elsewhere.
        steps: The projection's steps: by default 10, or 300 with `converge`.
        step_size: The size of a gradient step.
        converge: If True, the projection instead seeks the nearest point that
            is `margin` inside every half-space. A row for which there is none
            stays violated, and phase 2 reports it.
        margin: That distance from the boundaries.
        partial: If True, an operation that a row does not list is unknown
            rather than absent.
        names: The operations to use, in order. By default `ConstrainedModel`
            takes all of those in the first relations that it is given.
        **kwargs: `project` and `name`, as for `Constraint`.
    """

    relation = terms.OPERATIONS
    _default_weight = DefaultWeight(0.1)
    automatic_strength = 0.3

    def __init__(
        self,
        weight: float | None = _default_weight,
        *,
        steps: int | None = None,
        step_size: float = 0.01,
        converge: bool = False,
        margin: float = 0.01,
        partial: bool = False,
        names: Sequence[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, **kwargs)
        steps = (300 if converge else 10) if steps is None else steps
        self.steps = int(non_negative("steps", steps))
        self.step_size = non_negative("step_size", step_size)
        self.margin = non_negative("margin", margin)
        self.converge = converge
        self.partial = partial
        self.names = None if names is None else tuple(map(str, names))
        self.kernel: Any = None

    def build(
        self,
        embeddings_shape: tuple[int | None, ...],
        partners_shape: tuple[int | None, ...] | None = None,
    ) -> None:
        super().build(embeddings_shape)
        if self.names is None:
            if partners_shape is None or partners_shape[-1] is None:
                raise ValueError(
                    "Operations cannot tell how many half-spaces to learn. Pass tags "
                    "in its first call, or `names=` to its constructor."
                )
            self.names = tuple(map(str, range(partners_shape[-1])))
        count = len(self.names)
        exact = {"dtype": "float32", "autocast": False}
        self.kernel = self.add_weight(
            (embeddings_shape[-1], count), "glorot_uniform", name="kernel", **exact
        )
        self.bias = self.add_weight((count,), "zeros", name="bias", **exact)

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        if self.built:
            store["names"] = np.frombuffer(json.dumps(self.names).encode(), "uint8")

    def load_own_variables(self, store: Any) -> None:
        values = {key: np.array(store[key]) for key in store.keys()}  # noqa: SIM118
        text = values.pop("names", None)
        stored = None if text is None else json.loads(text.tobytes())
        if values and not self.built:
            # A new model would build this layer only once it has seen the relations.
            names, (width, count) = stored or self.names, values["0"].shape
            self.build((None, width), (None, count))
            self.names = names and tuple(names)
        super().load_own_variables(values)

    def build_for(self, relations: Relations, width: int) -> None:
        self.names = self.names or relations.operation_names
        if not self.built:
            self(ops.zeros((1, width)))
        if not set(self.names or ()) & set(relations.operation_names):
            raise ValueError(
                f"Operations knows {self.names!r:.80}, and `relations` names none of "
                f"them: {relations.operation_names!r:.80}. Use the same names, or a "
                "new layer."
            )

    def penalty(self, first: Tensor, second: Tensor) -> Tensor:
        sides = self._sides(second)
        return ops.sum(ops.abs(sides) * ops.softplus(-sides * self._logits(first)), -1)

    def projection(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        move = self._nearest_inside if self.converge else self._descend
        moved = move(ops.stop_gradient(first), self._sides(second))
        return first + ops.stop_gradient(moved - first), second

    def violation(self, first: Tensor, second: Tensor) -> Tensor:
        wrong = self._sides(second) * ops.where(self._logits(first) >= 0, 1.0, -1.0) < 0
        return ops.sum(ops.cast(wrong, "float32"), axis=-1)

    def get_config(self) -> dict[str, Any]:
        own = ("steps", "step_size", "converge", "margin", "partial", "names")
        return {**super().get_config(), **{name: getattr(self, name) for name in own}}

    def penalty_unit(self, embeddings: Tensor, mean: Any) -> Tensor:
        return self.kernel.shape[-1] * math.log(2)

    def _logits(self, embeddings: Tensor) -> Tensor:
        return ops.matmul(embeddings, self.kernel) + self.bias

    def _sides(self, tags: Tensor) -> Tensor:
        """Returns 1 for inside a half-space, -1 for outside and 0 for unknown."""
        inside = ops.cast(tags == terms.PRESENT, "float32")
        if self.partial:
            return inside
        return inside - ops.cast(tags == terms.ABSENT, "float32")

    def _descend(self, points: Tensor, sides: Tensor) -> Tensor:
        def step(_: Tensor, points: Tensor) -> Tensor:
            pull = sides * ops.sigmoid(-sides * self._logits(points))
            pull = ops.matmul(pull, ops.transpose(self.kernel))
            return points + self.step_size * pull

        return ops.fori_loop(0, self.steps, step, points)

    def _nearest_inside(self, points: Tensor, sides: Tensor) -> Tensor:
        """Projects by accelerated ascent on the dual: a multiplier per half-space."""
        lengths = ops.norm(self.kernel, axis=0) + 1e-12
        normals = ops.transpose(self.kernel / lengths)
        overlaps = ops.matmul(ops.transpose(normals), normals)
        # This bounds the largest eigenvalue closely, without a decomposition.
        rate = 1 / ops.sqrt(ops.norm(ops.matmul(overlaps, overlaps)) + 1e-12)

        def moved(multipliers: Tensor) -> Tensor:
            return points + ops.matmul(multipliers * sides, normals)

        def step(index: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            previous, ahead = state
            depths = sides * self._logits(moved(ahead)) / lengths
            current = ops.relu(ahead + rate * (self.margin * ops.abs(sides) - depths))
            momentum = 1 - 3 / (ops.cast(index, "float32") + 3)
            return current, current + momentum * (current - previous)

        start = ops.zeros_like(sides)
        return moved(ops.fori_loop(0, self.steps, step, (start, start))[0])

    def _check_shapes(self, embeddings: Tensor, partners: Tensor) -> None:
        if len(partners.shape) != 2 or partners.shape[-1] != self.kernel.shape[-1]:
            raise ValueError(
                f"Operations needs tags of shape (batch, {self.kernel.shape[-1]}). "
                f"Received shape {tuple(partners.shape)}; give one column per "
                "operation."
            )

    def project_classes(
        self, points: np.ndarray, classes: np.ndarray, relations: Relations
    ) -> np.ndarray:
        members = graphs.membership(classes)
        points = points.copy()
        for start in range(0, len(points), _CHUNK_ROWS):
            chunk = slice(start, start + _CHUNK_ROWS)
            present, absent = self._votes(members[chunk], relations)
            # Where a class's rows disagree, no point can please them all.
            agreed = np.where(present == absent, terms.UNKNOWN, present)
            tensors = (
                ops.convert_to_tensor(a, "float32") for a in (points[chunk], agreed)
            )
            points[chunk] = ops.convert_to_numpy(self.projection(*tensors)[0])
        return points

    def _votes(self, members: Any, relations: Relations) -> np.ndarray:
        """Tells whether any row of each class has an operation, and if any lacks it."""
        votes = np.zeros((2, members.shape[0], len(self.names or ())), bool)
        pairs = members.tocoo()
        # A class may hold any number of rows, so those are taken in chunks too.
        for start in range(0, pairs.nnz, _CHUNK_ROWS):
            chunk = slice(start, start + _CHUNK_ROWS)
            tags = relations.operation_tags(pairs.col[chunk], self.names or ())
            classes, firsts = np.unique(pairs.row[chunk], return_index=True)
            for found, tag in zip(votes, (terms.PRESENT, terms.ABSENT), strict=True):
                found[classes] |= np.logical_or.reduceat(tags == tag, firsts)
        return votes
