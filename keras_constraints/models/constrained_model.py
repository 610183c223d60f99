"""The model that users compile and fit: an encoder, constraints and a head."""

import dataclasses
import inspect
import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_constraints import keras_internals
from keras_constraints.backend.choice import require_tensorflow
from keras_constraints.backend.current import Trainer
from keras_constraints.backend.tensors import as_tensors, text_as_tensors
from keras_constraints.callbacks.keep_best import Patience
from keras_constraints.callbacks.training_count import CountTraining, TrainingCount
from keras_constraints.data import arrays, batches
from keras_constraints.data.batches import INPUTS, is_paired
from keras_constraints.data.source import ModelInputs, Source
from keras_constraints.data.training_data import (
    is_dataset,
    open_source,
    open_training_data,
)
from keras_constraints.layers.chain import apply_constraints, check_constraints
from keras_constraints.layers.constraint import Constraint, non_negative
from keras_constraints.layers.joint_projection import project_jointly
from keras_constraints.models import (
    automatic_weights,
    loss_terms,
    pair_losses,
    partners,
    phase_one,
    phase_two,
    preparing,
    shared_layers,
)
from keras_constraints.models.answering import Answering
from keras_constraints.models.cutting import cut
from keras_constraints.models.export import SeenInputs, ServedModel, serving_signature
from keras_constraints.models.input_layout import InputLayout, declared_inputs
from keras_constraints.models.loss_terms import Answered
from keras_constraints.models.outputs import (
    Output,
    describe_outputs,
    output_divergence,
    takes_classes,
)
from keras_constraints.models.phase import Phase, describe_objective
from keras_constraints.models.pinned_encoder import PinnedEncoder, pin_encoder
from keras_constraints.relations.relations import EQUIVALENT, Relations, check_relations

FORMAT_VERSION = 2
MIN_STEPS = phase_one.DELAY_STEPS + phase_one.WARMUP_STEPS


