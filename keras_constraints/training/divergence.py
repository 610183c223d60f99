"""How far apart two outputs of the head are, in terms that suit its loss."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import tensorflow as tf
from keras import ops, tree

from keras_constraints.training.shortcuts import map_rows

Divergence = Callable[[Any, Any], Any]

_REGRESSION = ("meansquarederror", "meanabsoluteerror", "huber", "logcosh")


def output_divergence(model: Any, first: Any, second: Any) -> Any:
    """One number per row, summed over the head's outputs."""
    total = 0.0
    weights = getattr(model._compile_loss, "_user_loss_weights", None)
    for a, b, loss, weight in zip(
        tree.flatten(first),
        tree.flatten(second),
        loss_per_output(model, first),
        _per_output(model, first, weights),
        strict=True,
    ):
        if loss is None:
            continue
        measure = _per_row(model.output_loss) if model.output_loss else _suited_to(loss)
        a, b = (
            ops.cast(t if len(t.shape) > 1 else t[:, None], "float32") for t in (a, b)
        )
        values = measure(a, b)
        values = ops.mean(values, axis=tuple(range(1, len(values.shape))))
        total += values if weight is None else weight * values
    return total


def other_rows(side_inputs: list[Any], distance: int = 1) -> list[Any]:
    """Gives each row a later row's side inputs: equivalence holds for any of them."""

    def rolled(rows: Any) -> Any:
        if distance == 1:
            return ops.concatenate([rows[1:], rows[:1]])
        # In a small batch, the full distance would lead back to the same row.
        return tf.roll(rows, -tf.clip_by_value(tf.shape(rows)[0] // 2, 1, distance), 0)

    return map_rows(rolled, side_inputs)


def loss_per_output(model: Any, outputs: Any) -> list[Any]:
    loss = getattr(model, "loss", None) or "mean_squared_error"
    return _per_output(model, outputs, loss)


def _per_output(model: Any, outputs: Any, given: Any) -> list[Any]:
    """An argument of `compile`, in the order of the flattened outputs."""
    if isinstance(given, dict):
        names = sorted(outputs) if isinstance(outputs, dict) else model.output_names
        return [given.get(name) for name in names]
    count = len(tree.flatten(outputs))
    return list(given) if isinstance(given, list | tuple) else [given] * count


def _suited_to(loss: Any) -> Divergence:
    loss = keras.losses.get(loss)
    name = getattr(loss, "__name__", type(loss).__name__).replace("_", "").lower()
    logits = getattr(loss, "from_logits", False)
    if "binary" in name:
        return partial(_binary_divergence, logits=logits)
    if "crossentropy" in name or name == "kldivergence":
        return partial(_categorical_divergence, logits=logits)
    return _per_row(loss if name in _REGRESSION else "mean_squared_error")


def _per_row(loss: Any) -> Divergence:
    loss = keras.losses.get(loss)
    return loss.call if isinstance(loss, keras.losses.Loss) else loss


def _categorical_divergence(a: Any, b: Any, logits: bool) -> Any:
    """The mean of the Kullback-Leibler divergences in both directions."""
    a, b = (ops.log_softmax(t) if logits else _log(t) for t in (a, b))
    return ops.sum((ops.exp(a) - ops.exp(b)) * (a - b), axis=-1) / 2


def _binary_divergence(a: Any, b: Any, logits: bool) -> Any:
    a, b = (t if logits else _log(t) - _log(1 - t) for t in (a, b))
    return ops.mean((ops.sigmoid(a) - ops.sigmoid(b)) * (a - b), axis=-1) / 2


def _log(probabilities: Any) -> Any:
    return ops.log(probabilities + keras.config.epsilon())
