"""Trains any Keras model with the library's loop and checkpoint."""

from typing import Any

import keras

from keras_constraints import keras_internals
from keras_constraints.backend.current import Trainer
from keras_constraints.backend.tensors import as_tensors
from keras_constraints.data.batches import INPUTS
from keras_constraints.layers.constraint import count_rows
from keras_constraints.models.phase import Phase


class UnconstrainedModel(Trainer):
    """Wraps a built `network` that has no embedding to constrain.

    As a `ConstrainedModel` does, it resumes from a `Checkpoint`, reads `LazyArray`s,
    and runs `steps_per_execution` steps in one XLA loop. Save and export the network.
    """

    def __init__(self, network: keras.Model) -> None:
        super().__init__()
        self.network, self.built = network, True

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        return self.network(inputs, training=training)

    def fit(
        self,
        x: Any,
        y: Any,
        *,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        callbacks: Any = None,
        validation_data: Any = None,
        shuffle: bool = True,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        seed: int | None = None,
    ) -> keras.callbacks.History:
        """Trains the network. The arguments are those of `ConstrainedModel.fit`."""
        phase = Phase(self, locals())
        phase.open_data(shuffle)
        phase.agree_on({})
        if self.train_function is None:
            # A checkpoint can restore only the metrics that are built.
            x, y = as_tensors(phase.data.source.sample())
            with self.discarding_updates():
                outputs = self(x)
            self.compute_loss(x, y, outputs)
            self.compute_metrics(x, y, outputs)
        return phase.train(self, phase.make_feed())

    def _loss_and_logs(self, data: Any) -> tuple[Any, dict[str, Any]]:
        batch, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        x = batch[INPUTS]
        outputs = self(x, training=True)
        loss = self.compute_loss(x, y, outputs, sample_weight)
        rows = count_rows(keras.tree.flatten(x)[0])
        keras_internals.loss_tracker(self).update_state(loss, sample_weight=rows)
        return loss, self.compute_metrics(x, y, outputs, sample_weight)
