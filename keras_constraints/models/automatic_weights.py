"""Weights the constraints that were given no weight: `strength * gain / unit`.

The gain is how much the embeddings lower the task loss, and the unit is the size of a
penalty that has not been learned. So a constraint never costs more than a share of
what the embeddings are worth, and gives way if it starts to make them worthless.

Both are measured on the whole batch. Replicas take turns at each mean, so a step calls
these after it has read its layers' losses.
"""

from typing import Any

import keras
from keras import ops, tree

from keras_constraints.backend.tensorflow.replicas import batch_mean
from keras_constraints.layers.equivalence import Equivalence, unrelated_distance
from keras_constraints.models.step import Answered, Step, weight_name


def weigh_penalties(step: Step, answered: Answered) -> Any:
    """Sets the weights of the step's unweighted penalties. Returns the blind loss.

    That is the task loss if the embeddings told nothing: the loss of the batch's mean
    output, given as every row's. What side inputs gain alone does not count, or it
    would pay for collapsing embeddings that are not yet of use.
    """
    model = step.model
    guesses = [answered.y_pred, _averaged(answered.y_pred)]
    centres = [_averaged(step.projected)] if step.side else []
    with model.discarding_updates():
        guesses += [model.call_head(centre, side=step.side) for centre in centres]
        losses = ops.stack([step.loss_of(guess, answered) for guess in guesses])
    losses = batch_mean(ops.cast(losses, "float32")[None])
    blind, embeddings = ops.min(losses[1:]), ops.cast(step.embeddings, "float32")
    # Any floor above 0 would go on shrinking embeddings that nothing holds apart.
    gain = ops.relu(blind - losses[0])
    for layer, penalties in step.unweighted:
        if layer.is_automatic:
            unit = layer.penalty_unit(embeddings, batch_mean)
            weight = _weight(layer.automatic_strength * gain, unit, penalties)
        else:
            weight = ops.convert_to_tensor(layer.weight, "float32")
        step.weights[weight_name(layer)] = weight
    return blind


def output_spread(step: Step, outputs: Any) -> Any:
    """Measures how much answers vary, to stand for the blind loss without labels."""
    return batch_mean(step.divergence(outputs, _averaged(outputs)))


def distance_weight(blind_loss: Any, targets: Any, distance: Any) -> Any:
    """Returns `Equivalence`'s weight, for a mean squared distance to fixed targets.

    Those cannot collapse, so the whole blind loss stands for the gain.
    """
    budget = Equivalence.automatic_strength * ops.abs(blind_loss)
    return _weight(budget, unrelated_distance(targets, batch_mean), distance[None])


def _weight(budget: Any, unit: Any, penalties: Any) -> Any:
    # A batch of rows that are all alike has no unit to speak of.
    weight = budget / ops.maximum(unit, batch_mean(penalties))
    # A NaN must show in the term that it came from, and in no other.
    return ops.stop_gradient(ops.where(ops.isfinite(weight), weight, 0.0))


def _averaged(values: Any) -> Any:
    """Returns the same structure, in which every row is the batch's mean."""

    def average(rows: Any) -> Any:
        is_float = "float" in keras.backend.standardize_dtype(rows.dtype)
        if not (is_float and len(rows.shape)):
            return rows
        mean = batch_mean(ops.cast(rows, "float32"))
        return ops.zeros_like(rows) + ops.cast(mean, rows.dtype)

    return tree.map_structure(average, values)
