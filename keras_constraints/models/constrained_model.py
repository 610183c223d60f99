"""Defines the model that users compile and fit: an encoder, constraints and a head.

The paper's two phases are in `phase_one.py` (`fit`) and `phase_two.py` (`distill`).
"""

import dataclasses
import inspect
import os
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_constraints import keras_internals
from keras_constraints.backend.current import Trainer
from keras_constraints.backend.tensors import text_as_tensors
from keras_constraints.backend.trainer import Logs
from keras_constraints.callbacks.keep_best import Patience
from keras_constraints.data import arrays, batches
from keras_constraints.data.source import ModelInputs
from keras_constraints.layers import constraint
from keras_constraints.layers.constraint import Constraint
from keras_constraints.models import outputs, phase_one, phase_two, saving
from keras_constraints.models.batch_runner import BatchRunner
from keras_constraints.models.export import SeenInputs, export_model
from keras_constraints.models.pinned_encoder import check_not_pinned, pin_encoder
from keras_constraints.models.preparing import evaluation_data
from keras_constraints.models.splitting import InputLayout, cut, declared_inputs
from keras_constraints.models.step import LossTerms, Step, weight_name
from keras_constraints.relations.relations import Relations, check_relations

MIN_STEPS = phase_one.DELAY_STEPS + phase_one.WARMUP_STEPS


