"""The model that users compile and fit: an encoder, constraints and a head."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import ops, tree

from keras_constraints.core.relations import Relations
from keras_constraints.layers.constraint import Constraint, non_negative
from keras_constraints.training import (
    arrays,
    batches,
    distillation,
    exporting,
    fitting,
    pinning,
    shortcuts,
    steps,
    tying,
)
from keras_constraints.training.batches import INPUTS, is_paired
from keras_constraints.training.blocks import BlockTrainer
from keras_constraints.training.layout import InputLayout, cut

FORMAT_VERSION = 1


@keras.saving.register_keras_serializable("keras_constraints")
class ConstrainedModel(BlockTrainer):
    """An encoder and a head, trained so that relations hold between embeddings.

    Outside `fit` and `distill` this is just `head(encoder(x))`.

    Args:
        encoder: Maps its input to embeddings of shape (batch, width).
        head: Maps embeddings to outputs. A functional head may have side inputs
            after the first; `x` is then `(encoder input, *side inputs)`, or a
            dict by input name.
        constraints: `Constraint` layers.
        agreement_weight: The weight of a further phase 1 term, which asks that
            the head's outputs agree on equivalent inputs, under side inputs
            borrowed from other rows.
        output_loss: The Keras loss that compares two outputs, for that term and
            for `distill`. By default it follows from the compiled loss.

    Example:
        model = ConstrainedModel(encoder, head, [Equivalence()])
        model.compile("adam", "sparse_categorical_crossentropy")
        model.fit(x, y, relations=Relations(len(x), groups=paraphrase_ids))
    """

    def __init__(
        self,
        encoder: keras.Layer,
        head: keras.Layer,
        constraints: Sequence[Constraint] = (),
        *,
        agreement_weight: float = 0.0,
        output_loss: Any = None,
        **kwargs: Any,
    ) -> None:
        for name, part in {"encoder": encoder, "head": head}.items():
            if not isinstance(part, keras.Layer):
                raise TypeError(
                    f"`{name}` must be a Keras model or layer. Received: {part!r}"
                )
        # Loss scaling follows this model's policy, so it must be the encoder's.
        kwargs.setdefault("dtype", encoder.dtype_policy)
        super().__init__(**kwargs)
        self.autocast = False
        self.encoder, self.head = encoder, head
        self.constraints = steps.checked_constraints(constraints)
        self.agreement_weight = non_negative("agreement_weight", agreement_weight)
        self.output_loss = output_loss
        if hasattr(head, "output_names"):
            self.output_names = list(head.output_names)
        self._layout = InputLayout.infer(encoder, head)
        self._seen_inputs: exporting.SeenInputs | None = None
        # Where TensorBoard's step axes stand, for phase 2 to go on from.
        self._epochs_trained = self._steps_trained = 0
        self._terms = steps.LossTerms()
        # For NumPy batches outside training. Kept, because tracing takes a while.
        self._embed = arrays.compiled(lambda x: ops.cast(self._encode(x), "float32"))
        self._outputs = arrays.compiled(lambda e, side: self._apply_head(e, [*side]))

    @classmethod
    def from_model(
        cls,
        model: keras.Model,
        layer: str,
        constraints: Sequence[Constraint] = (),
        **kwargs: Any,
    ) -> "ConstrainedModel":
        """Wraps a functional model, whose weights it shares and trains.

        Args:
            model: Takes the same inputs as the result.
            layer: The name of the layer whose output is the embedding.
            constraints: As for the constructor, and so are `kwargs`.
        """
        encoder, head, layout = cut(model, layer)
        kwargs.setdefault("dtype", model.dtype_policy)
        wrapper = cls(encoder, head, constraints, **kwargs)
        wrapper._layout = layout
        return wrapper

    def build(self, input_shape: Any = None) -> None:
        """The parts build themselves when they are first called."""

    def call(
        self, inputs: Any, training: bool | None = None, detailed: bool = False
    ) -> Any:
        batch = inputs if is_paired(inputs) else {INPUTS: inputs}
        if self._seen_inputs is None and batches.SHARED not in batch:
            self._seen_inputs = exporting.SeenInputs.of(batch[INPUTS])
        forward = steps.forward(self, batch, training)
        return forward if detailed else forward.outputs

    def train_step(self, data: Any) -> dict[str, Any]:
        batch, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        if not is_paired(batch):
            if tf.distribute.get_strategy().num_replicas_in_sync == 1:
                return steps.without_idle(self, super().train_step(data))
            batch = {INPUTS: batch}
        x = batch[INPUTS]
        with tf.GradientTape() as tape:
            forward = self(batch, training=True, detailed=True)
            loss = self._compute_loss(
                x, y, forward.outputs, sample_weight, training=True
            )
            terms = steps.split_loss(self, loss)
            if self.agreement_weight and forward.equivalent is not None:
                terms["agreement_loss"] = steps.agreement_loss(self, batch, forward)
                loss += steps.per_replica(terms["agreement_loss"])
            scaled_loss = self.optimizer.scale_loss(loss)
        self._descend(tape, scaled_loss, self.trainable_weights)
        self._terms.record(self._loss_tracker, loss, terms, forward.embeddings)
        logs = self.compute_metrics(x, y, forward.outputs, sample_weight)
        return steps.without_idle(self, logs, [*forward.measured, *terms, steps.SPREAD])

    def test_step(self, data: Any) -> dict[str, Any]:
        return steps.without_idle(self, super().test_step(data))

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: dict[int, float] | None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int = 1,
        *,
        relations: Relations | None = None,
        labelled: Any = None,
        augment: bool = False,
        seed: int | None = None,
        batch_by: Any = None,
    ) -> keras.callbacks.History:
        """Phase 1: `keras.Model.fit`, with a fresh partner per row each epoch.

        Args:
            relations: The relations among the rows of `x`.
            labelled: A mask of the rows that have a label. The others serve as
                partners only, and their entries in `y` are never read.
            augment: If True, each row's encoder input is replaced by that of a
                random row of its class: the usual alternative to constraints.
            seed: Fixes the order of rows and the partners. By default it follows
                from `keras.utils.set_random_seed`.
            batch_by: An id for each row, such as its image's. Rows that share one
                then come in runs of up to 16, so a batch holds few distinct ids.
        """
        arguments = {
            k: v for k, v in locals().items() if k not in ("self", "__class__")
        }
        return fitting.fit(self, **arguments)

    distill = distillation.distill
    fit_and_distill = distillation.fit_and_distill
    pin = pinning.pin

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        sample_weight: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if arrays.is_lazy(x):
            x = fitting.validation_arrays(self, (x, y, sample_weight), batch_size)
            y = batch_size = sample_weight = None
        x = arrays.text_as_tensors(x)
        return super().evaluate(
            x, y, batch_size, verbose, sample_weight, *args, **kwargs
        )

    def predict(
        self, x: Any, batch_size: int | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        order = None
        if arrays.is_lazy(x):
            share = self._shortcut is not None
            if share and (order := shortcuts.sharing_order(x)) is not None:
                x = arrays.select(x, order)
            x, batch_size = batches.streamed((x,), batch_size, share, None), None
        y = super().predict(arrays.text_as_tensors(x), batch_size, *args, **kwargs)
        return y if order is None else arrays.take(y, order.argsort())

    def export(
        self,
        filepath: str | os.PathLike[str],
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: list[Any] | None = None,
        *,
        return_embedding: bool = False,
        **kwargs: Any,
    ) -> None:
        """`keras.Model.export` of the encoder and head alone, for any batch size.

        Args:
            return_embedding: If True, the export returns a dict that holds
                "embedding" and "output", or several outputs by their names.
        """
        served = exporting.ServedModel(self, return_embedding)
        signature = input_signature or [exporting.input_signature(self)]
        served.export(os.fspath(filepath), format, verbose, signature, **kwargs)

    def get_config(self) -> dict[str, Any]:
        serialize = keras.saving.serialize_keras_object
        return {
            **keras.Layer.get_config(self),
            "format_version": FORMAT_VERSION,
            "encoder": serialize(self.encoder),
            "head": serialize(self.head),
            "constraints": [serialize(constraint) for constraint in self.constraints],
            "agreement_weight": self.agreement_weight,
            "output_loss": serialize(self.output_loss),
            "shared_layers": tying.shared_layer_names(self.encoder, self.head),
            "layout": dataclasses.asdict(self._layout),
            "trained": [self._epochs_trained, self._steps_trained],
        }

    @classmethod
    def from_config(
        cls, config: dict[str, Any], custom_objects: Any = None
    ) -> "ConstrainedModel":
        config = dict(config)
        version = config.pop("format_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This model was saved in format {version}, and this release reads up "
                f"to {FORMAT_VERSION}. Upgrade keras-constraints."
            )
        layout, trained = config.pop("layout"), config.pop("trained")
        for key in ("encoder", "head", "constraints", "output_loss"):
            config[key] = keras.saving.deserialize_keras_object(
                config[key], custom_objects
            )
        shared = config.pop("shared_layers")
        config["head"] = tying.tied_head(config["encoder"], config["head"], shared)
        model = cls(**config)
        model._layout = InputLayout(**layout)
        model._epochs_trained, model._steps_trained = trained
        return model

    def get_build_config(self) -> dict[str, Any] | None:
        # Keras would record shapes alone, and rebuild string inputs as float32.
        return dataclasses.asdict(self._seen_inputs) if self._seen_inputs else None

    def build_from_config(self, config: dict[str, Any] | None) -> None:
        if config:
            self._seen_inputs = exporting.SeenInputs(**config)
            self.built = True

    def _with_encoder(self, encoder: keras.Layer) -> "ConstrainedModel":
        """A model that shares all else with this one, and is compiled like it."""
        model = ConstrainedModel(
            encoder, self.head, self.constraints, dtype=self.dtype_policy
        )
        model._layout, model._seen_inputs = self._layout, self._seen_inputs
        model.built = True
        if self.compiled:
            arguments = dict(self._compile_config.config)
            model.compile(**{**arguments, "optimizer": "sgd", "jit_compile": False})
            model.optimizer.build(model.trainable_variables)
        return model

    def _encoder_input(self, x: Any) -> Any:
        return self._layout.split(x, self.encoder)[0]

    def _encode(self, encoder_input: Any, training: bool | None = False) -> Any:
        if self._shortcut:
            return self._shortcut.encode(encoder_input)
        embeddings = self.encoder(encoder_input, training=training)
        if tree.is_nested(embeddings) or len(embeddings.shape) != 2:
            raise ValueError(
                "The encoder must return one tensor of shape (batch, width). Received "
                f"{tree.map_structure(lambda t: t.shape, embeddings)}; pool or "
                "flatten it."
            )
        return embeddings

    def _apply_head(
        self, embeddings: Any, side: list[Any], training: bool | None = False
    ) -> Any:
        if self._shortcut and shortcuts.is_shared(side):
            return self._shortcut.head(embeddings, side)
        head_input = self._layout.head_input(embeddings, side, self.head)
        return self.head(head_input, training=training)
