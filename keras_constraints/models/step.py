"""Does what the steps of both phases share: partners, constraints and loss terms."""

import inspect
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import keras
import tensorflow as tf
from keras import ops, tree

from keras_constraints import keras_internals
from keras_constraints.backend.tensorflow.replicas import num_replicas
from keras_constraints.callbacks.finite_loss import LOGGED_TERMS, SPREAD
from keras_constraints.data import batches
from keras_constraints.layers import constraint
from keras_constraints.layers.constraint import Constraint
from keras_constraints.models.outputs import as_columns, row_means
from keras_constraints.relations.relations import EQUIVALENT


class Answered(NamedTuple):
    """Holds a batch with the model's outputs: the arguments of `compute_loss`."""

    x: Any
    y: Any
    y_pred: Any
    sample_weight: Any = None


class SharedRows:
    """Holds a batch of a `SharedArray`: its distinct values, and each row's index."""

    def __init__(self, values: Any, index: Any) -> None:
        self.values, self.index = values, index


class LossTerms(keras.Layer):
    """Holds the metrics of every loss term that is not a constraint's own."""

    def __init__(self) -> None:
        super().__init__(name="loss_terms")
        self.means = [keras.metrics.Mean(name, "float32") for name in LOGGED_TERMS]
        self.built = True


