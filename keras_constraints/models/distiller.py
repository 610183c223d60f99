"""Phase 2's model: trains the encoder on projected embeddings and taught labels."""

import os
import warnings
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops, tree
from keras.callbacks import CSVLogger, TensorBoard

from keras_constraints import keras_internals
from keras_constraints.backend.current import Trainer
from keras_constraints.backend.tensorflow import replicas
from keras_constraints.callbacks.checkpoint import TARGETS_FILE
from keras_constraints.callbacks.training_count import CountTraining
from keras_constraints.core.fingerprints import fingerprint
from keras_constraints.core.relations import EQUIVALENT
from keras_constraints.data import arrays, batches, targets_file
from keras_constraints.data.array_source import ArraySource
from keras_constraints.data.partner_feed import PartnerFeed
from keras_constraints.data.source import Plan
from keras_constraints.data.training_data import TrainingData
from keras_constraints.layers.chain import apply_constraints
from keras_constraints.layers.constraint import Constraint, non_negative
from keras_constraints.layers.joint_projection import project_jointly
from keras_constraints.models import automatic_weights, loss_terms, partners
from keras_constraints.models.loss_terms import Answered
from keras_constraints.models.phase import Phase
from keras_constraints.models.phase_two_optimizer import optimizer_like
from keras_constraints.models.shared_layers import frozen_statistics
from keras_constraints.models.targets import open_targets
from keras_constraints.models.teacher import TaughtLabels, Teacher

FINE_TUNING_RATE_SHARE = 0.1
# A row is half as far from its class mean, squared, as from a partner. So 2 would
# only hold phase 1's violation where it is.
EMBEDDING_WEIGHT_FACTOR = 4
_MATCH_LOSS, _MATCH_WEIGHT = "embedding_match_loss", "embedding_match_weight"
_ENCODING_BATCH_SIZE = 512
# A batch's further entries: each row's number, projected embedding and label weight.
ROWS, TARGETS, LABEL_WEIGHTS = "rows", "targets", "label_weights"


