"""Interprets each output of a head: its answers, and how far apart two are."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import activations, losses, ops, tree
from scipy import special

from keras_constraints.keras_internals import producer
from keras_constraints.layers.coarse_classes import CoarseClasses
from keras_constraints.layers.label_rules import LabelRules
from keras_constraints.relations.relations import Relations
from keras_constraints.solvers.answers import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from keras_constraints.solvers.reconciling import reconcile

CATEGORICAL, BINARY = "categorical", "binary"

_STOCK_LOSSES = {
    CATEGORICAL: (
        losses.categorical_crossentropy,
        losses.categorical_focal_crossentropy,
        losses.sparse_categorical_crossentropy,
        losses.kl_divergence,
    ),
    BINARY: (losses.binary_crossentropy, losses.binary_focal_crossentropy),
    REGRESSION: (
        losses.mean_squared_error,
        losses.mean_absolute_error,
        losses.huber,
        losses.log_cosh,
    ),
}
# Keras resolves these two names only once it sees the labels.
_CROSSENTROPY = "crossentropy", "ce"
_ACTIVATIONS = {activations.softmax: CATEGORICAL, activations.sigmoid: BINARY}


@dataclass(frozen=True)
class Output:
    """Describes one output of a head.

    Attributes:
        kind: CATEGORICAL (one distribution a row), BINARY (a yes or no in each
            column) or REGRESSION (any numbers).
        distance: For REGRESSION, the Keras loss that compares two outputs.
        weight: Its loss weight, which is 0 if it has no loss.
        layer: The layer that gives it, if that is known.
    """

    kind: str
    from_logits: bool = False
    distance: Any = "mean_squared_error"
    weight: float | None = None
    layer: keras.Layer | None = None

    def answers(self, outputs: np.ndarray) -> tuple[np.ndarray, str]:
        """Returns probabilities or values as (rows, columns), and their `kind`."""
        values = np.asarray(outputs, "float64" if self.from_logits else None)
        values = values[:, None] if values.ndim == 1 else values
        if self.kind == REGRESSION:
            return values, REGRESSION
        if self.kind == BINARY:
            values = special.expit(values) if self.from_logits else values.clip(0, 1)
            return values, MULTI_LABEL if values.shape[1] > 1 else SINGLE_LABEL
        if self.from_logits:
            return special.softmax(values, axis=1), SINGLE_LABEL
        # Keras's losses take scores that do not sum to 1, and scale them.
        values = values.clip(np.finfo(values.dtype).tiny)
        return values / values.sum(axis=1, keepdims=True), SINGLE_LABEL

    def reconciled(
        self,
        outputs: np.ndarray,
        relations: Relations,
        solve: Callable[..., np.ndarray] = reconcile,
    ) -> np.ndarray:
        """Moves outputs, logits included, so that their answers obey the rules."""
        before, kind = self.answers(outputs)
        after = solve(before, with_label_rules(relations, self.layer), kind=kind)
        moved = (after != before).any(axis=1)
        if self.from_logits:
            # Certainty would be an infinite logit.
            after = after.clip(1e-300, 1 - 1e-16)
            after = special.logit(after) if self.kind == BINARY else np.log(after)
        result = outputs.reshape(after.shape).copy()
        # A group's rows must end alike, even if only some of them had to move.
        classes = relations.all_certain().classes
        moved = np.bincount(classes, moved)[classes] > 0
        result[moved] = after[moved]
        return result.reshape(outputs.shape)

    def has_one_class(self, outputs: Any) -> bool:
        columns = math.prod(tree.flatten(outputs)[0].shape[1:])
        return self.kind == CATEGORICAL or (self.kind == BINARY and columns == 1)

    def distributions(self, outputs: Any) -> Any:
        """Returns probabilities. Each yes/no gets a last axis of (no, yes)."""
        if self.kind == CATEGORICAL and self.from_logits:
            return ops.softmax(outputs)
        if self.kind == CATEGORICAL:
            # Keras's losses take scores that do not sum to 1, and scale them.
            scores = ops.relu(outputs)
            return scores / (ops.sum(scores, axis=-1, keepdims=True) + 1e-7)
        yes = ops.sigmoid(outputs) if self.from_logits else ops.clip(outputs, 0.0, 1.0)
        return ops.stack([1 - yes, yes], axis=-1)

    def divergence(self, a: Any, b: Any, loss: Any = None) -> Any:
        """Compares two outputs by `loss`, or else probabilities by symmetric KL."""
        if loss or self.kind == REGRESSION:
            return _per_row(loss or self.distance, a, b)
        if self.kind == CATEGORICAL:
            a, b = (ops.log_softmax(t) if self.from_logits else _log(t) for t in (a, b))
            return ops.sum((ops.exp(a) - ops.exp(b)) * (a - b), axis=-1) / 2
        a, b = (t if self.from_logits else _log(t) - _log(1 - t) for t in (a, b))
        return ops.mean((ops.sigmoid(a) - ops.sigmoid(b)) * (a - b), axis=-1) / 2


def describe_outputs(
    outputs: Any, head: keras.Layer, compiled: dict[str, Any]
) -> list[Output]:
    """Describes each of the flattened `outputs`, given `compile`'s arguments.

    A stock loss tells the kind. Under any other, the head's last activation does.
    """
    count = len(tree.flatten(outputs))

    def per_output(given: Any) -> list[Any]:
        if isinstance(given, dict):
            names = sorted(outputs) if isinstance(outputs, dict) else head.output_names
            return [given.get(name) for name in names]
        return list(given) if isinstance(given, list | tuple) else [given] * count

    described, last = [], _last_layers(head)
    last = last if len(last) == count else [None] * count
    given = [per_output(compiled.get(name)) for name in ("loss", "loss_weights")]
    for loss, weight, layer in zip(*given, last, strict=True):
        weight = 0.0 if loss is None and compiled.get("loss") else weight
        loss = None if loss in _CROSSENTROPY else losses.get(loss)
        if (kind := _kind_of_loss(loss)) and not isinstance(layer, LabelRules):
            # The sparse loss has this in its config only.
            config = loss.get_config() if isinstance(loss, losses.Loss) else {}
            logits = config.get("from_logits", False)
            described.append(Output(kind, logits, loss, weight, layer))
        else:
            kind = _kind_of_activation(layer)
            described.append(Output(kind, weight=weight, layer=layer))
    return described


def with_label_rules(relations: Relations, head: Any) -> Relations:
    """Adds the rules of a `LabelRules` layer, if the head ends in one."""
    last = _last_layers(head)[0]
    graph = last.graph if isinstance(last, LabelRules) else None
    return relations.with_label_graph(graph)


def reapply_rules(described: list[Any], outputs: list[Any]) -> list[Any]:
    """Passes outputs that were pooled or moved through their rule layers again."""
    outputs, layers = [*outputs], [output and output.layer for output in described]
    for place, layer in enumerate(layers):
        own = [n for n, other in enumerate(layers) if other is layer]
        if isinstance(layer, LabelRules):
            outputs[place] = layer(outputs[place])
        elif isinstance(layer, CoarseClasses) and own[1:] == [place]:
            fine, coarse = sorted(own, key=lambda n: -outputs[n].shape[1])
            outputs[fine], outputs[coarse] = layer(outputs[fine])
    return outputs


def takes_classes(compiled: dict[str, Any]) -> bool:
    """Tells whether a model is compiled with one stock loss for classes or yes/no."""
    loss, *others = tree.flatten([compiled.get("loss")])
    if others or loss in _CROSSENTROPY:
        return not others
    return _kind_of_loss(losses.get(loss)) in (CATEGORICAL, BINARY)


def as_columns(outputs: Any) -> list[Any]:
    """Flattens nested outputs to float32 tensors that have at least two axes."""
    flat = tree.flatten(outputs)
    return [ops.cast(t if len(t.shape) > 1 else t[:, None], "float32") for t in flat]


def row_means(values: Any) -> Any:
    return ops.mean(values, axis=tuple(range(1, len(values.shape))))


def _last_layers(layer: Any) -> list[Any]:
    """Returns the layers that give a model's outputs, within any nested models."""
    if isinstance(layer, keras.Sequential):
        return _last_layers(layer.layers[-1]) if layer.layers else [layer]
    if isinstance(layer, keras.Function):
        inner = (_last_layers(producer(t)[0]) for t in tree.flatten(layer.output))
        return [found[0] if len(found) == 1 else None for found in inner]
    return [layer]


def _kind_of_loss(loss: Any) -> str | None:
    function = getattr(loss, "fn", loss)
    return next((k for k, known in _STOCK_LOSSES.items() if function in known), None)


def _kind_of_activation(layer: Any) -> str:
    if isinstance(layer, keras.layers.Softmax | CoarseClasses):
        return CATEGORICAL
    if isinstance(layer, LabelRules):
        return BINARY
    return _ACTIVATIONS.get(getattr(layer, "activation", None), REGRESSION)


def _per_row(loss: Any, a: Any, b: Any) -> Any:
    loss = losses.get(loss)
    return loss.call(a, b) if isinstance(loss, losses.Loss) else loss(a, b)


def _log(probabilities: Any) -> Any:
    # A head without an activation gives any numbers, which Keras's losses clip too.
    return ops.log(ops.maximum(probabilities, 0.0) + keras.config.epsilon())
