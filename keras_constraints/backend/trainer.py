"""Defines what the trainers of all backends share."""

import contextlib
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import tree

from keras_constraints import keras_internals
from keras_constraints.backend.choice import require_tensorflow
from keras_constraints.backend.tensorflow.workers import Workers
from keras_constraints.backend.tensors import as_tensors
from keras_constraints.data.partner_feed import PartnerFeed
from keras_constraints.data.source import ModelInputs

Logs = dict[str, Any]


@dataclass
class TrainingCount:
    """Records how far a model is trained, and its optimizer's highest rate so far."""

    epochs: int = 0
    steps: int = 0
    peak_rate: float = 0.0


class BaseTrainer(keras_internals.ModelWithHooks):
    """Trains a Keras model on a `PartnerFeed`.

    A model writes `_loss_and_logs` once, in `keras.ops`. Each backend's subclass has
    a `train_step` that takes its gradient, and a train function that reads
    `_next_block`. The loop stays Keras's.
    """

    shares_side_inputs = False

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if tf.distribute.has_strategy():
            require_tensorflow("A `tf.distribute` strategy")
        self.training_count = TrainingCount()
        # While it trains on a feed: that, and the blocks that its epoch has left.
        self._feed: PartnerFeed | None = None
        self._blocks: Generator[Any, None, None] | None = None

    def test_step(self, data: Any) -> Logs:
        return self._without_idle_metrics(super().test_step(data), [])

    def model_inputs(self) -> ModelInputs:
        """Describes the model to the code that reads its training data."""
        return ModelInputs()

    def _loss_and_logs(self, data: Any) -> tuple[Any, Logs]:
        """Runs a training step but for its gradient, and updates the metrics."""
        raise NotImplementedError

    def _without_idle_metrics(self, logs: Logs, updated: list[str]) -> Logs:
        """Drops our metrics that a step did not update, which would read as zero."""
        return logs

    def unmetered_logs(self) -> list[str]:
        """Names the scalars that a step may log without keeping a metric."""
        return []

    def numpy_function(
        self, function: Callable[..., Any], layer: keras.Layer
    ) -> Callable[..., Any]:
        """Compiles a function of tensors and a layer's variables, for NumPy arrays."""
        raise NotImplementedError

    def _share_test_function(self, other: "BaseTrainer") -> None:
        """Validates by the function of a model that is part of this one."""
        self.test_function: Any = other.test_function

    def discarding_updates(self) -> keras.StatelessScope:
        """Returns a scope in which calls leave metrics and random states alone."""
        # Within it, Keras's regularizers see only the variables that it was given.
        return keras.StatelessScope([(v, v) for v in self.weights if v.regularizer])

    def get_workers(self) -> Workers:
        return Workers(tf.distribute.get_strategy())

    def check_can_train(self, action: str) -> None:
        if not self.compiled:
            raise ValueError(f"You must call `compile()` before `{action}()`.")
        if self.shares_side_inputs:
            require_tensorflow("A model that overrides `prepare_side_input`")

    def _is_on_several_devices(self) -> bool:
        """Tells whether it is distributed in another way than by `tf.distribute`."""
        return keras.distribution.distribution() is not None

    def fit_feed(
        self, feed: PartnerFeed, calls_done: int, callbacks: list[Any], **arguments: Any
    ) -> keras.callbacks.History:
        """Runs Keras's `fit` on a feed. The model and its optimizer must be built.

        `calls_done` are those that a resumed epoch has already made.
        """
        if self._is_on_several_devices():
            require_tensorflow("Training with relations on several devices")

        def begin_epoch(epoch: int, logs: Any) -> None:
            nonlocal calls_done
            blocks = _read_ahead(feed.blocks(epoch, calls_done))
            self._blocks = on_exit.enter_context(contextlib.closing(blocks))
            calls_done = 0

        starter = keras.callbacks.LambdaCallback(on_epoch_begin=begin_epoch)
        self._feed = feed
        try:
            with contextlib.ExitStack() as on_exit:
                return super().fit(
                    self._blank_batches(),
                    steps_per_epoch=feed.epochs.steps,
                    callbacks=[starter, *callbacks],
                    shuffle=False,
                    **arguments,
                )
        finally:
            self._feed = self._blocks = None

    def _blank_batches(self) -> Any:
        """Yields blanks for Keras to count steps by, as it would regroup real ones."""
        while True:
            yield (np.zeros((1, 1), "float32"),)

    def _next_block(self) -> Any:
        """Returns the next batches as one, or None if a resumed run had them."""
        assert self._blocks is not None
        return next(self._blocks)

    def _is_prebuilt(self) -> bool:
        return self._feed is not None


def split_block(block: Any, batch_size: int) -> tuple[Any, Any]:
    """Returns the full batches, stacked, and a shorter last one. Either may be None."""
    steps, rest = divmod(tree.flatten(block)[0].shape[0], batch_size)
    whole = steps * batch_size

    def stack(rows: Any) -> Any:
        return keras.ops.reshape(rows[:whole], (steps, batch_size, *rows.shape[1:]))

    return (
        tree.map_structure(stack, block) if steps else None,
        tree.map_structure(lambda rows: rows[whole:], block) if rest else None,
    )


def _read_ahead(blocks: Iterator[Any]) -> Generator[Any, None, None]:
    """Makes each block's tensors while the one before it trains."""

    def read() -> list[Any]:
        return next(([block and as_tensors(block)] for block in blocks), [])

    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(read)
        while found := coming.result():
            coming = thread.submit(read)
            yield found[0]