class Distiller(Trainer):
    """Fits the encoder of `student`, a `ConstrainedModel`, under its frozen head.

    Validation and saving go to the student, so callbacks see the same metrics and
    write the same files in both phases.

    When it teaches, every row has a label, given or taught. Phase 1's constraints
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
    ) -> None:
        super().__init__(name="distiller", dtype=student.dtype_policy, autocast=False)
        self.student, self._shares_side_inputs = student, student._shares_side_inputs
        self._active = constraints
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

    def run(
        self,
        phase: Phase,
        data: TrainingData,
        plan: Plan,
        epochs: int,
        optimizer: Any,
        from_scratch: bool,
        teach: bool,
        targets_path: str | os.PathLike[str] | None,
        **fit_arguments: Any,
    ) -> keras.callbacks.History:
        """Computes the targets, and trains on them. The arguments are `distill`'s."""
        student, source, relations = self.student, data.source, data.relations
        if phase.checkpoint and targets_path is None:
            targets_path = phase.checkpoint.directory / TARGETS_FILE
        if targets_path is not None:
            phase.workers.on_chief(lambda: targets_file.check_replaceable(targets_path))
        active = self._active
        variables = tree.flatten([student.encoder.weights, [c.weights for c in active]])
        # A digest spells out each shape, which stored ones have in TensorFlow's form.
        origin = {"encoder": fingerprint([tf.constant(v.numpy()) for v in variables])}
        embedding_weight = None if self._is_automatic else self.embedding_weight
        weights = [embedding_weight, self.output_weight, from_scratch]
        settings = {**origin, "epochs": epochs, "loss weights": weights}
        if phase.began_without("teach"):
            teach = False
        else:
            settings["teach"] = teach
        plan = phase.agree_on(plan, data, {**student._objective(), **settings})
        # A dataset may give other rows on each pass, so its targets are never reused.
        if phase.checkpoint and isinstance(source, ArraySource):
            origin["data"] = fingerprint(source.identity(), relations)

        def project() -> tuple[np.ndarray, np.ndarray]:
            inputs, size = (
                source.encoder_inputs,
                plan.batch_size or _ENCODING_BATCH_SIZE,
            )
            embeddings = student._answering.embeddings(inputs, size)
            identical = arrays.identical_rows(inputs)
            return project_jointly(embeddings, relations, active, identical)

        # The task loss is a mean over the labelled rows, however few they are.
        label_weights = (data.labelled / data.labelled.mean()).astype("float32")
        rows, self._all_labelled = np.arange(relations.num_rows), data.labelled.all()
        callbacks = self._continue_logs(phase.callbacks)
        if teach:
            callbacks.append(self._make_teacher(data, plan.batch_size))
        with open_targets(targets_path, phase.workers, origin, project) as targets:
            feed = PartnerFeed(
                data,
                plan,
                phase.workers.own_rows,
                active,
                share=self._shares_side_inputs,
                also_draw=[EQUIVALENT] if teach and student.agreement_weight else [],
                extras={ROWS: rows, TARGETS: targets, LABEL_WEIGHTS: label_weights},
            )
            share = 1.0 if from_scratch or teach else FINE_TUNING_RATE_SHARE
            steps = epochs * feed.epochs.steps
            with self._workers().strategy.scope():
                self.compile(
                    optimizer
                    or optimizer_like(student.optimizer, share, steps, phase.callbacks),
                    run_eagerly=student.run_eagerly,
                    steps_per_execution=student.steps_per_execution,
                    jit_compile=student.jit_compile,
                )
                if from_scratch:
                    self._reinitialize()
            return phase.run(
                self,
                feed,
                callbacks,
                initial_epoch=student._trained.epochs,
                epochs=student._trained.epochs + epochs,
                **fit_arguments,
            )

    def call(self, inputs: Any, own: Any = None) -> Any:
        """Given a batch's `own` encoder input, its embeddings and what constrains them.

        A step starts here, because that clears the losses of the step before.
        """
        student = self.student
        if own is None:
            return student(inputs)
        if self.taught is not None:
            return student._constrain(inputs, own, training=True, automatic=True)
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
                terms |= loss_terms.split_loss(task, student.losses, self._active)
                loss = loss + task
        errors = ops.cast(encoded.embeddings, "float32") - batch[TARGETS]
        distance = self._mean(batch, ops.sum(ops.square(errors), axis=-1))
        weights = self._automatic_weights(
            batch, encoded, side, answered, wanted, distance
        )
        terms[_MATCH_LOSS] = (
            weights.get(_MATCH_WEIGHT, self.embedding_weight) * distance
        )
        loss = automatic_weights.add_penalties(loss, weights, encoded)
        loss = loss + loss_terms.per_replica(terms[_MATCH_LOSS])
        logged = encoded.measured or self._measure(batch, own, encoded.embeddings)
        tracker = keras_internals.loss_tracker(student)
        logged += student._terms.record(tracker, loss, terms, encoded.embeddings)
        logs = {m.name: m.result() for m in self.metrics if m.name in logged}
        return loss, logs | weights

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

    def _automatic_weights(
        self,
        batch: dict[str, Any],
        encoded: partners.Constrained,
        side: list[Any],
        answered: Answered | None,
        wanted: Any,
        distance: Any,
    ) -> dict[str, Any]:
        """Those of the penalties and of the distance to the targets, by log name."""
        student, weights = self.student, {}
        if answered and (self._is_automatic or encoded.unweighted):
            losses = student._task_losses(answered, encoded.projected, side)
            weights = automatic_weights.constraint_weights(losses, encoded)
            blind = losses.blind
        elif self._is_automatic and self.output_weight:
            spread = automatic_weights.output_spread(student._divergence, wanted)
            blind = self.output_weight * spread
        else:
            # With a single term there is nothing to balance.
            return {}
        if self._is_automatic:
            pull = automatic_weights.distance_weight(blind, batch[TARGETS], distance)
            weights[_MATCH_WEIGHT] = EMBEDDING_WEIGHT_FACTOR * pull
        return weights

    def _unmetered_logs(self) -> list[str]:
        return [_MATCH_WEIGHT, *self.student._unmetered_logs()]

    def _continue_logs(self, callbacks: list[Any]) -> list[Any]:
        """The callbacks, such that their logs go on from phase 1's."""

        def set_steps(logs: Any) -> None:
            # TensorBoard counts batches from 0 in each `fit`.
            for callback in callbacks:
                if isinstance(callback, TensorBoard):
                    keras_internals.set_tensorboard_step(callback, self._earlier_steps)

        def own_file(logger: Any) -> Any:
            if not isinstance(logger, CSVLogger) or logger.model is not self.student:
                return logger
            # Phase 2 has other columns, so it needs another file.
            path = Path(logger.filename)
            path = path.with_stem(f"{path.stem}-phase2")
            return CSVLogger(path, logger.sep, logger.append)

        return [
            CountTraining(self.student._trained, self._earlier_steps),
            *map(own_file, callbacks),
            keras.callbacks.LambdaCallback(on_train_begin=set_steps),
        ]

    def _reinitialize(self) -> None:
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

    def _make_teacher(self, data: TrainingData, batch_size: int | None) -> Teacher:
        x, y = data.source.all_rows()
        with self._workers().strategy.scope():
            self.taught = TaughtLabels(y)
        size = max(batch_size or 0, _ENCODING_BATCH_SIZE)
        answer = self.student._answering.answerer(x, size)
        return Teacher(self.taught, answer, data.relations, y, data.labelled)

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
