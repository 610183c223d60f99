"""The weights of constraints that were given none: `strength * gain / unit`.

The gain is how much the embeddings lower the task loss, and the unit is the size of a
penalty that has not been learned. So a constraint never costs more than a share of
what the embeddings are worth, and gives way if it starts to make them worthless.

Both are measured on the whole batch. Replicas take turns at each mean, so a step calls
these after it has read its layers' losses.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
from keras import ops, tree

from keras_constraints.backend.tensorflow.replicas import batch_mean
from keras_constraints.layers.constraint import Constraint
from keras_constraints.layers.equivalence import Equivalence, unrelated_distance
from keras_constraints.models.loss_terms import per_replica
from keras_constraints.models.partners import Constrained


class TaskLosses(NamedTuple):
    """A batch's task loss, and what it would be if the embeddings told nothing."""

    actual: Any
    blind: Any


def log_name(layer: Constraint) -> str:
    return f"{layer.metric_prefix}_weight"


def task_losses(
    task_loss: Callable[[Any], Any],
    scope: keras.StatelessScope,
    outputs: Any,
    embeddings: Any,
    head: Callable[[Any], Any] | None,
) -> TaskLosses:
    """The blind loss is that of the batch's mean output, given as every row's.

    Args:
        scope: Discards what these further calls do to metrics and random states.
        head: Given if there are side inputs. What those gain alone does not count,
            or it would pay for collapsing embeddings that are not yet of use.
    """
    average = _averaged(outputs)
    centre = _averaged(embeddings) if head else None
    with scope:
        guesses = [average, head(centre)] if head else [average]
        losses = ops.stack([task_loss(one) for one in (outputs, *guesses)])
    losses = batch_mean(ops.cast(losses, "float32")[None])
    return TaskLosses(losses[0], ops.min(losses[1:]))


def output_spread(divergence: Callable[[Any, Any], Any], outputs: Any) -> Any:
    """Stands for the blind loss without labels: how much the answers vary."""
    return batch_mean(divergence(outputs, _averaged(outputs)))


def constraint_weights(losses: TaskLosses, encoded: Constrained) -> dict[str, Any]:
    """The weight for each of the batch's unweighted penalties, by its name in logs."""
    # Any floor above 0 would go on shrinking embeddings that nothing holds apart.
    gain = ops.relu(losses.blind - losses.actual)
    embeddings = ops.cast(encoded.embeddings, "float32")
    return {
        log_name(layer): _weight(
            layer._strength * gain,
            layer._penalty_unit(embeddings, batch_mean),
            penalties,
        )
        if layer._is_automatic
        else ops.convert_to_tensor(layer.weight, "float32")
        for layer, penalties in encoded.unweighted
    }


def distance_weight(blind_loss: Any, targets: Any, distance: Any) -> Any:
    """`Equivalence`'s weight, for a mean squared distance to fixed targets.

    Those cannot collapse, so the whole blind loss stands for the gain.
    """
    unit = unrelated_distance(targets, batch_mean)
    return _weight(Equivalence._strength * ops.abs(blind_loss), unit, distance[None])


def add_penalties(loss: Any, weights: dict[str, Any], encoded: Constrained) -> Any:
    """The loss with the batch's unweighted penalties, which it also logs."""
    for layer, penalties in encoded.unweighted:
        term = weights[log_name(layer)] * ops.mean(penalties)
        layer._record_loss(term, penalties)
        loss = loss + per_replica(term)
    return loss


def _weight(budget: Any, unit: Any, penalties: Any) -> Any:
    # A batch of rows that are all alike has no unit to speak of.
    weight = budget / ops.maximum(unit, batch_mean(penalties))
    # A NaN must show in the term that it came from, and in no other.
    return ops.stop_gradient(ops.where(ops.isfinite(weight), weight, 0.0))


def _averaged(values: Any) -> Any:
    """The same structure, in which every row is the batch's mean."""

    def average(rows: Any) -> Any:
        if "float" not in keras.backend.standardize_dtype(rows.dtype) or not len(
            rows.shape
        ):
            return rows
        mean = batch_mean(ops.cast(rows, "float32"))
        return ops.zeros_like(rows) + ops.cast(mean, rows.dtype)

    return tree.map_structure(average, values)
