"""Runs `steps_per_execution` training steps as one compiled loop."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from keras import tree

from keras_constraints.training import finite
from keras_constraints.training.checkpoint import Progress
from keras_constraints.training.feed import PairedFeed
from keras_constraints.training.replicas import Logs, ReplicaTrainer


class BlockTrainer(ReplicaTrainer):
    """A model that trains on a `PairedFeed`.

    Keras fetches every batch and enters XLA once a step, which costs a small model
    more than the step itself. Here one element holds many batches, and the loop
    over them is compiled along with the step.
    """

    _block_batch_size: int | None = None
    # Keras starts an epoch at its first step, so a resumed one begins with idle calls.
    _calls_to_skip = 0

    def make_train_function(self, force: bool = False) -> None:
        if self.train_function is not None and not force:  # type: ignore[has-type]
            return
        super().make_train_function(force=True)
        stepwise: Callable[[Any], Logs] = self.train_function  # type: ignore[has-type]
        blockwise = self._train_on_block
        if not self.run_eagerly:
            blockwise = tf.function(
                blockwise, jit_compile=self.jit_compile, autograph=False
            )

        def train_function(iterator: Any) -> Logs:
            if self._calls_to_skip:
                self._calls_to_skip -= 1
                return {}
            if self._block_batch_size is None:
                return stepwise(iterator)
            return blockwise(next(iterator), self._block_batch_size)

        self.train_function = train_function

    def _fit_batches(self, *data: Any, callbacks: list[Any], **arguments: Any) -> Any:
        callbacks = [*finite.guards(callbacks), *self._team().own_callbacks(callbacks)]
        return ReplicaTrainer.fit(self, *data, callbacks=callbacks, **arguments)

    def _fit_feed(
        self,
        feed: PairedFeed,
        progress: Progress | None,
        initial_epoch: int,
        epochs: int,
        callbacks: list[Any],
        **fit_arguments: Any,
    ) -> keras.callbacks.History:
        # Variables made during the first step would have it traced twice.
        if not self.optimizer.built:
            with self.distribute_strategy.scope():
                self.optimizer.build(self.trainable_weights)
        if not isinstance(fit_arguments.get("validation_data"), _BATCHED):
            size = fit_arguments.get("validation_batch_size") or feed.epochs.batch_size
            fit_arguments["validation_batch_size"] = size
        if progress:
            if not any(isinstance(c, keras.callbacks.History) for c in callbacks):
                callbacks = [*callbacks, keras.callbacks.History()]
            initial_epoch = progress.attach(self, callbacks, initial_epoch, epochs)
            callbacks, self._calls_to_skip = [*callbacks, progress], progress.calls_done
        if self.steps_per_execution > 1:
            self._block_batch_size = feed.epochs.batch_size
        self._is_prepared = True
        try:
            return self._fit_batches(
                feed.dataset(epochs, self._calls_to_skip),
                initial_epoch=initial_epoch,
                epochs=epochs,
                steps_per_epoch=feed.epochs.steps,
                callbacks=[feed, *callbacks],
                shuffle=False,
                **fit_arguments,
            )
        finally:
            self._block_batch_size, self._calls_to_skip = None, 0
            self._is_prepared = False
            if progress:
                progress.close()

    def _train_on_block(self, block: Any, batch_size: int) -> Logs:
        steps, rest = divmod(tree.flatten(block)[0].shape[0], batch_size)
        whole = steps * batch_size
        reported: set[str] = set()

        def train_on(batch: Any) -> None:
            reported.update(self.train_step(batch))

        def is_sound() -> Any:
            # One step after a NaN, every term has it, and its source is lost.
            return tf.math.is_finite(self.metrics[0].result())

        if steps:
            batches = tree.map_structure(
                lambda t: tf.reshape(t[:whole], (steps, batch_size, *t.shape[1:])),
                block,
            )

            def step(index: tf.Tensor) -> list[tf.Tensor]:
                train_on(tree.map_structure(lambda t: t[index], batches))
                return [index + 1]

            tf.while_loop(
                lambda i: (i < steps) & is_sound(), step, [0], parallel_iterations=1
            )
        if rest:
            last = tree.map_structure(lambda t: t[whole:], block)
            tf.cond(is_sound(), lambda: train_on(last), lambda: None)
        return {k: v for k, v in self.get_metrics_result().items() if k in reported}

    def _descend(
        self, tape: tf.GradientTape, scaled_loss: Any, weights: list[Any]
    ) -> None:
        gradients = self._gradients(tape, scaled_loss, weights)
        self.optimizer.apply_gradients(zip(gradients, weights, strict=True))


_BATCHED = (tf.data.Dataset, keras.utils.PyDataset)