@keras.saving.register_keras_serializable("keras_constraints")
class ConstrainedModel(Trainer):
    """An encoder and a head, trained so that relations hold between embeddings.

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
        self.constraints = check_constraints(constraints)
        for layer in self.constraints:
            layer._tracks_metrics = True
        self.agreement_weight = non_negative("agreement_weight", agreement_weight)
        self.output_loss = output_loss
        if hasattr(head, "output_names"):
            self.output_names = list(head.output_names)
        self.input_layout = InputLayout.infer(encoder, head)
        self._seen_inputs: SeenInputs | None = None
        self._trained = TrainingCount()
        self._terms = loss_terms.LossTerms()
        self._shares_side_inputs = (
            type(self).prepare_side_input is not ConstrainedModel.prepare_side_input
        )
        self.batch_runner = Answering(
            self._numpy_function(lambda x: ops.cast(self._encode(x), "float32"), self),
            self._numpy_function(lambda e, side: self.call_head(e, [*side]), self),
            lambda x: self.input_layout.split(x, self.encoder),
            self.describe_outputs,
        )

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
        """The parts build themselves when they are first called."""

    def call(
        self, inputs: Any, training: bool | None = None, detailed: bool = False
    ) -> Any:
        batch = inputs if is_paired(inputs) else {INPUTS: inputs}
        if self._seen_inputs is None and batches.SHARED not in batch:
            self._seen_inputs = SeenInputs.of(batch[INPUTS])
        own, side = self._split(batch)
        encoded = self._constrain(batch, own, training, automatic=detailed)
        outputs = self.call_head(encoded.projected, side, training)
        return (outputs, encoded, side) if detailed else outputs

    def call_encoder(self, inputs: Any, training: bool | None = False) -> Any:
        """The embeddings of a batch of the encoder's inputs."""
        return self.encoder(inputs, training=training)

    def call_head(
        self, embeddings: Any, side: list[Any], training: bool | None = False
    ) -> Any:
        """The outputs, given embeddings and the list of the head's side inputs."""
        head_input = self.input_layout.head_input(embeddings, side, self.head)
        return self.head(head_input, training=training)

    def prepare_side_input(self, values: Any) -> Any:
        """The head's work on a `SharedArray`'s values in which no embedding takes part.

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
        """Phase 1: `keras.Model.fit`, which also learns from relations between rows.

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
        phase_one.check_sampling(sampling)
        phase = self._begin_phase(1, "fit", callbacks)
        callbacks = [CountTraining(self._trained), *phase.callbacks]
        validation_size = validation_batch_size or batch_size
        stock = {
            "epochs": epochs,
            "initial_epoch": initial_epoch,
            "verbose": verbose,
            "validation_data": self._validation_data(validation_data, validation_size),
            "validation_steps": validation_steps,
            "validation_batch_size": validation_batch_size,
            "validation_freq": validation_freq,
        }
        if relations is not None:
            check_relations(relations)
        # Keras's own shuffling can be neither resumed nor repeated on another worker.
        is_stream = is_dataset(x) or isinstance(x, Iterator)
        repeats = phase.checkpoint or (phase.workers.has_peers and not is_stream)
        ordered = repeats or any(a is not None for a in (labelled, seed, batch_by))
        is_bare = relations is None and labelled is None and views is None
        if ordered and is_bare and is_dataset(x):
            raise ValueError(
                "`seed`, `batch_by` and `Checkpoint` need numbered rows, and a dataset "
                "has none. Pass `relations=Relations(num_rows)`, or arrays."
            )
        has_kinds = views or (
            relations and (is_dataset(x) or relations.all_certain().kinds())
        )
        lacks_labels = arrays.lacks_labels(y, self.model_inputs().has_classes)
        if not (ordered or arrays.is_lazy(x) or has_kinds or lacks_labels):
            return super().fit(
                text_as_tensors(x),
                y,
                batch_size=batch_size,
                callbacks=phase.own_callbacks(callbacks, x),
                validation_split=validation_split,
                shuffle=shuffle,
                class_weight=class_weight,
                sample_weight=sample_weight,
                steps_per_epoch=steps_per_epoch,
                **stock,
            )

        data = open_training_data(
            x,
            y,
            self.model_inputs(),
            relations=relations,
            labelled=labelled,
            sample_weight=sample_weight,
            class_weight=class_weight,
            batch_by=batch_by,
            validation_split=validation_split if validation_data is None else 0.0,
        )
        if data.held_out:
            held_out = self._validation_data(data.held_out, validation_size)
            stock["validation_data"] = held_out
        plan = data.plan(batch_size, steps_per_epoch, self.steps_per_execution, seed)
        plan = dataclasses.replace(plan, visited=data.labelled, shuffle=bool(shuffle))
        feed, first = phase_one.make_feed(
            self, phase, data, plan, epochs, views, augment, sampling
        )
        return phase.run(self, feed, [*first, *callbacks], **stock)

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
        """Phase 2: teaches the encoder what the relations imply, under a frozen head.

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
        phase = self._begin_phase(2, "distill", callbacks)
        weighted = class_weight or sample_weight is not None
        if y is None and weighted and not is_dataset(x):
            raise ValueError("Sample and class weights weight the task loss. Pass `y`.")
        data = open_training_data(
            x,
            y,
            self.model_inputs(),
            relations=relations,
            labelled=labelled,
            sample_weight=sample_weight,
            class_weight=class_weight,
            batch_by=batch_by,
            validation_split=validation_split if validation_data is None else 0.0,
        )
        size = validation_batch_size or batch_size or data.batch_size
        held_out = self._validation_data(data.held_out or validation_data, size)
        plan = data.plan(batch_size, steps_per_epoch, self.steps_per_execution, seed)
        options = phase_two.Options(
            epochs=epochs,
            optimizer=optimizer,
            embedding_weight=embedding_weight,
            output_weight=output_weight,
            teach=teach,
            views=views,
            from_scratch=from_scratch,
            keep_best=keep_best,
            monitor=monitor,
            mode=mode,
            targets_path=targets_path,
        )
        stock = {
            "verbose": verbose,
            "validation_data": held_out,
            "validation_batch_size": validation_batch_size,
            "validation_steps": validation_steps,
        }
        return phase_two.distill(self, phase, data, plan, options, stock)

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
        common = {"relations": relations, "validation_data": validation_data}
        callbacks = tree.flatten(fit_arguments.pop("callbacks", None) or [])
        is_paper = fit_arguments.get("sampling") == phase_one.PAPER
        stop = Patience(patience, monitor, mode, 0 if is_paper else MIN_STEPS)
        first_arguments: dict[str, Any]
        first_arguments = {"epochs": epochs, "callbacks": [stop, *callbacks]}
        first = self.fit(x, y, **first_arguments, **common, **fit_arguments)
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
        require_tensorflow("`pin`")
        self._check_not_pinned("pin")
        source = open_source(x, relations, self.model_inputs())
        width = self._build_on(source, for_training=False)
        if relations.has_uncertain():
            x = source.all_rows()[0]
            relations = preparing.screened_relations(self.batch_runner, x, relations)
        active = self._activate(relations, width)
        preparing.require_some(active, relations)
        inputs = source.encoder_inputs
        covered = np.any([relations.covered(c.relation) for c in active], axis=0)
        embeddings = self.batch_runner.embeddings(inputs, batch_size)
        project = partial(project_jointly, embeddings, relations, active)
        encoder = pin_encoder(
            self.encoder, inputs, np.flatnonzero(covered), project, batch_size
        )
        model = ConstrainedModel(
            encoder, self.head, self.constraints, dtype=self.dtype_policy
        )
        model.input_layout, model._seen_inputs = self.input_layout, self._seen_inputs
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
            x = self._validation_data((x, y, sample_weight), batch_size)
            y = batch_size = sample_weight = None
        x = text_as_tensors(x)
        return super().evaluate(
            x, y, batch_size, verbose, sample_weight, *args, **kwargs
        )

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        *args: Any,
        relations: Relations | None = None,
        **kwargs: Any,
    ) -> Any:
        """`keras.Model.predict`. With `relations`, the outputs obey their rules.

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
            pairs = zip(self.describe_outputs(y), flat, strict=True)
            return tree.pack_sequence_as(
                y, [o.reconciled(v, relations) for o, v in pairs]
            )
        order = None
        if arrays.is_lazy(x):
            share = self._shares_side_inputs
            if share and (order := batches.sharing_order(x)) is not None:
                x = arrays.select(x, order)
            x, batch_size = batches.in_order((x,), batch_size, share, None), None
        y = super().predict(text_as_tensors(x), batch_size, *args, **kwargs)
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

        Beside `serve(x)`, a SavedModel has `serve_groups(x, groups)`, in which rows
        with the same string in `groups` get their mean answer. "" means no group.

        Args:
            return_embedding: If True, the export returns a dict that holds
                "embedding" and "output", or several outputs by their names.
        """
        require_tensorflow("`export`")
        parts = self.encoder, self.head, self.input_layout
        served = ServedModel(*parts, return_embedding, self.name)
        signature = input_signature or [serving_signature(*parts, self._seen_inputs)]
        path = os.fspath(filepath)
        if format == "tf_saved_model":
            loud = verbose is None or verbose
            served.write_saved_model(
                path, signature, self.describe_outputs, loud, **kwargs
            )
        else:
            served.write_other_format(path, format, verbose, signature, **kwargs)

    def load_weights(self, *args: Any, **kwargs: Any) -> None:
        """`keras.Model.load_weights`, which here also works before the first call."""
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
        serialize = keras.saving.serialize_keras_object
        return {
            **keras.Layer.get_config(self),
            "format_version": FORMAT_VERSION,
            "encoder": serialize(self.encoder),
            "head": serialize(self.head),
            "constraints": [serialize(constraint) for constraint in self.constraints],
            "agreement_weight": self.agreement_weight,
            "output_loss": serialize(self.output_loss),
            "shared_layers": shared_layers.shared_layer_names(self.encoder, self.head),
            "layout": dataclasses.asdict(self.input_layout),
            "trained": dataclasses.astuple(self._trained),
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
        config["head"] = shared_layers.tied_head(
            config["encoder"], config["head"], shared
        )
        model = cls(**config)
        model.input_layout = InputLayout(**layout)
        model._trained = TrainingCount(*trained)
        return model

    def get_build_config(self) -> dict[str, Any] | None:
        # Keras would record shapes alone, and rebuild string inputs as float32.
        return dataclasses.asdict(self._seen_inputs) if self._seen_inputs else None

    def build_from_config(self, config: dict[str, Any] | None) -> None:
        if config:
            self._seen_inputs = SeenInputs(**config)
            self.built = True

    def _split(self, batch: dict[str, Any]) -> tuple[Any, list[Any]]:
        """A batch's encoder input and side inputs."""
        x = batches.model_inputs(batch, self.prepare_side_input)
        own, side = self.input_layout.split(x, self.encoder)
        if batches.SUBSTITUTES in batch:
            own = tree.pack_sequence_as(own, batch[batches.SUBSTITUTES])
        return own, side

    def model_inputs(self) -> ModelInputs:
        declared = tree.flatten(declared_inputs(self.encoder))
        outputs = getattr(self.head, "outputs", None)
        first = declared[0]
        may_take_ids = len(self.input_layout.names) == 1 and (
            first is None or (first.dtype != "string" and first.shape[1:] in ((), (1,)))
        )
        return ModelInputs(
            lambda x: self.batch_runner.split(x)[0],
            may_take_ids,
            len(outputs) if outputs else None,
            takes_classes(keras_internals.compile_arguments(self)),
        )

    def _encode(self, inputs: Any, training: bool | None = False) -> Any:
        embeddings = self.call_encoder(inputs, training)
        if tree.is_nested(embeddings) or len(embeddings.shape) != 2:
            raise ValueError(
                "The encoder must return one tensor of shape (batch, width). Received "
                f"{tree.map_structure(lambda t: t.shape, embeddings)}; pool or "
                "flatten it."
            )
        return embeddings

    def _constrain(
        self, batch: dict[str, Any], own: Any, training: bool | None, automatic: bool
    ) -> partners.Constrained:
        """Encodes a batch's rows and partners, and applies the constraints."""
        encode = partial(self._encode, training=training)
        mine, related, encoded = partners.encode_with_partners(encode, batch, own)
        embeddings = mine if related is None else related
        tags = batch.get(batches.TAGS, {})
        deferred = [c for c in self.constraints if automatic and c._is_automatic]
        if related is not None:
            deferred += [c for c in self.constraints if c.relation == EQUIVALENT]
        projected, measured, unweighted = apply_constraints(
            self.constraints, embeddings, encoded, tags, training, deferred
        )
        if related is not None:
            twice = batch.get(batches.IN_BOTH_PARTS)
            projected = mine if twice is None else ops.where(twice, projected, mine)
        return partners.Constrained(
            embeddings, projected, encoded, measured, unweighted
        )

    def _loss_and_logs(self, data: Any) -> tuple[Any, dict[str, Any]]:
        batch, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        if batches.RELATED in batch:
            batch = batch | pair_losses.schedule(batch, self.optimizer)
        outputs, encoded, side = self(batch, training=True, detailed=True)
        answered = Answered(batch[INPUTS], y, outputs, sample_weight)
        loss = loss_terms.training_loss(self.compute_loss, answered)
        terms = loss_terms.split_loss(loss, self.losses, self.constraints)
        added = self._agreement(batch, encoded, side)
        weights: dict[str, Any] = {}
        if batches.RELATED in batch:
            losses = self._task_losses(answered, encoded.projected, side)
            added, weights = pair_losses.terms_and_weights(
                self, batch, encoded, side, losses, added
            )
        elif encoded.unweighted:
            losses = self._task_losses(answered, encoded.projected, side)
            weights = automatic_weights.constraint_weights(losses, encoded)
        loss = automatic_weights.add_penalties(loss, weights, encoded)
        loss = loss + loss_terms.per_replica(loss_terms.total(added.values()))
        tracker = keras_internals.loss_tracker(self)
        recorded = self._terms.record(tracker, loss, terms | added, encoded.embeddings)
        logs = self.compute_metrics(*answered)
        updated = [*encoded.measured, *recorded]
        return loss, self._without_idle_metrics(logs, updated) | weights

    def _task_losses(
        self, answered: Answered, embeddings: Any, side: list[Any]
    ) -> automatic_weights.TaskLosses:
        def task_loss(outputs: Any) -> Any:
            guessed = answered._replace(y_pred=outputs)
            loss = loss_terms.training_loss(self.compute_loss, guessed)
            return loss_terms.split_loss(loss, self.losses, [])["task_loss"]

        head = partial(self.call_head, side=side) if side else None
        return automatic_weights.task_losses(
            task_loss, self._discarding_updates(), answered.y_pred, embeddings, head
        )

    def _unmetered_logs(self) -> list[str]:
        return [
            automatic_weights.log_name(c) for c in self.constraints if c._is_automatic
        ]

    def _agreement(
        self, batch: dict[str, Any], encoded: partners.Constrained, side: list[Any]
    ) -> dict[str, Any]:
        """The agreement term by name, if it has a weight and the batch has partners."""
        if not (self.agreement_weight and EQUIVALENT in encoded.partners):
            return {}
        loss = partners.agreement_loss(
            self.call_head,
            self._divergence,
            self.agreement_weight,
            encoded.embeddings,
            encoded.partners[EQUIVALENT],
            partners.borrowed_side_inputs(batch, side),
        )
        return {"agreement_loss": loss}

    def describe_outputs(self, outputs: Any) -> list[Output]:
        compiled = keras_internals.compile_arguments(self)
        return describe_outputs(outputs, self.head, compiled)

    def _divergence(self, first: Any, second: Any) -> Any:
        return output_divergence(
            self.describe_outputs(first), self.output_loss, first, second
        )

    def _without_idle_metrics(
        self, logs: dict[str, Any], updated: list[str]
    ) -> dict[str, Any]:
        layers: list[keras.Layer] = [self._terms, *self.constraints]
        idle = {m.name for layer in layers for m in layer.metrics} - set(updated)
        return {name: value for name, value in logs.items() if name not in idle}

    def _begin_phase(self, number: int, action: str, callbacks: Any) -> Phase:
        self._check_not_pinned(action)
        self._check_can_train(action)
        return Phase(number, self._workers(), self._trained, callbacks)

    def _objective(self) -> dict[str, Any]:
        compiled = keras_internals.compile_arguments(self)
        return describe_objective(
            self.constraints, self.agreement_weight, self.output_loss, compiled
        )

    def _check_not_pinned(self, action: str) -> None:
        layers = keras_internals.all_layers(self.encoder)
        if any(isinstance(layer, PinnedEncoder) for layer in layers):
            raise ValueError(
                f"A pinned model is for inference only. Call `{action}` on the model "
                "that it came from, and pin last."
            )

    def _build_on(self, source: Source, for_training: bool) -> int:
        """Builds all but the constraints, and returns the width of an embedding."""
        with self._workers().strategy.scope():
            x, *labels = as_tensors(source.sample.read())
            outputs, encoded, _ = self(x, detailed=True)
            if for_training and labels and self.train_function is None:
                # Built inside the step, these would have it traced twice.
                answered = Answered(x, labels[0], outputs, None)
                loss_terms.training_loss(self.compute_loss, answered)
                self.compute_metrics(*answered)
        return encoded.embeddings.shape[-1]

    def _activate(self, relations: Relations, width: int) -> list[Constraint]:
        can_grow = not (self.compiled and self.optimizer.built)
        with self._workers().strategy.scope():
            return preparing.active_constraints(
                self.constraints, relations, width, can_grow
            )

    def _validation_data(self, data: Any, batch_size: int | None) -> Any:
        """Held-out data in a form that Keras's `evaluate` takes."""
        if not isinstance(data, list | tuple):
            return data
        has_classes = self.model_inputs().has_classes
        if len(data) > 1 and arrays.lacks_labels(data[1], has_classes):
            data = [*map(arrays.as_arrays, data)]
            rows = np.flatnonzero(arrays.has_label(data[1], has_classes))
            data = [arrays.select(part, rows) for part in data]
        if not any(map(arrays.is_lazy, data[:2])):
            return (text_as_tensors(data[0]), *data[1:])
        share = self._shares_side_inputs
        if share and (order := batches.sharing_order(data[0])) is not None:
            data = [arrays.select(arrays.as_arrays(part), order) for part in data]
        return batches.in_order(
            tuple(data), batch_size, share, self._workers().own_rows
        )