@keras.saving.register_keras_serializable("keras_constraints")
class ConstrainedModel(Trainer):
    """Trains an encoder and a head so that relations hold between embeddings.

    Outside `fit` and `distill` this is just `head(encoder(x))`. A subclass that can
    compute the same more cheaply overrides `call_encoder`, `call_head` and
    `prepare_side_input`.

    Args:
        encoder: Maps its input to embeddings of shape (batch, width).
        head: Maps embeddings to outputs. A functional head may have side inputs
            after the first; `x` is then `(encoder input, *side inputs)`, or a
            dict by input name.
        constraints: `Constraint` layers. Those made without a `weight` get an
            automatic one in each step, which is logged as `<name>_weight`.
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
        self.constraints = constraint.check_constraints(constraints)
        for layer in self.constraints:
            layer.tracks_metrics = True
        weight = constraint.non_negative("agreement_weight", agreement_weight)
        self.agreement_weight, self.output_loss = weight, output_loss
        if hasattr(head, "output_names"):
            self.output_names = list(head.output_names)
        self.input_layout = InputLayout.infer(encoder, head)
        self.seen_inputs: SeenInputs | None = None
        self.loss_terms = LossTerms()
        default = ConstrainedModel.prepare_side_input
        self.shares_side_inputs = type(self).prepare_side_input is not default
        self.batch_runner = BatchRunner(self)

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
            model: Takes the same inputs as the result. The `preprocessor` of a
                keras-hub model becomes part of the encoder.
            layer: The name of the layer whose output is the embedding.
            constraints: As for the constructor, and so are `kwargs`.
        """
        encoder, head, layout = cut(model, layer)
        kwargs.setdefault("dtype", model.dtype_policy)
        wrapper = cls(encoder, head, constraints, **kwargs)
        wrapper.input_layout = layout
        return wrapper

    def build(self, input_shape: Any = None) -> None:
        """Does nothing: the parts build themselves when they are first called."""

    def call(
        self, inputs: Any, training: bool | None = None, detailed: bool = False
    ) -> Any:
        batch = inputs if batches.is_paired(inputs) else {batches.INPUTS: inputs}
        if self.seen_inputs is None and batches.SHARED not in batch:
            self.seen_inputs = SeenInputs.of(batch[batches.INPUTS])
        step = Step(self, batch)
        step.constrain(training, automatic=detailed)
        y_pred = self.call_head(step.projected, step.side, training)
        return (y_pred, step) if detailed else y_pred

    def call_encoder(self, inputs: Any, training: bool | None = False) -> Any:
        """Returns the embeddings of a batch of the encoder's inputs."""
        return self.encoder(inputs, training=training)

    def call_head(
        self, embeddings: Any, side: list[Any], training: bool | None = False
    ) -> Any:
        """Returns the outputs, given embeddings and the list of side inputs."""
        head_input = self.input_layout.head_input(embeddings, side, self.head)
        return self.head(head_input, training=training)

    def prepare_side_input(self, values: Any) -> Any:
        """Does the head's work on a `SharedArray`'s values that needs no embedding.

        If a subclass overrides this, it runs once for each distinct value in a batch.
        In place of that side input, `call_head` then gets an object with the result
        in `values`, and each row's position within it in `index`.
        """
        return values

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
        views: keras.Layer | None = None,
        sampling: str = "all",
    ) -> keras.callbacks.History:
        """Runs phase 1: `keras.Model.fit`, which also learns from relations.

        Args:
            relations: The relations among the rows of `x`.
            labelled: A mask of the rows that have a label. The others' entries in `y`
                are never read. None, NaN and the class -1 also mean no label.
            augment: If True, each row's encoder input is replaced by that of a
                random row of its class: the usual alternative to constraints.
            seed: Fixes the order of rows and the partners. By default it follows
                from `keras.utils.set_random_seed`.
            batch_by: An id for each row, such as its image's. Rows that share one
                then come in runs of up to 16, so a batch holds few distinct ids.
            views: A layer that, in training, makes a random change to the encoder's
                input which keeps its meaning. Two views of a row are equivalent.
            sampling: With "all", an epoch passes over all rows, and rows take their
                group's label. With "paper", it passes over the labelled rows, and the
                others serve as their partners only.
        """
        return phase_one.PhaseOne(self, locals()).run(super().fit)

    def distill(
        self,
        x: Any,
        y: Any = None,
        *,
        relations: Relations | None = None,
        labelled: Any = None,
        sample_weight: Any = None,
        class_weight: dict[int, float] | None = None,
        validation_data: Any = None,
        validation_split: float = 0.0,
        epochs: int = 10,
        batch_size: int | None = None,
        steps_per_epoch: int | None = None,
        optimizer: Any = None,
        embedding_weight: float | None = None,
        output_weight: float = 1.0,
        teach: bool | None = None,
        from_scratch: bool = False,
        keep_best: bool = True,
        monitor: str | None = None,
        mode: str = "auto",
        targets_path: str | os.PathLike[str] | None = None,
        callbacks: Any = None,
        verbose: int | str = "auto",
        validation_batch_size: int | None = None,
        validation_steps: int | None = None,
        seed: int | None = None,
        batch_by: Any = None,
        views: keras.Layer | None = None,
    ) -> keras.callbacks.History:
        """Runs phase 2: teaches the encoder the relations, under a frozen head.

        The encoder learns to give the projected embeddings. If some rows have no
        label, it also learns the model's own reconciled answers on those.
        Arguments that `fit` also has mean the same here.

        Args:
            x: All rows, labelled or not.
            y: If given, or if a dataset yields it, the task loss stays in the
                objective. Sample and class weights apply to that term alone.
            epochs: The number of epochs, which are numbered on from phase 1's.
            optimizer: By default a fresh one like phase 1's, whose rate decays from a
                tenth of that one's peak; from all of it to teach, or `from_scratch`.
            embedding_weight: The weight of the squared distance to the target. By
                default, four times the equivalence weight, or without one, 1. It is
                automatic if the constraints' weights are.
            output_weight: The weight of the gap between the head's outputs on embedding
                and target. With 0 and no `y`, this is the paper's phase 2.
            teach: Whether unlabelled rows are taught their reconciled answers, anew
                each epoch. By default they are, if the model has one output and no
                side inputs. With side inputs, pass True if related rows' answers
                must still obey the rules, as when they are about the same image.
            from_scratch: Whether to draw the encoder's weights afresh first.
            keep_best: Whether to end with the weights that validate best, and with
                phase 1's if phase 2 validates worse, forgets labels or collapses.
            monitor: The metric that decides. By default the first compiled metric
                whose direction is known, or else the loss.
            mode: "min" or "max", where "auto" cannot tell.
            targets_path: Where to keep the targets as HDF5. By default they go to the
                `Checkpoint`'s directory, or without one, to a temporary file.

        Returns:
            Phase 2's `History`. Its `kept` attribute is "phase 1" or "phase 2".
        """
        return phase_two.PhaseTwo(self, locals()).run()

    def fit_and_distill(
        self,
        x: Any,
        y: Any = None,
        *,
        relations: Relations | None = None,
        validation_data: Any = None,
        epochs: int = 100,
        patience: int | None = None,
        monitor: str | None = None,
        mode: str = "auto",
        distill_arguments: dict[str, Any] | None = None,
        **fit_arguments: Any,
    ) -> tuple[keras.callbacks.History, keras.callbacks.History]:
        """Runs both phases with early stopping, and returns both histories.

        Phase 1 ends when `monitor` stops improving, or after `epochs`. Phase 2 starts
        from its best weights.

        Args:
            patience: The epochs to wait for a gain: by default three, or as many as
                make 1,000 steps. Nothing stops the first 1,000 steps. With
                `sampling="paper"`, only the epochs count.
            distill_arguments: Arguments for `distill` alone.
            **fit_arguments: Arguments for `fit`. Those that `distill` also has apply
                to both phases.
        """
        if validation_data is None and not fit_arguments.get("validation_split"):
            raise ValueError(
                "The schedule needs `validation_data` or `validation_split`, to tell "
                "when to switch."
            )
        common: dict[str, Any]
        common = {"relations": relations, "validation_data": validation_data}
        callbacks = tree.flatten(fit_arguments.pop("callbacks", None) or [])
        is_paper = fit_arguments.get("sampling") == phase_one.PAPER
        stop = Patience(patience, monitor, mode, 0 if is_paper else MIN_STEPS)
        common["callbacks"] = [stop, *callbacks]
        first = self.fit(x, y, epochs=epochs, **common, **fit_arguments)
        shared = inspect.signature(ConstrainedModel.distill).parameters
        common.update({name: v for name, v in fit_arguments.items() if name in shared})
        common.update(monitor=monitor, mode=mode, callbacks=callbacks)
        return first, self.distill(x, y, **{**common, **(distill_arguments or {})})

    def pin(
        self, x: Any, relations: Relations, batch_size: int = 1024
    ) -> "ConstrainedModel":
        """Returns a model on which the relations hold exactly for the known rows.

        It maps each encoder input that takes part in a constraint's relation to its
        projected embedding, and any other input through the encoder. It shares this
        model's layers, and is for inference: pin after all training.

        Args:
            x: The rows, in any form that `fit` takes.
            relations: The relations among them.
            batch_size: The number of rows encoded at a time.
        """
        encoder = pin_encoder(self, x, relations, batch_size)
        model = ConstrainedModel(
            encoder, self.head, self.constraints, dtype=self.dtype_policy
        )
        model.input_layout, model.seen_inputs = self.input_layout, self.seen_inputs
        model.built = True
        if self.compiled:
            arguments = keras_internals.compile_arguments(self)
            model.compile(**{**arguments, "optimizer": "sgd", "jit_compile": False})
            model.optimizer.build(model.trainable_variables)
        return model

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
            x = evaluation_data(self, (x, y, sample_weight), batch_size)
            y = batch_size = sample_weight = None
        given = text_as_tensors(x), y, batch_size, verbose, sample_weight
        return super().evaluate(*given, *args, **kwargs)

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        *args: Any,
        relations: Relations | None = None,
        **kwargs: Any,
    ) -> Any:
        """Predicts as Keras does. With `relations`, the outputs obey their rules.

        Args:
            relations: The relations among the rows of `x`. Each output is moved as
                little as possible, by `reconcile`. The compiled loss, or else the
                head's last activation, tells what kind of answer it is.
        """
        if relations is not None:
            check_relations(relations)
            y = self.predict(x, batch_size, *args, **kwargs)
            flat = tree.flatten(y)
            check_relations(relations, len(flat[0]))
            pairs = zip(described := self.describe_outputs(y), flat, strict=True)
            moved = [output.reconciled(values, relations) for output, values in pairs]
            parts = arrays.in_batches(moved, 512)
            ruled = (outputs.reapply_rules(described, part) for part in parts)
            kept = [[*map(keras.ops.convert_to_numpy, part)] for part in ruled]
            return tree.pack_sequence_as(y, arrays.concatenate(kept))
        if not arrays.is_lazy(x):
            return super().predict(text_as_tensors(x), batch_size, *args, **kwargs)
        dataset, order = batches.as_dataset((x,), batch_size, self.shares_side_inputs)
        y = super().predict(dataset, None, *args, **kwargs)
        return arrays.take(y, order.argsort()) if (np.diff(order) < 0).any() else y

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
        """Exports the encoder and head alone as Keras does, for any batch size.

        Beside `serve(x)`, a SavedModel has `serve_groups(x, groups)`, in which rows
        with the same string in `groups` get their mean answer. "" means no group.

        Args:
            return_embedding: If True, the export returns a dict that holds
                "embedding" and "output", or several outputs by their names.
        """
        options = format, verbose, input_signature, return_embedding
        export_model(self, os.fspath(filepath), *options, **kwargs)

    def load_weights(self, *args: Any, **kwargs: Any) -> None:
        """Loads weights as Keras does, and also before the first call."""
        if not self.head.built and declared_inputs(self.encoder) is not None:
            self.head(keras.Input(self.encoder.outputs[0].shape[1:]))
        if not (self.encoder.built and self.head.built):
            raise ValueError(
                "The encoder or the head has no weights yet to load into. Call the "
                "model on one batch first, or start the encoder with `keras.Input`."
            )
        self.built = True
        super().load_weights(*args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        return saving.get_config(self)

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Any:
        return saving.from_config(cls, config, custom_objects)

    def get_build_config(self) -> dict[str, Any] | None:
        # Keras would record shapes alone, and rebuild string inputs as float32.
        return dataclasses.asdict(self.seen_inputs) if self.seen_inputs else None

    def build_from_config(self, config: dict[str, Any] | None) -> None:
        if config:
            self.seen_inputs = SeenInputs(**config)
            self.built = True

    def model_inputs(self) -> ModelInputs:
        first = tree.flatten(declared_inputs(self.encoder))[0]
        count = len(getattr(self.head, "outputs", None) or []) or None
        may_take_ids = len(self.input_layout.names) == 1 and (
            first is None or (first.dtype != "string" and first.shape[1:] in ((), (1,)))
        )
        classes = outputs.takes_classes(keras_internals.compile_arguments(self))
        split = self.batch_runner.split
        return ModelInputs(lambda x: split(x)[0], may_take_ids, count, classes)

    def describe_outputs(self, y_pred: Any) -> list[outputs.Output]:
        """Tells what kind of answer each of the head's outputs is."""
        compiled = keras_internals.compile_arguments(self)
        return outputs.describe_outputs(y_pred, self.head, compiled)

    def check_can_train(self, action: str) -> None:
        check_not_pinned(self, action)
        super().check_can_train(action)

    def unmetered_logs(self) -> list[str]:
        return [weight_name(c) for c in self.constraints if c.is_automatic]

    def _loss_and_logs(self, data: Any) -> tuple[Any, dict[str, Any]]:
        step, loss, logs = phase_one.loss_and_logs(self, data)
        return loss, self._without_idle_metrics(logs, step.updated) | step.weights

    def _without_idle_metrics(self, logs: Logs, updated: list[str]) -> Logs:
        layers: list[keras.Layer] = [self.loss_terms, *self.constraints]
        idle = {m.name for layer in layers for m in layer.metrics} - set(updated)
        return {name: value for name, value in logs.items() if name not in idle}
