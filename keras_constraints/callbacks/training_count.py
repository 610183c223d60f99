"""Counts a model's epochs and steps, so that phase 2's logs go on from phase 1's."""

from dataclasses import dataclass
from typing import Any

import keras


@dataclass
class TrainingCount:
    """How far a model is trained, and the highest rate that its optimizer has had."""

    epochs: int = 0
    steps: int = 0
    peak_rate: float = 0.0


class CountTraining(keras.callbacks.Callback):
    """Keeps `count` up to date. In phase 2, `earlier_steps` are phase 1's."""

    def __init__(self, count: TrainingCount, earlier_steps: int | None = None) -> None:
        super().__init__()
        self._count, self._earlier_steps = count, earlier_steps

    def on_train_begin(self, logs: Any = None) -> None:
        if self._earlier_steps is None and not self._steps():
            self._count.peak_rate = 0.0

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        count = self._count
        count.epochs, count.steps = (
            epoch + 1,
            (self._earlier_steps or 0) + self._steps(),
        )
        if self._earlier_steps is None:
            # A callback that sets the rate leaves no other trace of it.
            rate = keras.ops.convert_to_numpy(self.model.optimizer.learning_rate)
            count.peak_rate = max(count.peak_rate, float(rate))

    def _steps(self) -> int:
        return int(keras.ops.convert_to_numpy(self.model.optimizer.iterations))
