"""Runs a step on several replicas, with the result that one device would give.

Keras's own way fails on several workers, and weights the rows of an uneven batch
unevenly. So Keras is handed whole batches, and each step cuts its own.
"""

import threading
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
import wrapt
from keras import tree

from keras_constraints.backend.tensorflow.workers import Workers
from keras_constraints.backend.trainer import Logs
from keras_constraints.data.batches import INPUTS, SHARED, WHOLE_ROWS, is_paired
from keras_constraints.keras_internals import inner_optimizer

# Each replica runs its step in a thread of its own. `weight` is its number of rows,
# as a multiple of an even share.
_replica_context = threading.local()


class KeepsDatasetsWhole(wrapt.ObjectProxy):
    """Wraps a strategy, to leave a dataset whole when Keras would distribute it."""

    def experimental_distribute_dataset(self, dataset: Any) -> Any:
        return dataset


def num_replicas() -> int:
    return tf.distribute.get_strategy().num_replicas_in_sync


def run_on_replicas(
    model: Any, step: Callable[[Any], Logs], statistics: Any, data: Any, is_cut: bool
) -> Logs:
    """Runs `step` on each replica's share of a batch, and returns the mean logs.

    Args:
        is_cut: Whether `data` comes from a dataset that the user has distributed.
        statistics: What the step sets without a gradient, as batch normalization does.
    """
    workers = model.get_workers()

    def weighted_step(data: Any, weight: Any) -> Logs:
        counts, share = model.metrics_variables, weight / workers.num_replicas
        old_counts, old_statistics = (
            [tf.identity(v.value) for v in part] for part in (counts, statistics)
        )
        _replica_context.weight = weight
        try:
            logs = step(data)
        finally:
            del _replica_context.weight
        # Keras would leave each replica with statistics of its own.
        for variable, old in zip(statistics, old_statistics, strict=True):
            change = (variable.value - old) * tf.cast(share, old.dtype)
            variable.assign(old + _sum_over_replicas(change))
        # A row that only stands in for an empty share is not counted.
        for variable, old in zip(counts, old_counts, strict=True):
            variable.assign(tf.where(weight > 0, variable.value, old))
        # The same logs on every worker, so that their callbacks decide alike.
        names = [name for name, value in logs.items() if value.shape == ()]
        values = tf.stack([tf.cast(logs[name], "float32") for name in names])
        means = tf.unstack(_sum_over_replicas(values * share))
        return {**logs, **dict(zip(names, means, strict=True))}

    if is_cut:
        shares = data, tf.constant(1.0)
    else:
        shares = workers.per_replica(lambda replica: _share(workers, data, replica))
    return local_values(workers, workers.strategy.run(weighted_step, shares))[0]


def apply_gradients(
    optimizer: keras.Optimizer, tape: tf.GradientTape, scaled_loss: Any, weights: Any
) -> None:
    """Makes one update, in which each replica counts in proportion to its rows."""
    share = getattr(_replica_context, "weight", None)
    gradients = tape.gradient(scaled_loss, weights, share)
    inner = inner_optimizer(optimizer)
    clips = inner.clipnorm or inner.global_clipnorm or inner.clipvalue
    if num_replicas() > 1 and clips:
        # Keras clips each replica's part and then adds them up. So the first replica
        # is given the whole gradient, and the others zeros.
        is_first = tf.distribute.get_replica_context().replica_id_in_sync_group == 0
        places = [place for place, part in enumerate(gradients) if part is not None]
        totals = _sum_over_replicas([gradients[place] for place in places])
        for place, total in zip(places, totals, strict=True):
            gradients[place] = tf.scalar_mul(tf.cast(is_first, total.dtype), total)
    optimizer.apply_gradients(zip(gradients, weights, strict=True))


def batch_mean(values: Any) -> Any:
    """Averages all replicas' rows over the first axis, without a gradient."""
    mean = keras.ops.stop_gradient(keras.ops.mean(values, axis=0))
    if num_replicas() == 1:
        return mean
    share = getattr(_replica_context, "weight", 1.0) / num_replicas()
    return _sum_over_replicas(mean * share)


def local_values(workers: Workers, values: Any) -> tuple[Any, ...]:
    """Returns a copy of `values` for each of this worker's replicas that has one."""
    if not any(map(_is_replicated, tree.flatten(values))):
        return (values,)
    return workers.strategy.experimental_local_results(values)


def check_same_strategy(workers: Workers, part: str, variables: list[Any]) -> None:
    made_here = workers.strategy.extended.variable_created_in_scope
    for value in (variable.value for variable in variables):
        if (workers.is_distributed or _is_replicated(value)) and not made_here(value):
            raise ValueError(
                f"This model and its {part} were not made under the same strategy. "
                "Build the layers, wrap them and compile, all within one "
                "`with strategy.scope():`."
            )


def _is_replicated(value: Any) -> bool:
    return isinstance(value, tf.distribute.DistributedValues)


def _sum_over_replicas(values: Any) -> Any:
    return tf.distribute.get_replica_context().all_reduce("SUM", values)


def _share(workers: Workers, data: Any, replica: int) -> tuple[Any, Any]:
    """Returns a replica's rows, and their number as a multiple of an even share."""
    x, *labels = data if isinstance(data, tuple) else (data,)
    tables, offset = {}, 0
    if is_paired(x):
        x = dict(x)
        tables = {SHARED: x.pop(SHARED)} if SHARED in x else {}
    if is_paired(x) and WHOLE_ROWS in x:
        rows = tf.cast(x.pop(WHOLE_ROWS)[0], "int32")
        offset = workers.first_row(workers.own_replicas[0], rows)
    else:
        rows = tf.shape(tree.flatten(x)[0])[0]
    start, stop = (workers.first_row(r, rows) - offset for r in (replica, replica + 1))
    weight = tf.cast((stop - start) * workers.num_replicas / rows, "float32")
    start, stop = tf.where(start < stop, start, 0), tf.where(start < stop, stop, 1)
    x, *labels = tree.map_structure(
        lambda part: None if part is None else part[start:stop], (x, *labels)
    )
    if is_paired(x):
        x = {**x, **tables} if len(x) > 1 or tables else x[INPUTS]
    return (x, *labels), weight
