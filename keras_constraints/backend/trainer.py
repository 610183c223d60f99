"""What the trainers of all backends share."""

import contextlib
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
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

Logs = dict[str, Any]


class BaseTrainer(keras_internals.ModelWithHooks):
    """A Keras model that can train on a `PartnerFeed`.

    A model writes `_loss_and_logs` once, in `keras.ops`. Each backend's subclass has
    a `train_step` that takes its gradient, and a train function that reads
    `_next_block`. The loop stays Keras's.
    """

    _shares_side_inputs = False

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if tf.distribute.has_strategy():
            require_tensorflow("A `tf.distribute` strategy")
        # While it trains on a feed: that, and the blocks that its epoch has left.
        self._feed: PartnerFeed | None = None
        self._blocks: Generator[Any, None, None] | None = None

    def test_step(self, data: Any) -> Logs:
        return self._without_idle_metrics(super().test_step(data), [])

    def _loss_and_logs(self, data: Any) -> tuple[Any, Logs]:
        """A training step but for its gradient. It updates the metrics."""
        raise NotImplementedError

    def _without_idle_metrics(self, logs: Logs, updated: list[str]) -> Logs:
        """Drops our metrics that a step did not update, which would read as zero."""
        return logs

    def _unmetered_logs(self) -> list[str]:
        """The names of the scalars that a step may log without keeping a metric."""
        return []

    def _numpy_function(
        self, function: Callable[..., Any], layer: keras.Layer
    ) -> Callable[..., Any]:
        """A function of tensors and of a layer's variables, with NumPy in and out."""
        raise NotImplementedError

    def _share_test_function(self, other: "BaseTrainer") -> None:
        """Validates by the function of a model that is part of this one."""
        self.test_function: Any = other.test_function

    def _discarding_updates(self) -> keras.StatelessScope:
        """A scope in which further calls leave metrics and random states alone."""
        # Within it, Keras's regularizers see only the variables that it was given.
        return keras.StatelessScope([(v, v) for v in self.weights if v.regularizer])

    def _workers(self) -> Workers:
        return Workers(tf.distribute.get_strategy())

    def _check_can_train(self, action: str) -> None:
        if not self.compiled:
            raise ValueError(f"You must call `compile()` before `{action}()`.")
        if self._shares_side_inputs:
            require_tensorflow("A model that overrides `prepare_side_input`")

    def _is_on_several_devices(self) -> bool:
        """Whether the user has distributed it in another way than `tf.distribute`."""
        return keras.distribution.distribution() is not None

    def _fit_feed(
        self, feed: PartnerFeed, calls_done: int, callbacks: list[Any], **arguments: Any
    ) -> keras.callbacks.History:
        """Keras's `fit` on a feed. The model and its optimizer must be built.

        Args:
            calls_done: Those that a resumed epoch has already made.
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
        """For Keras to count steps by. Each backend would regroup a feed's own way."""
        while True:
            yield (np.zeros((1, 1), "float32"),)

    def _next_block(self) -> Any:
        """Up to `steps_per_execution` batches as one; None if already trained on."""
        assert self._blocks is not None
        return next(self._blocks)

    def _is_prebuilt(self) -> bool:
        return self._feed is not None


def split_block(block: Any, batch_size: int) -> tuple[Any, Any]:
    """The full batches, stacked, and a shorter last one. Either may be None."""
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
