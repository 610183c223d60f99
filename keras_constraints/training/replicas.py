"""Shares each batch out among the replicas of a strategy.

Keras's own way fails on several workers, and weights the rows of an uneven batch
unevenly. So Keras is handed plain datasets, and each step cuts its own batch.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf
import wrapt
from keras import tree

from keras_constraints.training.batches import INPUTS, SHARED, WHOLE_ROWS, is_paired
from keras_constraints.training.shortcuts import Shortcut, traced_once
from keras_constraints.training.team import Team

Logs = dict[str, Any]

# Each replica runs its step in a thread of its own.
_replica = threading.local()


class ReplicaTrainer(keras.Model):
    """A model whose loops give the same result on any number of replicas."""

    _in_loop = False
    _is_prepared = False
    _shortcut: Shortcut | None = None

    @property
    def distribute_strategy(self) -> Any:
        strategy = super().distribute_strategy
        return _KeepsDatasetsWhole(strategy) if self._in_loop else strategy

    def _team(self) -> Team:
        return Team(super().distribute_strategy)

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        self._check_distributable()
        with self._looping():
            return super().fit(*args, **kwargs)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        with self._looping():
            return super().evaluate(*args, **kwargs)

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        with self._looping():
            return super().predict(*args, **kwargs)

    def save(self, *args: Any, **kwargs: Any) -> Any:
        with self._own_metrics():
            return super().save(*args, **kwargs)

    def save_weights(self, *args: Any, **kwargs: Any) -> Any:
        with self._own_metrics():
            return super().save_weights(*args, **kwargs)

    def make_predict_function(self, force: bool = False) -> None:
        if not (self._team().is_distributed or self._shortcut):
            super().make_predict_function(force)
        elif force or self.predict_function is None:  # type: ignore[has-type]
            # On one device, so that a worker can predict without the others.
            step, local = self._traced(self.predict_step), self._local_values

            def predict_function(batches: list[Any]) -> Any:
                outputs = [step(part) for batch in batches for part in local(batch)]
                return tree.map_structure(lambda *parts: tf.concat(parts, 0), *outputs)

            self.predict_function = predict_function

    def _make_function(self, step: Callable[[Any], Logs]) -> Callable[[Any], Logs]:
        team = self._team()
        if not team.is_distributed:
            if not self._shortcut:
                return super()._make_function(step)
            whole = self._traced(step)
            return lambda iterator: whole(next(iterator))

        def weighted_step(data: Any, weight: Any) -> Logs:
            variables = self.metrics_variables
            before = [tf.identity(variable.value) for variable in variables]
            _replica.weight = weight
            try:
                with _averaging(self._statistics(step), weight / team.size):
                    logs = step(data)
            finally:
                del _replica.weight
            # A row that only stands in for an empty share is not counted.
            for variable, value in zip(variables, before, strict=True):
                variable.assign(tf.where(weight > 0, variable.value, value))
            return _averaged(logs, weight / team.size)

        def run(data: Any, is_cut: bool) -> Logs:
            if is_cut:
                shares = data, tf.constant(1.0)
            else:
                shares = team.per_replica(lambda replica: _share(team, data, replica))
            with _clipping_whole_gradients(self.optimizer):
                logs = team.strategy.run(weighted_step, shares)
            return self._local_values(logs)[0]

        traced = self._traced(run)

        def function(iterator: Any) -> Logs:
            is_cut = isinstance(iterator, tf.distribute.DistributedIterator)
            with team.connected():
                return traced(next(iterator), is_cut)

        return function

    def _maybe_symbolic_build(
        self, iterator: Any = None, data_batch: Any = None
    ) -> None:
        if self._is_prepared or self._distribute_strategy is None:
            return
        if iterator is not None:
            data_batch = self._local_values(next(next(iter(iterator))[2]))[0]
        super()._maybe_symbolic_build(data_batch=data_batch)

    def _get_metrics_result_or_logs(self, logs: Logs) -> Logs:
        team = self._team()
        if not team.is_distributed:
            return super()._get_metrics_result_or_logs(logs)
        with team.connected():
            exact = self.get_metrics_result()
        return {name: exact.get(name, value) for name, value in logs.items()}

    def _gradients(self, tape: tf.GradientTape, loss: Any, weights: list[Any]) -> Any:
        """Each replica's count in proportion to its rows."""
        return tape.gradient(loss, weights, getattr(_replica, "weight", None))

    def _statistics(self, step: Any) -> list[keras.Variable]:
        """What a step may set without a gradient, as batch normalization does."""
        layers = self._flatten_layers() if step == self.train_step else []
        return [
            variable
            for layer in layers
            for variable in layer._non_trainable_variables
            if layer.trainable and "float" in variable.dtype
        ]

    def _check_distributable(self) -> None:
        if not self.compiled:
            return
        is_distributed = self._team().is_distributed
        if is_distributed or self._distribute_strategy is None:
            self._check_scope()
        if not is_distributed:
            return
        inner: Any = getattr(self.optimizer, "inner_optimizer", self.optimizer)
        if self.steps_per_execution > 1:
            raise ValueError(
                "Keras cannot run `steps_per_execution` above 1 on several replicas: "
                "they cannot exchange gradients from within its loop. Compile with "
                "`steps_per_execution=1`."
            )
        if inner.gradient_accumulation_steps:
            raise ValueError(
                "Keras cannot run `gradient_accumulation_steps` on several replicas: "
                "they cannot exchange gradients in only some of the steps. Remove it, "
                "and raise `batch_size`, which the replicas share."
            )

    def _check_scope(self) -> None:
        team = self._team()
        variables = {"layers": self.weights, "optimizer": self.optimizer.variables}
        for part, own in variables.items():
            replicated = (
                v.value for v in own if team.is_distributed or _is_replicated(v.value)
            )
            if not all(
                map(team.strategy.extended.variable_created_in_scope, replicated)
            ):
                raise ValueError(
                    f"This model and its {part} were not made under the same strategy. "
                    "Build the layers, wrap them and compile, all within one "
                    "`with strategy.scope():`."
                )

    def _traced(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if self.run_eagerly:
            return function
        unconverted = tf.autograph.experimental.do_not_convert(function)
        if self._shortcut:
            return traced_once(unconverted)
        return tf.function(unconverted, reduce_retracing=True)

    def _local_values(self, values: Any) -> tuple[Any, ...]:
        if not any(map(_is_replicated, tree.flatten(values))):
            return (values,)
        return self.distribute_strategy.experimental_local_results(values)

    @contextlib.contextmanager
    def _looping(self) -> Iterator[None]:
        earlier, self._in_loop = self._in_loop, self._team().is_distributed
        try:
            yield
        finally:
            self._in_loop = earlier

    @contextlib.contextmanager
    def _own_metrics(self) -> Iterator[None]:
        """To read a metric is to wait for all workers, and the chief saves alone."""
        variables = self.metrics_variables
        values = [variable.value for variable in variables]
        try:
            for variable, value in zip(variables, values, strict=True):
                variable._value = self._local_values(value)[0]
            yield
        finally:
            for variable, value in zip(variables, values, strict=True):
                variable._value = value


class _KeepsDatasetsWhole(wrapt.ObjectProxy):
    def experimental_distribute_dataset(self, dataset: Any) -> Any:
        return dataset


def _is_replicated(value: Any) -> bool:
    return isinstance(value, tf.distribute.DistributedValues)


def _share(team: Team, data: Any, replica: int) -> tuple[Any, Any]:
    """A replica's rows, and their number as a multiple of an even share."""
    x, *labels = data if isinstance(data, tuple) else (data,)
    tables, offset = {}, 0
    if is_paired(x):
        x = dict(x)
        tables = {SHARED: x.pop(SHARED)} if SHARED in x else {}
    if is_paired(x) and WHOLE_ROWS in x:
        rows = tf.cast(x.pop(WHOLE_ROWS)[0], "int32")
        offset = team.first_row(team.own[0], rows)
    else:
        rows = tf.shape(tree.flatten(x)[0])[0]
    start, stop = (team.first_row(r, rows) - offset for r in (replica, replica + 1))
    weight = tf.cast((stop - start) * team.size / rows, "float32")
    start, stop = tf.where(start < stop, start, 0), tf.where(start < stop, stop, 1)
    x, *labels = tree.map_structure(
        lambda part: None if part is None else part[start:stop], (x, *labels)
    )
    if is_paired(x):
        x = {**x, **tables} if len(x) > 1 or tables else x[INPUTS]
    return (x, *labels), weight


@contextlib.contextmanager
def _averaging(variables: list[keras.Variable], share: Any) -> Iterator[None]:
    """Keras would leave each replica with values of its own."""
    before = [tf.identity(variable.value) for variable in variables]
    yield
    for variable, value in zip(variables, before, strict=True):
        change = (variable.value - value) * tf.cast(share, value.dtype)
        total = tf.distribute.get_replica_context().all_reduce("SUM", change)
        variable.assign(value + total)


def _averaged(logs: Logs, share: Any) -> Logs:
    """The same on every worker, so that their callbacks decide alike."""
    names = [name for name, value in logs.items() if value.shape == ()]
    values = tf.stack([tf.cast(logs[name], "float32") for name in names])
    means = tf.distribute.get_replica_context().all_reduce("SUM", values * share)
    return {**logs, **dict(zip(names, tf.unstack(means), strict=True))}


@contextlib.contextmanager
def _clipping_whole_gradients(optimizer: Any) -> Iterator[None]:
    """Keras would clip each replica's part of a gradient, and then add them up."""
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    if not inner or not (inner.clipnorm or inner.global_clipnorm or inner.clipvalue):
        yield
        return
    clip = inner._clip_gradients

    def clip_whole(gradients: list[Any]) -> list[Any]:
        context = tf.distribute.get_replica_context()
        clipped = clip(context.all_reduce("SUM", list(gradients)))
        is_first = context.replica_id_in_sync_group == 0
        return [tf.scalar_mul(tf.cast(is_first, g.dtype), g) for g in clipped]

    inner._clip_gradients = clip_whole
    try:
        yield
    finally:
        del inner._clip_gradients
