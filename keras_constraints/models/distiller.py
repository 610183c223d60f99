"""Phase 2's model: trains the encoder on projected embeddings and taught labels."""

import warnings
from typing import Any

import keras
from keras import ops, tree

from keras_constraints import keras_internals
from keras_constraints.backend.current import Trainer
from keras_constraints.backend.tensorflow import replicas
from keras_constraints.data import batches
from keras_constraints.layers.chain import apply_constraints
from keras_constraints.layers.constraint import Constraint, non_negative
from keras_constraints.models import (
    automatic_weights,
    loss_terms,
    pair_losses,
    partners,
)
from keras_constraints.models.loss_terms import Answered
from keras_constraints.models.shared_layers import frozen_statistics
from keras_constraints.models.teacher import TaughtLabels
from keras_constraints.relations.relations import EQUIVALENT

# A row is half as far from its class mean, squared, as from a partner. So 2 would
# only hold phase 1's violation where it is.
EMBEDDING_WEIGHT_FACTOR = 4
_MATCH_LOSS, _MATCH_WEIGHT = "embedding_match_loss", "embedding_match_weight"
# A batch's further entries: each row's number, projected embedding and label weight.
ROWS, TARGETS, LABEL_WEIGHTS = "rows", "targets", "label_weights"


class Distiller(Trainer):
    """Fits the encoder of `student`, a `ConstrainedModel`, under its frozen head.

    Validation and saving go to the student, so callbacks see the same metrics and
    write the same files in both phases.

    When it teaches, every row has a label, given or taught. Phase 1's terms
    then act on all pairs, and only the rows with a given label follow the targets.

    Args:
        constraints: Those of the student that have relations to read.
    """

    def __init__(
        self,
        student: keras.Model,
        constraints: list[Constraint],
        embedding_weight: float | None,
        output_weight: float,
        all_labelled: bool,
    ) -> None:
        super().__init__(name="distiller", dtype=student.dtype_policy, autocast=False)
        self.student, self._shares_side_inputs = student, student._shares_side_inputs
        self.active, self._all_labelled = constraints, all_labelled
        self.taught: TaughtLabels | None = None
        pulls = [c for c in constraints if c.relation == EQUIVALENT]
        automatic = [c._is_automatic for c in pulls or constraints]
        self._is_automatic = (
            embedding_weight is None and any(automatic) and all(automatic)
        )
        if embedding_weight is None:
            total = sum(c.weight for c in pulls)
            embedding_weight = EMBEDDING_WEIGHT_FACTOR * total or 1.0
        self.embedding_weight = non_negative("embedding_weight", embedding_weight)
        self.output_weight = non_negative("output_weight", output_weight)
        self._earlier_steps = student._trained.steps
        self.built = True
        if not self.trainable_weights:
            raise ValueError(
                "Phase 2 has nothing to train: each of the encoder's weights is frozen "
                "or shared with the head. Give it a trainable layer of its own."
            )

    @property
    def trainable_weights(self) -> list[keras.Variable]:
        frozen = {id(weight) for weight in self.student.head.weights}
        return [
            w for w in self.student.encoder.trainable_weights if id(w) not in frozen
        ]

    @property
    def trainable_variables(self) -> list[keras.Variable]:
        return self.trainable_weights

    @property
    def non_trainable_variables(self) -> list[keras.Variable]:
        trained = {id(weight) for weight in self.trainable_weights}
        return [variable for variable in self.variables if id(variable) not in trained]

    @property
    def metrics(self) -> list[keras.Metric]:
        return self.student.metrics

    def given_weights(self) -> list[float | None]:
        """Those of the embeddings' and the outputs' terms. None is automatic."""
        return [
            None if self._is_automatic else self.embedding_weight,
            self.output_weight,
        ]

    def call(self, inputs: Any, own: Any = None) -> Any:
        """Given a batch's `own` encoder input, its embeddings and what constrains them.

        A step starts here, because that clears the losses of the step before.
        """
        student = self.student
        if own is None:
            return student(inputs)
        if self.taught is not None:
            encoded = student._constrain(inputs, own, training=True, automatic=True)
            # A served row has no partner, so it must learn its label alone.
            return encoded._replace(projected=encoded.embeddings)
        embeddings = student._encode(own, training=True)
        return partners.Constrained(embeddings, embeddings, {}, [], [])

    def get_metrics_result(self) -> dict[str, Any]:
        # The student's compiled metrics have no result until its first evaluation.
        results: dict[str, Any] = {}
        for metric in self.metrics:
            if getattr(metric, "built", True):
                value = metric.result()
                results.update(
                    value if isinstance(value, dict) else {metric.name: value}
                )
        return results

    def make_test_function(self, force: bool = False) -> None:
        self.student.make_test_function(force)
        self._share_test_function(self.student)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        # TensorBoard plots validation against the optimizer's count, which must
        # go on from phase 1 there, yet start at 0 for the schedule.
        counter = keras_internals.step_counter(replicas.inner_optimizer(self.optimizer))
        counter.assign_add(self._earlier_steps)
        try:
            return super().evaluate(*args, **kwargs)
        finally:
            counter.assign_sub(self._earlier_steps)

    def save(self, *args: Any, **kwargs: Any) -> None:
        self.student.save(*args, **kwargs)

    def save_weights(self, *args: Any, **kwargs: Any) -> None:
        self.student.save_weights(*args, **kwargs)

    def load_weights(self, *args: Any, **kwargs: Any) -> None:
        self.student.load_weights(*args, **kwargs)

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        return self.student.predict(*args, **kwargs)

    def to_json(self, **kwargs: Any) -> str:
        return self.student.to_json(**kwargs)

    def _loss_and_logs(self, data: Any) -> tuple[Any, dict[str, Any]]:
        batch, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        student, answered = self.student, None
        own, side = student._split(batch)
        with frozen_statistics(student.encoder, student.head):
            encoded = self(batch, own=own)
            terms, wanted = self._output_terms(batch, encoded, side)
            if y is None and (regularizers := student.encoder.losses):
                terms["regularizer_loss"] = loss_terms.total(regularizers)
            loss = loss_terms.per_replica(loss_terms.total(terms.values()))
            if y is not None:
                answered = self._answer(
                    batch, encoded.projected, side, y, sample_weight
                )
                task = loss_terms.training_loss(student.compute_loss, answered)
                terms |= loss_terms.split_loss(task, student.losses, self.active)
                loss = loss + task
        errors = ops.cast(encoded.embeddings, "float32") - batch[TARGETS]
        distance = self._mean(batch, ops.sum(ops.square(errors), axis=-1))
        added, weights = self._automatic_terms(
            batch, encoded, side, answered, wanted, distance
        )
        added[_MATCH_LOSS] = (
            weights.get(_MATCH_WEIGHT, self.embedding_weight) * distance
        )
        loss = automatic_weights.add_penalties(loss, weights, encoded)
        loss = loss + loss_terms.per_replica(loss_terms.total(added.values()))
        logged = encoded.measured or self._measure(batch, own, encoded.embeddings)
        tracker = keras_internals.loss_tracker(student)
        logged += student._terms.record(
            tracker, loss, terms | added, encoded.embeddings
        )
        logs = {m.name: m.result() for m in self.metrics if m.name in logged}
        if answered:
            logs |= self._compiled_metrics(batch, answered)
        return loss, logs | weights

    def _compiled_metrics(self, batch: dict[str, Any], answered: Answered) -> Any:
        """Updates the user's metrics, on the rows with a given or a taught label."""
        student, is_scored = self.student, None
        if not (self._all_labelled or self.taught is not None):
            # Metrics may ignore weights, so a labelled row stands in for each other.
            weights = batch[LABEL_WEIGHTS]
            own, is_scored = ops.arange(ops.shape(weights)[0]), ops.max(weights) > 0
            rows = ops.where(weights > 0, own, ops.argmax(weights))
            taken = tree.map_structure(
                lambda t: ops.take(t, rows, axis=0), answered[1:]
            )
            answered = Answered(answered.x, *taken)
        metrics = keras_internals.compiled_metrics(student)
        if metrics is None:
            return {}
        before = [ops.copy(variable) for variable in metrics.variables]
        student.compute_metrics(*answered)
        if is_scored is not None:
            for variable, old in zip(metrics.variables, before, strict=True):
                variable.assign(ops.where(is_scored, variable, old))
        return metrics.result()

    def _output_terms(
        self, batch: dict[str, Any], encoded: partners.Constrained, side: list[Any]
    ) -> tuple[dict[str, Any], Any]:
        """The terms that compare outputs, and the targets' outputs or None."""
        student, terms, wanted = self.student, {}, None
        if self.output_weight:
            others = partners.borrowed_side_inputs(batch, side)
            wanted = student.call_head(batch[TARGETS], others)
            found = student.call_head(encoded.embeddings, others)
            gap = self._mean(batch, student._divergence(wanted, found))
            terms["output_match_loss"] = self.output_weight * gap
        return terms | student._agreement(batch, encoded, side), wanted

    def _automatic_terms(
        self,
        batch: dict[str, Any],
        encoded: partners.Constrained,
        side: list[Any],
        answered: Answered | None,
        wanted: Any,
        distance: Any,
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The terms on pairs' outputs, and all automatic weights, by log name."""
        student = self.student
        terms: dict[str, Any] = {}
        weights: dict[str, Any] = {}
        if answered and (self._is_automatic or self.taught is not None):
            losses = student._task_losses(answered, encoded.projected, side)
            if self.taught is not None:
                terms, weights = pair_losses.terms_and_weights(
                    student, batch, encoded, side, losses, {}
                )
            blind = losses.blind
        elif self._is_automatic and self.output_weight:
            spread = automatic_weights.output_spread(student._divergence, wanted)
            blind = self.output_weight * spread
        else:
            # With a single term there is nothing to balance.
            return terms, weights
        if self._is_automatic:
            pull = automatic_weights.distance_weight(blind, batch[TARGETS], distance)
            weights[_MATCH_WEIGHT] = EMBEDDING_WEIGHT_FACTOR * pull
        return terms, weights

    def _unmetered_logs(self) -> list[str]:
        return [_MATCH_WEIGHT, *self.student._unmetered_logs()]

    def reinitialize(self) -> None:
        """Copies the trainable weights from a new encoder of the same config."""
        encoder = self.student.encoder
        layers = keras_internals.all_layers(encoder)
        classes = {type(layer).__name__: type(layer) for layer in layers}
        with warnings.catch_warnings(action="ignore"):
            config = keras.saving.serialize_keras_object(encoder)
        # The config was made a line above, so any lambda in it is the user's own.
        fresh = keras.saving.deserialize_keras_object(config, classes, safe_mode=False)
        wanted = {id(weight) for weight in self.trainable_weights}
        for old, new in zip(encoder.weights, fresh.weights, strict=True):
            if id(old) in wanted:
                old.assign(new)

    def _mean(self, batch: dict[str, Any], gaps: Any) -> Any:
        """The mean of each row's gap to its target."""
        if self.taught is not None:
            # An unlabelled row's target holds the very answer to be corrected.
            gaps = ops.where(batch[LABEL_WEIGHTS] > 0, gaps, 0.0)
        return ops.mean(gaps)

    def _answer(
        self, batch: dict[str, Any], embeddings: Any, side: Any, y: Any, given: Any
    ) -> Answered:
        """What the task loss is taken of. A row counts if labelled or taught."""
        weights = batch[LABEL_WEIGHTS]
        if self.taught is not None:
            y, given, weights = self.taught.fill_in(batch[ROWS], weights > 0, y, given)
        if not self._all_labelled:
            # An overridden `compute_loss` may ignore weights, and learn placeholders.
            used = weights[:, None] > 0
            embeddings = ops.where(used, embeddings, ops.stop_gradient(embeddings))
        outputs = self.student.call_head(embeddings, side)

        def of_rank(rank: int) -> Any:
            return ops.reshape(weights, (-1, *[1] * (rank - 1)))

        if given is None:
            # A loss has one value for each position of an output but its last axis.
            both = tree.map_structure(lambda o: of_rank(len(o.shape) - 1), outputs)
        else:
            both = tree.map_structure(
                lambda w: ops.cast(w, "float32") * of_rank(len(w.shape)), given
            )
        return Answered(batch[batches.INPUTS], y, outputs, both)

    def _measure(self, batch: dict[str, Any], own: Any, embeddings: Any) -> list[str]:
        """Logs the constraints' violations, in a step that they take no part in."""
        encoded = partners.encode_partners(self.student._encode, batch, own)
        tags = batch.get(batches.TAGS, {})
        _, measured, _ = apply_constraints(
            self.student.constraints, embeddings, encoded, tags, training=True
        )
        return [name for name in measured if name.endswith("_violation")]
