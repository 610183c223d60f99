"""The parts of a training step that both phases share."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import keras
import tensorflow as tf
from keras import ops, tree

from keras_constraints.core.relations import ENTAILS, EQUIVALENT, OPERATIONS
from keras_constraints.layers.constraint import Constraint
from keras_constraints.training import shortcuts
from keras_constraints.training.batches import GROUP_ROWS, GROUPED
from keras_constraints.training.divergence import other_rows, output_divergence

if TYPE_CHECKING:
    from keras_constraints.training.model import ConstrainedModel

SPREAD = "embedding_spread"


class Forward(NamedTuple):
    outputs: Any
    embeddings: Any
    side: list[Any]
    # The equivalent partners' embeddings and their mask, if the batch has any.
    equivalent: tuple[Any, Any] | None
    # The names of the constraints' metrics that this pass updated.
    measured: list[str]


class LossTerms(keras.Layer):
    """The metrics of every loss term that is not a constraint's own."""

    def __init__(self) -> None:
        super().__init__(name="loss_terms")
        names = ["task", "regularizer", "agreement", "embedding_match", "output_match"]
        self.means = [
            keras.metrics.Mean(name, "float32")
            for name in [*(f"{name}_loss" for name in names), SPREAD]
        ]
        self.built = True

    def record(
        self,
        loss_metric: keras.Metric,
        loss: Any,
        terms: dict[str, Any],
        embeddings: Any,
    ) -> None:
        rows = ops.shape(embeddings)[0]
        loss_metric.update_state(loss * _replicas(), sample_weight=rows)
        # Collapsed embeddings satisfy every relation; this shows them.
        spread = ops.sqrt(ops.sum(ops.var(ops.cast(embeddings, "float32"), axis=0)))
        values = {**terms, SPREAD: spread}
        for metric in self.means:
            if metric.name in values:
                metric.update_state(values[metric.name], sample_weight=rows)


def checked_constraints(constraints: Sequence[Constraint]) -> list[Constraint]:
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
    """Classes, then half-spaces, then norms: each undoes the earlier ones least."""
    ranks = {EQUIVALENT: 0, OPERATIONS: 2, ENTAILS: 3}
    return sorted(constraints, key=lambda constraint: ranks.get(constraint.relation, 1))


def forward(
    model: "ConstrainedModel", batch: dict[str, Any], training: bool | None
) -> Forward:
    own, side = shortcuts.split_inputs(model, batch)
    if "substitutes" in batch:
        own = tree.pack_sequence_as(own, batch["substitutes"])
    embeddings, encoded = encode_with_partners(model, batch, own, training)
    projected, measured = constrain(model, batch, embeddings, encoded, training)
    equivalent = None
    if EQUIVALENT in encoded:
        equivalent = encoded[EQUIVALENT], batch["partners"][EQUIVALENT]["present"]
    outputs = model._apply_head(projected, side, training)
    return Forward(outputs, embeddings, side, equivalent, measured)


def constrain(
    model: "ConstrainedModel",
    batch: dict[str, Any],
    embeddings: Any,
    encoded_partners: dict[str, Any],
    training: bool | None,
) -> tuple[Any, list[str]]:
    """Runs the constraints that the batch has data for."""
    projected, measured = embeddings, []
    for layer in in_projection_order(model.constraints):
        related = batch.get("tags", {}).get(layer.metric_prefix)
        if layer.relation in encoded_partners:
            drawn = batch["partners"][layer.relation]
            related = {
                "partners": encoded_partners[layer.relation],
                "present": drawn["present"],
                "reverse": drawn["reverse"],
            }
        if related is not None:
            projected = layer(
                embeddings, **related, projected=projected, training=training
            )
            measured += [metric.name for metric in layer.metrics]
    return projected, measured


def encode_with_partners(
    model: "ConstrainedModel", batch: dict[str, Any], own: Any, training: bool | None
) -> tuple[Any, dict[str, Any]]:
    """One pass for rows and partners, so the encoder's own regularizers count once."""
    partners = batch.get("partners")
    if not partners:
        return model._encode(own, training), {}
    columns = zip(
        tree.flatten(own), *(p["inputs"] for p in partners.values()), strict=True
    )
    inputs = tree.pack_sequence_as(own, [ops.concatenate(parts) for parts in columns])
    embeddings, *others = ops.split(model._encode(inputs, training), 1 + len(partners))
    return embeddings, dict(zip(partners, others, strict=True))


def task_loss(
    model: "ConstrainedModel", y: Any, outputs: Any, sample_weight: Any
) -> Any:
    return model._compile_loss(y, outputs, sample_weight) * _replicas()


def split_loss(model: "ConstrainedModel", loss: Any) -> dict[str, Any]:
    """Tells the task's share of a loss from that of the layers' own regularizers."""
    constraints = {id(term) for layer in model.constraints for term in layer.losses}
    added = model.losses
    terms = {"task_loss": loss * _replicas() - total(added)}
    if own := [term for term in added if id(term) not in constraints]:
        terms["regularizer_loss"] = total(own)
    return terms


def agreement_loss(
    model: "ConstrainedModel", batch: dict[str, Any], result: Forward
) -> Any:
    assert result.equivalent is not None
    partners, present = result.equivalent
    side = borrowed(batch, result.side)
    if not shortcuts.is_shared(side):
        gaps = output_gaps(model, result.embeddings, partners, side)
        return model.agreement_weight * ops.mean(ops.where(present, gaps, 0.0))
    # Shapes may vary here, so the head runs once, on the rows that have a partner.
    # The first row always goes along, to keep the batch from being empty.
    rows = tf.where(present | (tf.range(tf.size(present)) == 0))[:, 0]
    both = [tf.gather(part, rows) for part in (result.embeddings, partners)]
    side = shortcuts.map_rows(lambda part: tf.gather(part, tf.tile(rows, [2])), side)
    outputs = model._apply_head(tf.concat(both, 0), side)
    gaps = output_divergence(model, *tf.split(outputs, 2))
    total = ops.sum(ops.where(tf.gather(present, rows), gaps, 0.0))
    return model.agreement_weight * total / ops.cast(tf.size(present), "float32")


def borrowed(batch: dict[str, Any], side: list[Any]) -> list[Any]:
    return other_rows(side, GROUP_ROWS if GROUPED in batch else 1)


def output_gaps(
    model: "ConstrainedModel", first: Any, second: Any, side: list[Any]
) -> Any:
    """How far apart the head puts two embeddings of each row."""
    outputs = (model._apply_head(embeddings, side) for embeddings in (first, second))
    return output_divergence(model, *outputs)


def without_idle(
    model: "ConstrainedModel", logs: dict[str, Any], used: Iterable[str] = ()
) -> dict[str, Any]:
    """Drops the metrics that this step did not update, which would read as zero."""
    layers: list[keras.Layer] = [model._terms, *model.constraints]
    idle = {metric.name for layer in layers for metric in layer.metrics} - set(used)
    return {name: value for name, value in logs.items() if name not in idle}


def total(losses: Iterable[Any]) -> Any:
    return sum((ops.sum(ops.cast(term, "float32")) for term in losses), 0.0)


def per_replica(loss: Any) -> Any:
    """Replicas' gradients are summed, so a term added by hand is shared out."""
    return loss / _replicas()


def _replicas() -> int:
    return tf.distribute.get_strategy().num_replicas_in_sync
