"""What both phases do around Keras's `fit`: workers, checkpoints and callbacks."""

import dataclasses
import inspect
import json
import random
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_constraints.backend.tensorflow.workers import Workers
from keras_constraints.backend.trainer import BaseTrainer
from keras_constraints.callbacks.checkpoint import PhaseCheckpoint, take_checkpoint
from keras_constraints.callbacks.finite_loss import FiniteLoss
from keras_constraints.callbacks.training_count import TrainingCount
from keras_constraints.data.partner_feed import PartnerFeed
from keras_constraints.data.source import Plan
from keras_constraints.data.training_data import TrainingData, is_dataset
from keras_constraints.relations.fingerprints import fingerprint

# The library's own callbacks that write files set `_writes_files`.
_FILE_WRITERS = (
    keras.callbacks.TensorBoard,
    keras.callbacks.ModelCheckpoint,
    keras.callbacks.CSVLogger,
)


class Phase:
    """One call of `fit` or `distill`.

    Attributes:
        checkpoint: The `Checkpoint` among the user's callbacks, or None.
        callbacks: The others.
    """

    def __init__(
        self,
        number: int,
        workers: Workers,
        trained: TrainingCount,
        callbacks: Any,
    ) -> None:
        self.workers = workers
        self.checkpoint, self.callbacks = take_checkpoint(tree.flatten(callbacks or []))
        self._saved = self.checkpoint and PhaseCheckpoint(
            self.checkpoint, number, workers, trained
        )

    def agree_on(
        self, plan: Plan, data: TrainingData, settings: dict[str, Any]
    ) -> Plan:
        """Gives the plan a seed: the same on all workers, and as before a restart.

        Args:
            settings: What else decides the result, by the names that errors use.
        """
        workers = self.workers
        given = None if plan.seed is None else int(plan.seed)
        seed = random.getrandbits(32) if given is None else given
        if not (self.checkpoint or workers.has_peers):
            return dataclasses.replace(plan, seed=seed)
        groups = () if plan.batch_by is None else plan.batch_by
        digest = fingerprint(
            data.source.identity(), data.relations, plan.visited, groups
        )
        batching = [plan.batch_size, plan.steps_per_epoch, plan.steps_per_block]
        if not workers.all_agree(f"{digest} {batching}"):
            raise ValueError(
                "The workers differ in their data, relations or batch size. Give each "
                "all of the rows; it will read only its own share."
            )
        seed = workers.on_chief(lambda: seed)
        if self._saved:
            described = {
                "data or relations": digest,
                "batches": [*batching, plan.shuffle],
                "seed": given,
                **settings,
            }
            described = json.loads(json.dumps(described, default=_as_json))
            seed = self._saved.agree_on(described, seed)
        return dataclasses.replace(plan, seed=seed)

    def own_callbacks(self, callbacks: list[Any], x: Any) -> list[Any]:
        """Adds the stop at a NaN, and leaves the writing of files to the chief."""
        if not any(isinstance(c, keras.callbacks.TerminateOnNaN) for c in callbacks):
            callbacks = [FiniteLoss(x), *callbacks]
        return [
            callback
            for callback in callbacks
            if self.workers.is_chief
            or (
                not isinstance(callback, _FILE_WRITERS)
                and not hasattr(callback, "_writes_files")
            )
        ]

    def run(
        self,
        trainer: BaseTrainer,
        feed: PartnerFeed,
        callbacks: list[Any],
        initial_epoch: int,
        epochs: int,
        **fit_arguments: Any,
    ) -> keras.callbacks.History:
        """Trains on the feed, from where the checkpoint stands if there is one."""
        # Variables made during the first step would have it traced twice.
        if not trainer.optimizer.built:
            with self.workers.strategy.scope():
                trainer.optimizer.build(trainer.trainable_weights)
        if not is_dataset(fit_arguments["validation_data"]):
            size = fit_arguments["validation_batch_size"] or feed.epochs.batch_size
            fit_arguments["validation_batch_size"] = size
        saved = self._saved
        if saved:
            if not any(isinstance(c, keras.callbacks.History) for c in callbacks):
                callbacks = [*callbacks, keras.callbacks.History()]
            initial_epoch = saved.attach(trainer, callbacks, initial_epoch, epochs)
            callbacks = [*callbacks, saved]
        try:
            return trainer._fit_feed(
                feed,
                saved.calls_done if saved else 0,
                self.own_callbacks(callbacks, feed.inputs),
                initial_epoch=initial_epoch,
                epochs=epochs,
                **fit_arguments,
            )
        finally:
            if saved:
                saved.close()


def describe_objective(
    constraints: list[Any], agreement_weight: float, output_loss: Any, compiled: Any
) -> dict[str, Any]:
    """A model's loss as checkpoint settings. The keys are part of the file format."""

    def name(loss: Any) -> str:
        return getattr(loss, "__name__", type(loss).__name__)

    losses = tree.flatten(compiled["loss"])
    weights = [[c.metric_prefix, c.weight, c.project] for c in constraints]
    return {
        "constraints": [weights, agreement_weight],
        "automatic weights": [c.metric_prefix for c in constraints if c._is_automatic],
        "constraints' arguments": list(constraints),
        "loss": [loss if isinstance(loss, str) else name(loss) for loss in losses],
        "loss arguments": [losses, compiled["loss_weights"], output_loss],
    }


def _as_json(value: Any) -> Any:
    """Arrays by their values, functions by name, and objects by their settings."""
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value).tolist()
    if hasattr(value, "__name__") or not isinstance(value, keras.Layer | keras.Loss):
        return getattr(value, "__name__", type(value).__name__)
    # A user's subclass may have no `get_config`, but keeps its arguments by name.
    names = {
        name
        for base in type(value).__mro__
        for name in inspect.signature(base.__init__).parameters  # type: ignore[misc]
    }
    settings = {name: getattr(value, name, None) for name in names}
    if isinstance(value, keras.Loss):
        settings = {**value.get_config(), **settings}
    # These do not change what is learned.
    ignored = "name", "tolerance"
    return [
        type(value).__name__,
        {name: one for name, one in settings.items() if name not in ignored},
    ]
