"""Phase 2: computes the targets, fits the encoder to them, and keeps what is better."""

import inspect
import os
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import tensorflow as tf
from keras import tree

from keras_constraints.core.fingerprints import fingerprint
from keras_constraints.core.relations import EQUIVALENT, Relations, check_relations
from keras_constraints.layers.constraint import non_negative
from keras_constraints.training import arrays, fitting, handover, selection, targets
from keras_constraints.training.checkpoint import TARGETS, take_checkpoint
from keras_constraints.training.distiller import Distiller
from keras_constraints.training.feed import PairedFeed
from keras_constraints.training.settling import resolve_seed, settle
from keras_constraints.training.sources import Plan, open_source

if TYPE_CHECKING:
    from keras_constraints.training.model import ConstrainedModel

FINE_TUNING_RATE_SHARE = 0.1
# A row is half as far from its class mean, squared, as from a partner. So 2 would
# only hold phase 1's violation where it is.
EMBEDDING_WEIGHT_FACTOR = 4
_ENCODING_BATCH_SIZE = 512


def distill(
    self: "ConstrainedModel",
    x: Any,
    y: Any = None,
    *,
    relations: Relations,
    labelled: Any = None,
    sample_weight: Any = None,
    class_weight: dict[int, float] | None = None,
    validation_data: Any = None,
    epochs: int = 10,
    batch_size: int | None = None,
    steps_per_epoch: int | None = None,
    optimizer: Any = None,
    embedding_weight: float | None = None,
    output_weight: float = 1.0,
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
) -> keras.callbacks.History:
    """Phase 2: fits the encoder to the projected embeddings, under a frozen head.

    Arguments that `fit` also has mean the same here.

    Args:
        x: All rows, labelled or not.
        y: If given, or if a dataset yields it, the task loss stays in the objective.
            Sample and class weights apply to that term alone.
        epochs: The number of epochs, which are numbered on from phase 1's.
        optimizer: By default a fresh one like phase 1's, whose rate decays from a
            tenth of that one's peak, or from all of it with `from_scratch`.
        embedding_weight: The weight of the squared distance to the target. By
            default, four times the equivalence weight, or without one, 1.
        output_weight: The weight of the gap between the head's outputs on embedding
            and target. With 0 and no `y`, this is the paper's phase 2.
        from_scratch: Whether to draw the encoder's weights afresh first.
        keep_best: Given `validation_data`, whether to end with the weights that
            validate best, even if those are phase 1's.
        monitor: The metric that decides. By default the first compiled metric
            whose direction is known, or else the loss.
        mode: "min" or "max", where "auto" cannot tell.
        targets_path: Where to keep the targets as HDF5. By default they go to the
            `Checkpoint`'s directory, or without one, to a temporary file.

    Returns:
        Phase 2's `History`. Its `kept` attribute is "phase 1" or "phase 2".
    """
    self._assert_compile_called("distill")
    fitting.check_not_pinned(self, "distill")
    check_relations(relations)
    self._check_distributable()
    team = self._team()
    checkpoint, callbacks = take_checkpoint(tree.flatten(callbacks or []))
    if checkpoint and targets_path is None:
        targets_path = checkpoint.directory / TARGETS
    if targets_path is not None:
        team.on_chief(lambda: targets.check_replaceable(targets_path))
    has_label = fitting.labelled_mask(labelled, relations.num_rows)
    if not isinstance(x, tf.data.Dataset):
        if y is None and (class_weight or sample_weight is not None):
            raise ValueError("Sample and class weights weight the task loss. Pass `y`.")
        x, y, sample_weight = fitting.labelled_arrays(
            (x, y, sample_weight), relations, has_label, class_weight
        )
        class_weight = None
    source = open_source(x, y, sample_weight, relations, self._encoder_input, has_label)
    active = fitting.require_active(self, source, relations)
    if y is None and not output_weight and arrays.is_lazy(x):
        # The head is never run, so its large side inputs need not be read.
        x = arrays.emptied(x, keep=source.encoder_inputs)
        source = open_source(x, None, None, relations, self._encoder_input)
    if embedding_weight is None:
        pulls = [layer.weight for layer in active if layer.relation == EQUIVALENT]
        embedding_weight = EMBEDDING_WEIGHT_FACTOR * sum(pulls) or 1.0
    with self.distribute_strategy.scope():
        distiller = Distiller(
            self,
            non_negative("embedding_weight", embedding_weight),
            non_negative("output_weight", output_weight),
        )

    validation = {
        "validation_data": fitting.validation_arrays(
            self, validation_data, validation_batch_size or batch_size
        ),
        "validation_batch_size": validation_batch_size,
        "validation_steps": validation_steps,
    }
    keeper = None
    if validation_data is not None:
        logs = _validate(self, validation, validation_batch_size or batch_size)
        monitor, mode = selection.resolve_monitor(self, logs, monitor, mode)
        before = float(np.mean(logs[monitor.removeprefix("val_")]))
        keeper = selection.KeepBest(self.encoder, monitor, mode, before)

    plan = Plan(
        np.ones(relations.num_rows, bool),
        batch_size,
        steps_per_epoch,
        self.steps_per_execution,
        shuffle=True,
        seed=resolve_seed(seed),
        groups=fitting.batch_groups(batch_by, relations.num_rows),
    )
    origin = {
        "encoder": fingerprint(self.encoder.weights, [c.weights for c in active]),
    }
    # A dataset may give other rows on each pass, so its targets are never reused.
    may_reuse = checkpoint and not isinstance(x, tf.data.Dataset)
    if may_reuse:
        origin["data"] = fingerprint(source.known(), relations)
    settings = {
        "seed": seed,
        "encoder": origin["encoder"],
        "epochs": epochs,
        "loss weights": [embedding_weight, output_weight, from_scratch],
    }
    plan, progress = settle(self, 2, checkpoint, source, relations, plan, settings)

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        # Other workers make their own, so that they need no disk in common.
        kept = targets_path if team.is_chief else None
        path = Path(kept or Path(scratch, TARGETS))
        found_again = may_reuse and team.on_chief(
            partial(targets.reusable, path, origin)
        )
        with team.sharing_chiefs_error():
            if not (found_again and team.is_chief):
                inputs, size = source.encoder_inputs, batch_size or _ENCODING_BATCH_SIZE
                identical = arrays.identical_rows(inputs)
                found = targets.compute_targets(
                    self, inputs, relations, active, identical, size
                )
                targets.write_targets(path, found, origin)
                # From here on they are read from the file.
                del found
        saved = targets.map_targets(path)
        feed = PairedFeed(
            source,
            relations,
            active,
            plan,
            team,
            share=self._shortcut is not None,
            extras=lambda rows: {"targets": saved[rows], "labelled": has_label[rows]},
        )
        with self.distribute_strategy.scope():
            share = 1.0 if from_scratch else FINE_TUNING_RATE_SHARE
            steps = epochs * feed.epochs.steps
            distiller.compile(
                optimizer or handover.optimizer_like(self, share, steps, callbacks),
                run_eagerly=self.run_eagerly,
                steps_per_execution=self.steps_per_execution,
                jit_compile=self.jit_compile,
            )
        try:
            if from_scratch:
                with self.distribute_strategy.scope():
                    _reinitialize(self.encoder, distiller.trainable_weights)
            history = distiller._fit_feed(
                feed,
                progress,
                initial_epoch=self._epochs_trained,
                epochs=self._epochs_trained + epochs,
                callbacks=[
                    fitting.count_progress(self, distiller, distiller.earlier_steps),
                    *([keeper] if keeper else []),
                    *handover.continued_callbacks(self, callbacks),
                ],
                verbose=verbose,
                class_weight=class_weight,
                **validation,
            )
        finally:
            # An error or Ctrl-C must not leave a worse model either.
            if keeper and keep_best:
                keeper.restore()
    history.kept = keeper.conclude(keep_best, verbose != 0) if keeper else "phase 2"
    return history


