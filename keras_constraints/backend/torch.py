"""Runs training steps on PyTorch."""

from collections.abc import Callable
from typing import Any

import keras
import torch
from keras import tree

from keras_constraints import keras_internals
from keras_constraints.backend.tensors import as_tensors
from keras_constraints.backend.trainer import BaseTrainer, Logs
from keras_constraints.data import arrays
from keras_constraints.data.batches import holds_paired


class Trainer(BaseTrainer):
    def train_step(self, data: Any) -> Logs:
        if not holds_paired(data):
            return self._without_idle_metrics(super().train_step(data), [])
        loss, logs = self._loss_and_logs(data)
        weights = self.trainable_weights
        gradients = torch.autograd.grad(
            self.optimizer.scale_loss(loss),
            [weight.value for weight in weights],
            allow_unused=True,
        )
        with torch.no_grad():
            self.optimizer.apply(list(gradients), weights)
        return logs

    def make_train_function(self, force: bool = False) -> None:
        if self.train_function is not None and not force:  # type: ignore[has-type]
            return
        super().make_train_function(force=True)
        stock = self.train_function  # type: ignore[has-type]

        def train_function(batches: list[Any]) -> Logs:
            if self._feed is None:
                return stock(batches)
            logs: Logs = {}
            if block := self._next_block():
                for batch in arrays.in_batches(block, self._feed.epochs.batch_size):
                    logs = stock([batch])
                    if not torch.isfinite(logs["loss"]):
                        break
            return logs

        self.train_function = train_function

    def get_compile_config(self) -> Any:
        return keras_internals.portable_config(super().get_compile_config())

    def numpy_function(
        self, function: Callable[..., Any], layer: keras.Layer
    ) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            with torch.no_grad():
                results = function(*as_tensors(arguments))
            return tree.map_structure(keras.ops.convert_to_numpy, results)

        return call

    def _is_on_several_devices(self) -> bool:
        distributed = torch.distributed
        in_group = distributed.is_available() and distributed.is_initialized()
        return in_group or super()._is_on_several_devices()