class Step:
    """Takes one batch through a `ConstrainedModel`, and gathers its loss terms.

    Attributes:
        side: The list of the head's side inputs.
        embeddings: Those of the rows that `partners` and the constraints refer to.
        projected: What the head answers for the task loss.
        partners: By relation, a constraint's call arguments.
        unweighted: Layers that have not added their loss, with each row's penalty.
        terms: The loss terms so far, by their names in logs.
        weights: The step's automatic weights, likewise.
        updated: The names of the metrics that the step has updated.
    """

    def __init__(self, model: Any, batch: dict[str, Any]) -> None:
        self.model, self.batch = model, batch
        flat = tree.flatten(batch[batches.INPUTS])
        for place, values in batch.get(batches.SHARED, {}).items():
            prepared = model.prepare_side_input(values)
            flat[int(place)] = SharedRows(prepared, flat[int(place)])
        x = tree.pack_sequence_as(batch[batches.INPUTS], flat)
        self._inputs, self.side = model.input_layout.split(x, model.encoder)
        if substitutes := batch.get(batches.SUBSTITUTES):
            self._inputs = tree.pack_sequence_as(self._inputs, substitutes)
        self.partners: dict[str, dict[str, Any]] = {}
        self.unweighted: list[tuple[Constraint, Any]] = []
        self.terms: dict[str, Any] = {}
        self.weights: dict[str, Any] = {}
        self.updated: list[str] = []

    def encode(self, training: bool | None) -> None:
        """Encodes the batch's own rows alone."""
        self.embeddings = self.projected = embed(self.model, self._inputs, training)

    def constrain(self, training: bool | None, automatic: bool) -> None:
        """Encodes the rows and their partners, and applies the constraints.

        It takes one pass, so that the encoder's own regularizers count once.
        """
        batch, layers = self.batch, self.model.constraints
        related = [batch[batches.RELATED]] if batches.RELATED in batch else []
        if related or batches.PARTNERS in batch:
            own, *others = self._encode_partners([self._inputs], related, training)
            self.embeddings = others[0] if related else own
        else:
            self.encode(training)
        deferred = [c for c in layers if automatic and c.is_automatic]
        deferred += [c for c in layers if related and c.relation == EQUIVALENT]
        self.projected = projected = self._apply_constraints(training, deferred)
        if related:
            twice = batch.get(batches.IN_BOTH_PARTS)
            self.projected = own if twice is None else ops.where(twice, projected, own)

    def measure(self) -> None:
        """Logs the constraints' violations, in a step that they take no part in."""
        if batches.PARTNERS in self.batch:
            self._encode_partners([], [], training=False)
        self._apply_constraints(training=True)
        self.updated = [name for name in self.updated if name.endswith("_violation")]

    def task_loss(self, answered: Answered) -> Any:
        """Returns the model's `compute_loss`, and notes its shares in `terms`."""
        loss, added = compute_loss(self.model, answered), self.model.losses
        penalties = {id(term) for c in self.model.constraints for term in c.losses}
        self.terms["task_loss"] = loss * num_replicas() - total(added)
        if own := [term for term in added if id(term) not in penalties]:
            self.terms["regularizer_loss"] = total(own)
        return loss

    def loss_of(self, outputs: Any, answered: Answered) -> Any:
        """Returns the task loss of other outputs, without the layers' losses."""
        loss = compute_loss(self.model, answered._replace(y_pred=outputs))
        return loss * num_replicas() - total(self.model.losses)

    def divergence(self, first: Any, second: Any) -> Any:
        """Returns how far apart two batches of outputs are, row by row."""
        gaps, described = 0.0, self.model.describe_outputs(first)
        columns = map(as_columns, (first, second))
        for output, a, b in zip(described, *columns, strict=True):
            if output.weight != 0:
                own = row_means(output.divergence(a, b, self.model.output_loss))
                gaps = gaps + (own if output.weight is None else output.weight * own)
        return gaps

    def borrowed_side(self) -> list[Any]:
        """Gives each row a later row's side inputs: equivalence holds for any."""

        def rolled(rows: Any) -> Any:
            if batches.GROUPED not in self.batch:
                return ops.concatenate([rows[1:], rows[:1]])
            # In a small batch, the full distance would lead back to the same row.
            count = ops.shape(rows)[0]
            distance = ops.maximum(ops.minimum(count // 2, batches.GROUP_ROWS), 1)
            return ops.take(rows, (ops.arange(count) + distance) % count, axis=0)

        return _map_rows(rolled, self.side)

    def agreement(self) -> dict[str, Any]:
        """Returns the term for equivalent rows' outputs by name, if there is one."""
        weight, head = self.model.agreement_weight, self.model.call_head
        if not (weight and (pairs := self.partners.get(EQUIVALENT))):
            return {}
        pair, present = (self.embeddings, pairs["partners"]), pairs["present"]
        side = self.borrowed_side()
        if not any(isinstance(part, SharedRows) for part in side):
            gaps = self.divergence(*(head(part, side) for part in pair))
            return {"agreement_loss": weight * ops.mean(ops.where(present, gaps, 0.0))}
        # Shapes may vary here, so the head runs once, on the rows that have a partner.
        # The first row always goes along, to keep the batch from being empty.
        rows = tf.where(present | (tf.range(tf.size(present)) == 0))[:, 0]
        both = [tf.gather(part, rows) for part in pair]
        side = _map_rows(lambda part: tf.gather(part, tf.tile(rows, [2])), side)
        gaps = self.divergence(*tf.split(head(tf.concat(both, 0), side), 2))
        gap = ops.sum(ops.where(tf.gather(present, rows), gaps, 0.0))
        return {"agreement_loss": weight * gap / ops.cast(tf.size(present), "float32")}

    def finish(self, loss: Any, added: dict[str, Any]) -> Any:
        """Returns the loss with the unweighted penalties and these terms. Logs all."""
        # Replicas' gradients are summed, so a term added by hand is shared out.
        for layer, penalties in self.unweighted:
            term = self.weights[weight_name(layer)] * ops.mean(penalties)
            layer.record_loss(term, penalties)
            loss = loss + term / num_replicas()
        loss = loss + total(added.values()) / num_replicas()
        rows = constraint.count_rows(self.embeddings)
        tracker = keras_internals.loss_tracker(self.model)
        tracker.update_state(loss * num_replicas(), sample_weight=rows)
        # Collapsed embeddings satisfy every relation; their spread shows them.
        variances = ops.var(ops.cast(self.embeddings, "float32"), axis=0)
        values = {**self.terms, **added, SPREAD: ops.sqrt(ops.sum(variances))}
        for metric in self.model.loss_terms.means:
            if metric.name in values:
                constraint.add_to_mean(metric, values[metric.name], rows)
        self.updated += [tracker.name, *values]
        return loss

    def _encode_partners(self, before: Any, after: Any, training: bool | None) -> Any:
        """Encodes the partners between two lists of inputs. Returns the lists'."""
        drawn = self.batch.get(batches.PARTNERS, {})
        groups = [*before, *(one["inputs"] for one in drawn.values()), *after]
        columns = zip(*map(tree.flatten, groups), strict=True)
        inputs = tree.pack_sequence_as(self._inputs, [*map(ops.concatenate, columns)])
        encoded = list(ops.split(embed(self.model, inputs, training), len(groups)))
        first, others = encoded[: len(before)], encoded[len(before) :]
        if (started := self.batch.get(batches.STARTED)) is not None:
            # Adam takes full steps on the faintest gradient, so a low weight is no use.
            others = [ops.where(started, e, ops.stop_gradient(e)) for e in others]
        for name, one in drawn.items():
            masks = {"present": one["present"], "reverse": one["reverse"]}
            self.partners[name] = {"partners": others.pop(0), **masks}
        return first + others

    def _apply_constraints(
        self, training: bool | None, deferred: Collection[Constraint] = ()
    ) -> Any:
        """Returns the projected embeddings. All but the `deferred` add their loss."""
        embeddings = projected = self.embeddings
        tags = self.batch.get(batches.TAGS, {})
        for layer in constraint.in_projection_order(self.model.constraints):
            related = self.partners.get(layer.relation) or tags.get(layer.metric_prefix)
            if not related:
                continue
            if training and layer in deferred:
                penalties = layer.row_penalties(embeddings, **related)
                self.unweighted.append((layer, penalties))
                related = {**related, "regularize": False}
            projected = layer(
                embeddings, **related, projected=projected, training=training
            )
            self.updated += [metric.name for metric in layer.metrics]
        return projected


def embed(model: Any, inputs: Any, training: bool | None = False) -> Any:
    """Runs the model's encoder, and checks the shape of its embeddings."""
    embeddings = model.call_encoder(inputs, training)
    if tree.is_nested(embeddings) or len(embeddings.shape) != 2:
        raise ValueError(
            "The encoder must return one tensor of shape (batch, width). Received "
            f"{tree.map_structure(lambda t: t.shape, embeddings)}; pool or flatten it."
        )
    return embeddings


def compute_loss(model: keras.Model, answered: Answered) -> Any:
    """Calls a model's `compute_loss` for training, though an override may not ask."""
    arguments = answered._asdict()
    if "training" in inspect.signature(model.compute_loss).parameters:
        arguments["training"] = True
    return model.compute_loss(**arguments)


def weight_name(layer: Constraint) -> str:
    return f"{layer.metric_prefix}_weight"


def total(losses: Iterable[Any]) -> Any:
    return sum((ops.sum(ops.cast(term, "float32")) for term in losses), 0.0)


def _map_rows(function: Any, side: list[Any]) -> list[Any]:
    """Reorders or selects the rows of side inputs, shared or not."""
    return [
        SharedRows(x.values, function(x.index))
        if isinstance(x, SharedRows)
        else function(x)
        for x in side
    ]
