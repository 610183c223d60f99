"""Phase 2's model: it trains the encoder alone, towards fixed targets."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import keras
import tensorflow as tf
from keras import ops

from keras_constraints.training import shortcuts, steps
from keras_constraints.training.blocks import BlockTrainer

if TYPE_CHECKING:
    from keras_constraints.training.model import ConstrainedModel


class Distiller(BlockTrainer):
    """Fits a `ConstrainedModel`'s encoder to targets, under its frozen head.

    Validation and saving go to that model, so callbacks see the same metrics and
    write the same files in both phases.
    """

    def __init__(
        self, student: "ConstrainedModel", embedding_weight: float, output_weight: float
    ) -> None:
        super().__init__(name="distiller", dtype=student.dtype_policy, autocast=False)
        self.student, self._shortcut = student, student._shortcut
        self.embedding_weight, self.output_weight = embedding_weight, output_weight
        self.earlier_steps = student._steps_trained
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
    def metrics(self) -> list[keras.Metric]:
        own = self.student.metrics
        return own if self.student.compiled else [self._loss_tracker, *own]

    def call(self, inputs: Any) -> Any:
        return self.student(inputs)

    def train_step(self, data: Any) -> dict[str, Any]:
        batch, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        student, targets = self.student, batch["targets"]
        own, side = shortcuts.split_inputs(student, batch)
        with tf.GradientTape() as tape, _shared_layers_frozen(student):
            embeddings = student._encode(own, training=True)
            errors = ops.square(ops.cast(embeddings, "float32") - targets)
            distance = ops.mean(ops.sum(errors, axis=-1))
            terms = {"embedding_match_loss": self.embedding_weight * distance}
            if regularizers := student.encoder.losses:
                terms["regularizer_loss"] = steps.total(regularizers)
            if self.output_weight:
                others = steps.borrowed(batch, side)
                gaps = steps.output_gaps(student, targets, embeddings, others)
                terms["output_match_loss"] = self.output_weight * ops.mean(gaps)
            if y is not None:
                outputs = student._apply_head(embeddings, side)
                weights = _labelled_weights(batch["labelled"], sample_weight, outputs)
                terms["task_loss"] = steps.task_loss(student, y, outputs, weights)
            loss = steps.per_replica(steps.total(terms.values()))
            scaled_loss = self.optimizer.scale_loss(loss)
        measured = self._measure_violations(batch, own, embeddings)
        self._descend(tape, scaled_loss, self.trainable_weights)
        student._terms.record(self.metrics[0], loss, terms, embeddings)
        wanted = {"loss", steps.SPREAD, *terms, *measured}
        return {m.name: m.result() for m in self.metrics if m.name in wanted}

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
        self.test_function = self.student.test_function

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        # TensorBoard plots validation against the optimizer's count, which must
        # go on from phase 1 there, yet start at 0 for the schedule.
        optimizer: Any = getattr(self.optimizer, "inner_optimizer", self.optimizer)
        counter = optimizer._iterations
        counter.assign_add(self.earlier_steps)
        try:
            return super().evaluate(*args, **kwargs)
        finally:
            counter.assign_sub(self.earlier_steps)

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

    def _measure_violations(
        self, batch: dict[str, Any], own: Any, embeddings: Any
    ) -> list[str]:
        encoded = {
            name: self.student._encode(
                keras.tree.pack_sequence_as(own, drawn["inputs"])
            )
            for name, drawn in batch.get("partners", {}).items()
        }
        _, measured = steps.constrain(self.student, batch, embeddings, encoded, True)
        return [name for name in measured if name.endswith("_violation")]


def _labelled_weights(labelled: Any, sample_weight: Any, outputs: Any) -> Any:
    def mask(rank: int) -> Any:
        return ops.reshape(ops.cast(labelled, "float32"), (-1, *[1] * (rank - 1)))

    if sample_weight is None:
        # A loss has one value for each position of an output but its last axis.
        return keras.tree.map_structure(lambda o: mask(len(o.shape) - 1), outputs)
    return keras.tree.map_structure(
        lambda w: ops.cast(w, "float32") * mask(len(w.shape)), sample_weight
    )


@contextlib.contextmanager
def _shared_layers_frozen(model: "ConstrainedModel") -> Iterator[None]:
    """Stops a layer that the head also uses from updating its moving statistics."""
    in_head = {id(layer) for layer in model.head._flatten_layers()}
    shared = [
        layer
        for layer in model.encoder._flatten_layers()
        if id(layer) in in_head and layer.trainable and layer.non_trainable_weights
    ]
    for layer in shared:
        layer._trainable = False
    try:
        yield
    finally:
        for layer in shared:
            layer._trainable = True
