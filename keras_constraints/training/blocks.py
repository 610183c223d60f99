"""Runs `steps_per_execution` training steps as one compiled loop."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from keras import tree

from keras_constraints.training.feed import PairedFeed

Logs = dict[str, Any]


class BlockTrainer(keras.Model):
    """A model that trains on a `PairedFeed`.

    Keras fetches every batch and enters XLA once a step, which costs a small model
    more than the step itself. Here one element holds many batches, and the loop
    over them is compiled along with the step.
    """

    _block_batch_size: int | None = None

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
            if self._block_batch_size is None:
                return stepwise(iterator)
            return blockwise(next(iterator), self._block_batch_size)

        self.train_function = train_function

    def _fit_feed(
        self, feed: PairedFeed, epochs: int, callbacks: list[Any], **fit_arguments: Any
    ) -> keras.callbacks.History:
        if self.steps_per_execution > 1:
            if self.distribute_strategy.num_replicas_in_sync > 1:
                raise ValueError(
                    "Keras cannot run `steps_per_execution` above 1 on several "
                    "replicas. Compile with `steps_per_execution=1`."
                )
            self._block_batch_size = feed.epochs.batch_size
        # Variables made during the first step would have it traced twice.
        if not self.optimizer.built:
            with self.distribute_strategy.scope():
                self.optimizer.build(self.trainable_weights)
        if not isinstance(fit_arguments.get("validation_data"), _BATCHED):
            size = fit_arguments.get("validation_batch_size") or feed.epochs.batch_size
            fit_arguments["validation_batch_size"] = size
        try:
            return keras.Model.fit(
                self,
                feed.dataset(epochs),
                epochs=epochs,
                steps_per_epoch=feed.epochs.steps,
                callbacks=[feed, *callbacks],
                shuffle=False,
                **fit_arguments,
            )
        finally:
            self._block_batch_size = None

    def _train_on_block(self, block: Any, batch_size: int) -> Logs:
        steps, rest = divmod(tree.flatten(block)[0].shape[0], batch_size)
        whole = steps * batch_size
        reported: set[str] = set()

        def train_on(batch: Any) -> None:
            reported.update(self.train_step(batch))

        if steps:
            batches = tree.map_structure(
                lambda t: tf.reshape(t[:whole], (steps, batch_size, *t.shape[1:])),
                block,
            )

            def step(index: tf.Tensor) -> list[tf.Tensor]:
                train_on(tree.map_structure(lambda t: t[index], batches))
                return [index + 1]

            tf.while_loop(lambda index: index < steps, step, [0], parallel_iterations=1)
        if rest:
            train_on(tree.map_structure(lambda t: t[whole:], block))
        return {k: v for k, v in self.get_metrics_result().items() if k in reported}

    def _descend(
        self, tape: tf.GradientTape, scaled_loss: Any, weights: list[Any]
    ) -> None:
        gradients = tape.gradient(scaled_loss, weights)
        self.optimizer.apply_gradients(zip(gradients, weights, strict=True))


_BATCHED = (tf.data.Dataset, keras.utils.PyDataset)
