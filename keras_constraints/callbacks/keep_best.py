"""Keeps the weights that validate best, whichever phase they come from."""

import warnings
from typing import Any

import keras
import numpy as np

from keras_constraints import keras_internals

MODES = {"max": 1.0, "min": -1.0}


def resolve_monitor(
    metrics: list[keras.Metric], logs: dict[str, float], monitor: str | None, mode: str
) -> tuple[str, str]:
    """Returns the validation metric to judge by, and "max" or "min".

    By default that is the first compiled metric whose direction is known, or else
    the loss. `metrics` are a model's, and `logs` the result of its `evaluate`.
    """
    if mode not in ("auto", *MODES):
        raise ValueError(f'`mode` must be "auto", "min" or "max". Received: {mode!r}')
    # Keras lists the compiled metrics as one, which holds them all.
    compiled = [inner for metric in metrics for inner in getattr(metric, "metrics", [])]
    modes = {metric.name: _mode_of(metric) for metric in compiled}
    known = [name for name, found in modes.items() if found and name in logs]
    name = (monitor or [*known, "loss"][0]).removeprefix("val_")
    if name not in logs:
        raise ValueError(
            f"`monitor={monitor!r}` is not a validation metric. Choose one of "
            f"{[f'val_{key}' for key in logs]}."
        )
    found = modes.get(name, "min" if name.endswith("loss") else None)
    if mode == "auto" and found is None:
        raise ValueError(f'Is a higher {name} better? Pass mode="max" or mode="min".')
    return f"val_{name}", found if found and mode == "auto" else mode


class KeepBest(keras.callbacks.Callback):
    """Remembers a layer's best weights, or those that it started from.

    Of equal scores the later wins: it fits the constraints better. It must come
    before `SwapEMAWeights`, so that it sees the weights that were validated.
    """

    state_attributes = "best", "last", "epoch", "_values"

    def __init__(
        self, layer: keras.Layer, monitor: str, mode: str, before: float
    ) -> None:
        super().__init__()
        self._layer, self._sign = layer, MODES[mode]
        self.monitor, self.before = monitor, before
        self.best, self.last = before, before
        self.epoch: int | None = None
        self._values = layer.get_weights()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._current_epoch = epoch

    def on_test_end(self, logs: Any = None) -> None:
        self.last = float(np.mean(logs[self.monitor.removeprefix("val_")]))
        if self._no_worse(self.last, self.best):
            self.best, self.epoch = self.last, self._current_epoch
            self._values = self._layer.get_weights()

    def restore(self) -> None:
        self._layer.set_weights(self._values)

    def conclude(self, restored: bool, verbose: bool) -> str:
        """Returns which weights were kept, "phase 1" or "phase 2", and reports it."""
        is_undone = restored and self.epoch is None
        score = self.best if restored and not is_undone else self.last
        change = f"Phase 2 took {self.monitor} from {self.before:.4g} to {score:.4g}"
        if is_undone:
            warnings.warn(f"{change}, so the phase 1 weights are kept.", stacklevel=4)
        elif not (restored or self._no_worse(score, self.before)):
            reason = "Its weights are kept only because `keep_best=False`."
            warnings.warn(f"{change}. {reason}", stacklevel=4)
        elif verbose:
            print(f"{change}; its weights are kept.")
        return "phase 1" if is_undone else "phase 2"

    def _no_worse(self, score: float, other: float) -> bool:
        return self._sign * score >= self._sign * other


class Patience(keras.callbacks.EarlyStopping):
    """Stops early on the default monitor, but never within the first `min_steps`.

    Args:
        patience: None stands for three epochs, or for `min_steps` if that is longer.
    """

    def __init__(
        self, patience: int | None, monitor: str | None, mode: str, min_steps: int
    ) -> None:
        super().__init__(restore_best_weights=True)
        self._asked = monitor, mode
        self._patience, self._min_steps = patience, min_steps

    def on_test_end(self, logs: Any = None) -> None:
        # By the end of the epoch, `SwapEMAWeights` has put other weights in place.
        self._validated = self.model.get_weights()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        scores = {k[4:]: v for k, v in logs.items() if k.startswith("val_")}
        if not scores:
            return
        metrics = self.model.metrics
        self.monitor, self.mode = resolve_monitor(metrics, scores, *self._asked)
        steps = max(int(keras.ops.convert_to_numpy(self.model.optimizer.iterations)), 1)
        default = max(3, self._min_steps * (epoch + 1) / steps)
        patience = default if self._patience is None else self._patience
        self.patience = patience if steps >= self._min_steps else np.inf
        super().on_epoch_end(epoch, logs)
        if self.best_epoch == epoch:
            self.best_weights = self._validated


def _mode_of(metric: keras.Metric) -> str | None:
    direction = keras_internals.metric_direction(metric)
    if direction is None and "accuracy" in metric.name:
        return "max"
    return {"up": "max", "down": "min"}.get(direction or "")
