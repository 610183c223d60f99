"""The terms of a step's loss, and the metrics that log them."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_constraints.backend.tensorflow.replicas import num_replicas
from keras_constraints.callbacks.finite_loss import SPREAD
from keras_constraints.layers.constraint import add_to_mean, count_rows

CONSISTENCY, BALANCE, ORDER = "consistency_loss", "balance_loss", "order_loss"
TAUGHT, CONFIDENCE = "taught_loss", "confidence_loss"


class Answered(NamedTuple):
    """A batch with the model's outputs: the arguments of `compute_loss`."""

    x: Any
    y: Any
    y_pred: Any
    sample_weight: Any


class LossTerms(keras.Layer):
    """The metrics of every loss term that is not a constraint's own."""

    def __init__(self) -> None:
        super().__init__(name="loss_terms")
        # Saved models hold these metrics' variables, in this order.
        names = ["task", "regularizer", "agreement", "embedding_match", "output_match"]
        names = [*(f"{name}_loss" for name in names), SPREAD]
        names += [CONSISTENCY, BALANCE, ORDER, TAUGHT, CONFIDENCE]
        self.means = [keras.metrics.Mean(name, "float32") for name in names]
        self.built = True

    def record(
        self,
        loss_metric: keras.Metric,
        loss: Any,
        terms: dict[str, Any],
        embeddings: Any,
    ) -> list[str]:
        """Returns the names of the metrics that it updated."""
        rows = count_rows(embeddings)
        loss_metric.update_state(loss * num_replicas(), sample_weight=rows)
        # Collapsed embeddings satisfy every relation; this shows them.
        spread = ops.sqrt(ops.sum(ops.var(ops.cast(embeddings, "float32"), axis=0)))
        values = {**terms, SPREAD: spread}
        for metric in self.means:
            if metric.name in values:
                add_to_mean(metric, values[metric.name], rows)
        return [loss_metric.name, *values]


def training_loss(compute_loss: Callable[..., Any], answered: Answered) -> Any:
    """Calls a model's `compute_loss`, whose override may lack `training`."""
    arguments = answered._asdict()
    if "training" in inspect.signature(compute_loss).parameters:
        arguments["training"] = True
    return compute_loss(**arguments)


def split_loss(
    loss: Any, added: list[Any], constraints: Iterable[keras.Layer]
) -> dict[str, Any]:
    """The task's and the regularizers' shares of a loss. `added` is `model.losses`."""
    penalties = {id(term) for layer in constraints for term in layer.losses}
    terms = {"task_loss": loss * num_replicas() - total(added)}
    if own := [term for term in added if id(term) not in penalties]:
        terms["regularizer_loss"] = total(own)
    return terms


def total(losses: Iterable[Any]) -> Any:
    return sum((ops.sum(ops.cast(term, "float32")) for term in losses), 0.0)


def per_replica(loss: Any) -> Any:
    """Replicas' gradients are summed, so a term added by hand is shared out."""
    return loss / num_replicas()
