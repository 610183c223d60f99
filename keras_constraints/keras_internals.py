"""Holds every private name of Keras and TensorFlow that the library uses.

No other module may use one. `tests/test_keras_internals.py` exercises each, and says
which one a new release of Keras has changed.
"""

import contextlib
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import keras

# The private counters of stock callbacks, which a checkpoint must restore.
CALLBACK_COUNTERS = {
    keras.callbacks.ModelCheckpoint: [
        "_batches_seen_since_last_saving",
        "_last_batch_seen",
    ],
    keras.callbacks.SwapEMAWeights: ["_ema_weights_in_model"],
    keras.callbacks.TensorBoard: ["_global_train_batch", "_global_test_batch"],
}


class ModelWithHooks(keras.Model):
    """Gives our own name to a private step of `fit` and `evaluate`."""

    def _is_prebuilt(self) -> bool:
        """Tells Keras not to build the model on the first batch that it is given."""
        raise NotImplementedError

    def _symbolic_build(self, *args: Any, **kwargs: Any) -> None:
        if not self._is_prebuilt():
            super()._symbolic_build(*args, **kwargs)


class ModelWithStrategyHooks(keras.Model):
    """Gives our own names to two steps that TensorFlow takes under a strategy."""

    def _batch_to_build_on(self, read_first: Callable[[], Any]) -> Any:
        """Returns the batch to build the model on under a strategy, or None to skip."""
        raise NotImplementedError

    def _final_logs(self, logs: dict[str, Any]) -> dict[str, Any] | None:
        """Returns an epoch's metrics from its last step's, or None to use Keras's."""
        raise NotImplementedError

    def _maybe_symbolic_build(
        self, iterator: Any = None, data_batch: Any = None
    ) -> None:
        batch = self._batch_to_build_on(
            lambda: data_batch if iterator is None else next(next(iter(iterator))[2])
        )
        if batch is not None:
            super()._maybe_symbolic_build(data_batch=batch)

    def _get_metrics_result_or_logs(self, logs: dict[str, Any]) -> dict[str, Any]:
        return self._final_logs(logs) or super()._get_metrics_result_or_logs(logs)


def all_layers(layer: keras.Layer) -> list[keras.Layer]:
    """Returns the layer and all that it contains, each before its own sublayers."""
    return layer._flatten_layers()


def compile_arguments(model: keras.Model) -> dict[str, Any]:
    """Returns them as passed: `get_compile_config` fails on some."""
    return dict(model._compile_config.config) if model.compiled else {}


def loss_tracker(model: keras.Model) -> keras.Metric:
    return model._loss_tracker


def compiled_metrics(model: keras.Model) -> keras.Metric | None:
    """Returns the one metric that holds all of those given to `compile`, or None."""
    return model._compile_metrics


def producer(tensor: keras.KerasTensor) -> tuple[Any, list[keras.KerasTensor]]:
    """Returns the operation that made a symbolic tensor, and what it was given."""
    operation, node, _ = tensor._keras_history
    return operation, operation._inbound_nodes[node].input_tensors


@contextlib.contextmanager
def keeping_producers(tensors: list[keras.KerasTensor]) -> Iterator[None]:
    """Undoes Keras's move of these tensors into a copy of their graph."""
    origins = [tensor._keras_history for tensor in tensors]
    yield
    for tensor, origin in zip(tensors, origins, strict=True):
        tensor._keras_history = origin


def replacing_value(variable: keras.Variable, value: Any) -> Any:
    """Returns a context in which another backend variable stands behind `variable`."""
    return _replacing(variable, "_value", value)


def inner_optimizer(optimizer: keras.Optimizer) -> keras.Optimizer:
    """Returns the optimizer itself, even if mixed precision has wrapped it."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def learning_rate(optimizer: keras.Optimizer) -> Any:
    """Returns the variable, schedule or function, and not just its value."""
    return inner_optimizer(optimizer)._learning_rate


def config_at_rate(optimizer: keras.Optimizer, rate: float) -> dict[str, Any]:
    """Returns the config at a constant rate, even under an unserializable schedule."""
    with _replacing(optimizer, "_learning_rate", keras.ops.convert_to_tensor(rate)):
        return optimizer.get_config()


def copy_decay_exclusions(source: keras.Optimizer, target: keras.Optimizer) -> None:
    """Copies `exclude_from_weight_decay`, which is not in an optimizer's config."""
    for name in ("_exclude_from_weight_decay", "_exclude_from_weight_decay_pattern"):
        if hasattr(source, name):
            setattr(target, name, getattr(source, name))


def portable_config(config: Any) -> Any:
    """Replaces the optimizer subclasses in a config that run only on PyTorch."""
    if not isinstance(config, dict):
        return config
    if str(config.get("module")).startswith("keras.src.backend.torch.optimizers."):
        config = {**config, "module": "keras.optimizers", "registered_name": None}
    return {key: portable_config(value) for key, value in config.items()}


def adam_moments(optimizer: keras.optimizers.Adam, variable: Any) -> tuple[Any, Any]:
    index = optimizer._get_variable_index(variable)
    return optimizer._momentums[index], optimizer._velocities[index]


def step_counter(optimizer: keras.Optimizer) -> keras.Variable:
    """Returns the variable behind `iterations`, a mere tensor under accumulation."""
    return inner_optimizer(optimizer)._iterations


def set_tensorboard_step(callback: keras.callbacks.TensorBoard, step: int) -> None:
    callback._global_train_batch = step


def metric_direction(metric: keras.Metric) -> str | None:
    """Tells whether "up" or "down" is better, as `EarlyStopping` reads it."""
    return getattr(metric, "_direction", None)


def set_metric_direction(metric: keras.Metric, direction: str) -> None:
    metric._direction = direction


def is_exporting_onnx() -> bool:
    """Tells whether the caller is being traced for ONNX, which no layer is told."""
    frames = traceback.walk_stack(None)
    modules = {frame.f_globals.get("__name__") for frame, _ in frames}
    return not modules.isdisjoint({"keras.src.export.onnx", "tf2onnx.convert"})


def call_trace(trace: Any, tensors: Any) -> Any:
    """Calls a concrete function on nested tensors, without checking that they fit."""
    return trace._call_flat(keras.tree.flatten(tensors), trace.captured_inputs)


def dataset_inputs(dataset: Any) -> list[Any]:
    """Returns the `tf.data` datasets that this one reads from."""
    return dataset._inputs()


@contextlib.contextmanager
def _replacing(owner: Any, name: str, value: Any) -> Iterator[None]:
    earlier = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, earlier)
