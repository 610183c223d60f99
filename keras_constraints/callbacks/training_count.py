"""Counts a model's epochs and steps, so that phase 2's logs go on from phase 1's."""

from dataclasses import dataclass
from typing import Any

import keras


@dataclass
class TrainingCount:
    epochs: int = 0
    steps: int = 0


class CountTraining(keras.callbacks.Callback):
    """Keeps `count` up to date. `earlier_steps` were taken by another optimizer."""

    def __init__(self, count: TrainingCount, earlier_steps: int = 0) -> None:
        super().__init__()
        self._count, self._earlier_steps = count, earlier_steps

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        steps = int(keras.ops.convert_to_numpy(self.model.optimizer.iterations))
        self._count.epochs, self._count.steps = epoch + 1, self._earlier_steps + steps
