"""Defines phase 2's model, which trains the encoder on targets and pseudo-labels."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import keras
from keras import ops, tree

from keras_constraints import keras_internals
from keras_constraints.backend.current import Trainer
from keras_constraints.backend.tensorflow.replicas import num_replicas
from keras_constraints.data import batches
from keras_constraints.keras_internals import all_layers
from keras_constraints.layers.constraint import Constraint, non_negative
from keras_constraints.models import automatic_weights, pair_losses
from keras_constraints.models.step import Answered, Step, total
from keras_constraints.models.teacher import TaughtLabels
from keras_constraints.relations.relations import EQUIVALENT

# A row is half as far from its class mean, squared, as from a partner. So 2 would
# only hold phase 1's violation where it is.
EMBEDDING_WEIGHT_FACTOR = 4
_MATCH_WEIGHT = "embedding_match_weight"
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
        self.student, self.shares_side_inputs = student, student.shares_side_inputs
        self._all_labelled = all_labelled
        self.taught: TaughtLabels | None = None
        pulls = [c for c in constraints if c.relation == EQUIVALENT]
        automatic = [c.is_automatic for c in pulls or constraints]
        self.is_automatic = embedding_weight is None and set(automatic) == {True}
        if embedding_weight is None:
            pull = sum(c.weight for c in pulls)
            embedding_weight = EMBEDDING_WEIGHT_FACTOR * pull or 1.0
        self.embedding_weight = non_negative("embedding_weight", embedding_weight)
        self.output_weight = non_negative("output_weight", output_weight)
        self._earlier_steps = student.training_count.steps
        for name in "save", "save_weights", "load_weights", "predict", "to_json":
            setattr(self, name, getattr(student, name))
        self.built = True
        if not self.trainable_weights:
            raise ValueError(
                "Phase 2 has nothing to train: each of the encoder's weights is frozen "
                "or shared with the head. Give it a trainable layer of its own."
            )

    @property
    def trainable_weights(self) -> list[keras.Variable]:
        encoder, frozen = self.student.encoder, set(map(id, self.student.head.weights))
        return [w for w in encoder.trainable_weights if id(w) not in frozen]

    trainable_variables = trainable_weights

    @property
    def non_trainable_variables(self) -> list[keras.Variable]:
        trained = {id(weight) for weight in self.trainable_weights}
        return [variable for variable in self.variables if id(variable) not in trained]

    @property
    def metrics(self) -> list[keras.Metric]:
        return self.student.metrics

    def call(self, inputs: Any, step: Step | None = None) -> Any:
        """Encodes a `step`, which starts here to clear the last one's layer losses."""
        if step is None:
            return self.student(inputs)
        if self.taught is None:
            step.encode(training=True)
        else:
            step.constrain(training=True, automatic=True)
            # A served row has no partner, so it must learn its label alone.
            step.projected = step.embeddings
        return step.embeddings

    def get_metrics_result(self) -> dict[str, Any]:
        # The student's compiled metrics have no result until its first evaluation.
        results: dict[str, Any] = {}
        for metric in self.metrics:
            if getattr(metric, "built", True):
                value = metric.result()
                results |= value if isinstance(value, dict) else {metric.name: value}
        return results

    def make_test_function(self, force: bool = False) -> None:
        self.student.make_test_function(force)
        self._share_test_function(self.student)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        # TensorBoard plots validation against the optimizer's count, which must
        # go on from phase 1 there, yet start at 0 for the schedule.
        counter = keras_internals.step_counter(self.optimizer)
        counter.assign_add(self._earlier_steps)
        try:
            return super().evaluate(*args, **kwargs)
        finally:
            counter.assign_sub(self._earlier_steps)

    def _loss_and_logs(self, data: Any) -> tuple[Any, dict[str, Any]]:
        batch, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        student, answered, wanted = self.student, None, None
        step = Step(student, batch)
        with _frozen_statistics(student.encoder, student.head):
            self(batch, step=step)
            if self.output_weight:
                others = step.borrowed_side()
                wanted = student.call_head(batch[TARGETS], others)
                found = student.call_head(step.embeddings, others)
                gap = self._mean(batch, step.divergence(wanted, found))
                step.terms["output_match_loss"] = self.output_weight * gap
            step.terms |= step.agreement()
            if y is None and (regularizers := student.encoder.losses):
                step.terms["regularizer_loss"] = total(regularizers)
            loss = total(step.terms.values()) / num_replicas()
            if y is not None:
                answered = self._answer(step, y, sample_weight)
                loss = loss + step.task_loss(answered)
        added = self._weighted_terms(step, answered, wanted)
        if not step.updated:
            step.measure()
        loss = step.finish(loss, added)
        logs = {m.name: m.result() for m in self.metrics if m.name in step.updated}
        if answered:
            logs |= self._compiled_metrics(batch, answered)
        return loss, logs | step.weights

    def _weighted_terms(self, step: Step, answered: Any, wanted: Any) -> dict[str, Any]:
        """Returns the terms that may have automatic weights, by their names in logs.

        `wanted` holds the head's outputs on the targets, if those are compared.
        """
        targets, terms, blind = step.batch[TARGETS], {}, None
        errors = ops.cast(step.embeddings, "float32") - targets
        distance = self._mean(step.batch, ops.sum(ops.square(errors), axis=-1))
        if answered and (self.is_automatic or self.taught is not None):
            blind = automatic_weights.weigh_penalties(step, answered)
            if self.taught is not None:
                terms = pair_losses.output_terms(step, blind, {})
        elif self.is_automatic and self.output_weight:
            blind = self.output_weight * automatic_weights.output_spread(step, wanted)
        weight = self.embedding_weight
        # With a single term there is nothing to balance.
        if self.is_automatic and blind is not None:
            pull = automatic_weights.distance_weight(blind, targets, distance)
            step.weights[_MATCH_WEIGHT] = weight = EMBEDDING_WEIGHT_FACTOR * pull
        return {**terms, "embedding_match_loss": weight * distance}

    def _compiled_metrics(self, batch: dict[str, Any], answered: Answered) -> Any:
        """Updates the user's metrics, on the rows with a given or a taught label."""
        student, is_scored = self.student, None
        if not (self._all_labelled or self.taught is not None):
            # Metrics may ignore weights, so a labelled row stands in for each other.
            weights = batch[LABEL_WEIGHTS]
            own, is_scored = ops.arange(ops.shape(weights)[0]), ops.max(weights) > 0
            rows = ops.where(weights > 0, own, ops.argmax(weights))
            taken = tree.map_structure(lambda t: ops.take(t, rows, 0), answered[1:])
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

    def unmetered_logs(self) -> list[str]:
        return [_MATCH_WEIGHT, *self.student.unmetered_logs()]

    def reinitialize(self) -> None:
        """Copies the trainable weights from a new encoder of the same config."""
        encoder = self.student.encoder
        classes = {type(layer).__name__: type(layer) for layer in all_layers(encoder)}
        with warnings.catch_warnings(action="ignore"):
            config = keras.saving.serialize_keras_object(encoder)
        # The config was made a line above, so any lambda in it is the user's own.
        fresh = keras.saving.deserialize_keras_object(config, classes, safe_mode=False)
        wanted = {id(weight) for weight in self.trainable_weights}
        for old, new in zip(encoder.weights, fresh.weights, strict=True):
            if id(old) in wanted:
                old.assign(new)

    def _mean(self, batch: dict[str, Any], gaps: Any) -> Any:
        """Returns the mean of each row's gap to its target."""
        if self.taught is not None:
            # An unlabelled row's target holds the very answer to be corrected.
            gaps = ops.where(batch[LABEL_WEIGHTS] > 0, gaps, 0.0)
        return ops.mean(gaps)

    def _answer(self, step: Step, y: Any, given: Any) -> Answered:
        """Answers for the task loss, in which a row counts if labelled or taught."""
        batch, embeddings = step.batch, step.embeddings
        weights = batch[LABEL_WEIGHTS]
        if self.taught is not None:
            y, given, weights = self.taught.fill_in(batch[ROWS], weights > 0, y, given)
        if not self._all_labelled:
            # An overridden `compute_loss` may ignore weights, and learn placeholders.
            used = weights[:, None] > 0
            embeddings = ops.where(used, embeddings, ops.stop_gradient(embeddings))
        outputs = self.student.call_head(embeddings, step.side)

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


@contextlib.contextmanager
def _frozen_statistics(encoder: keras.Layer, head: keras.Layer) -> Iterator[None]:
    """Stops a shared layer, such as batch normalization, from updating its averages."""
    in_head = {id(layer) for layer in all_layers(head)}
    in_both = [layer for layer in all_layers(encoder) if id(layer) in in_head]
    shared = [one for one in in_both if one.trainable and one.non_trainable_weights]
    # Setting a layer's flag sets those of all that it holds, so the outer come first.
    parts = [inner for layer in shared for inner in all_layers(layer)]
    parts += [weight for layer in shared for weight in layer.weights]
    flags = [part.trainable for part in parts]
    for layer in shared:
        layer.trainable = False
    try:
        yield
    finally:
        for part, flag in zip(parts, flags, strict=True):
            part.trainable = flag