def fit_and_distill(
    self: "ConstrainedModel",
    x: Any,
    y: Any = None,
    *,
    relations: Relations,
    validation_data: Any,
    epochs: int = 100,
    patience: int = 3,
    monitor: str | None = None,
    mode: str = "auto",
    distill_arguments: dict[str, Any] | None = None,
    **fit_arguments: Any,
) -> tuple[keras.callbacks.History, keras.callbacks.History]:
    """Both phases on the paper's schedule, which returns both histories.

    Phase 1 ends after `patience` epochs without a gain in `monitor`, or after
    `epochs`. Phase 2 starts from its best weights.

    Args:
        distill_arguments: Arguments for `distill` alone.
        **fit_arguments: Arguments for `fit`. Those that `distill` also has apply
            to both phases.
    """
    if validation_data is None:
        raise ValueError("The schedule needs `validation_data` to tell when to switch.")
    common = {"relations": relations, "validation_data": validation_data}
    callbacks = tree.flatten(fit_arguments.pop("callbacks", None) or [])
    stop = selection.Patience(patience, monitor, mode)
    first = self.fit(
        x, y, epochs=epochs, callbacks=[stop, *callbacks], **common, **fit_arguments
    )
    shared = inspect.signature(distill).parameters
    common.update({name: v for name, v in fit_arguments.items() if name in shared})
    common.update(monitor=monitor, mode=mode, callbacks=callbacks)
    return first, self.distill(x, y, **{**common, **(distill_arguments or {})})


def _validate(
    model: "ConstrainedModel", validation: dict[str, Any], batch_size: int | None
) -> dict[str, float]:
    x, y, weights = keras.utils.unpack_x_y_sample_weight(validation["validation_data"])
    return model.evaluate(
        x,
        y,
        sample_weight=weights,
        batch_size=batch_size if y is not None else None,
        steps=validation["validation_steps"],
        return_dict=True,
        verbose=0,
    )


def _reinitialize(encoder: keras.Layer, weights: list[keras.Variable]) -> None:
    """Copies these weights from a new encoder made from the same config."""
    classes = {type(layer).__name__: type(layer) for layer in encoder._flatten_layers()}
    with warnings.catch_warnings(action="ignore"):
        config = keras.saving.serialize_keras_object(encoder)
    # The config was made a line above, so any lambda in it is the user's own.
    fresh = keras.saving.deserialize_keras_object(config, classes, safe_mode=False)
    wanted = {id(weight) for weight in weights}
    for old, new in zip(encoder.weights, fresh.weights, strict=True):
        if id(old) in wanted:
            old.assign(new)
