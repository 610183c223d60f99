"""Trains any Keras model with the library's loop and checkpoint."""

import dataclasses
from typing import Any

import keras

from keras_constraints import keras_internals
from keras_constraints.backend.current import Trainer
from keras_constraints.backend.tensors import as_tensors
from keras_constraints.callbacks.training_count import TrainingCount
from keras_constraints.data.batches import INPUTS
from keras_constraints.data.partner_feed import PartnerFeed
from keras_constraints.data.source import ModelInputs
from keras_constraints.data.training_data import open_training_data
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
        steps_per_epoch: int | None = None,
        shuffle: bool = True,
        seed: int | None = None,
        callbacks: Any = None,
        **loop: Any,
    ) -> keras.callbacks.History:
        """Trains on arrays. `loop` holds `epochs` and the like, as for Keras."""
        self._check_can_train("fit")
        phase = Phase(1, self._workers(), TrainingCount(), callbacks)
        data = open_training_data(x, y, ModelInputs(lambda whole: whole))
        plan = data.plan(batch_size, steps_per_epoch, self.steps_per_execution, seed)
        plan = phase.agree_on(dataclasses.replace(plan, shuffle=shuffle), data, {})
        if self.train_function is None:
            x, y = as_tensors(data.source.sample.read())
            with self._discarding_updates():
                outputs = self(x)
            self.compute_loss(x, y, outputs)
            self.compute_metrics(x, y, outputs)
        own_rows = phase.workers.own_rows
        feed = PartnerFeed(
            data, plan, own_rows, [], share=False, extras={}, constants={}
        )
        unset = {"validation_data": None, "validation_batch_size": None}
        loop = {"initial_epoch": 0, "epochs": 1, **unset, **loop}
        return phase.run(self, feed, phase.callbacks, **loop)

    def _loss_and_logs(self, data: Any) -> tuple[Any, dict[str, Any]]:
        batch, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        x = batch[INPUTS]
        outputs = self(x, training=True)
        loss = self.compute_loss(x, y, outputs, sample_weight)
        rows = count_rows(keras.tree.flatten(x)[0])
        keras_internals.loss_tracker(self).update_state(loss, sample_weight=rows)
        return loss, self.compute_metrics(x, y, outputs, sample_weight)
