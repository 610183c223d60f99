"""Runs training steps on TensorFlow: traced, in blocks, and on replicas."""

import contextlib
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import tree

from keras_constraints import keras_internals
from keras_constraints.backend.choice import require_tensorflow
from keras_constraints.backend.tensorflow import replicas
from keras_constraints.backend.tensorflow.workers import Workers
from keras_constraints.backend.tensors import as_tensors
from keras_constraints.backend.trainer import BaseTrainer, Logs, split_block
from keras_constraints.data import arrays
from keras_constraints.data.batches import INPUTS, holds_paired
from keras_constraints.data.partner_feed import PartnerFeed

StepFunction = Callable[[Any], Logs]


class Trainer(BaseTrainer, keras_internals.ModelWithStrategyHooks):
    """Replaces the function that Keras's loops call for each step, in three cases:

    - Under a strategy, each step cuts its batch among the replicas.
    - With `steps_per_execution` above 1, the loop over a block of batches is compiled
      with the step. Keras would enter XLA once a step, which costs a small model more
      than the step itself.
    - Where the number of rows or of shared side inputs varies, a step is traced once,
      for any number.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._made_under_strategy = tf.distribute.has_strategy()
        self._in_distributed_loop = False
        self._expects_short_batch = False

    @property
    def distribute_strategy(self) -> Any:
        strategy = super().distribute_strategy
        in_loop = self._in_distributed_loop
        return replicas.KeepsDatasetsWhole(strategy) if in_loop else strategy

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        with self._looping():
            return super().fit(*args, **kwargs)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        with self._looping():
            return super().evaluate(*args, **kwargs)

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        with self._looping():
            return super().predict(*args, **kwargs)

    def save(self, *args: Any, **kwargs: Any) -> Any:
        with self._local_metrics():
            return super().save(*args, **kwargs)

    def save_weights(self, *args: Any, **kwargs: Any) -> Any:
        with self._local_metrics():
            return super().save_weights(*args, **kwargs)

    def train_step(self, data: Any) -> Logs:
        if not holds_paired(data):
            if replicas.num_replicas() == 1:
                return self._without_idle_metrics(super().train_step(data), [])
            x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
            data = {INPUTS: x}, y, sample_weight
        with tf.GradientTape() as tape:
            loss, logs = self._loss_and_logs(data)
            loss = self.optimizer.scale_loss(loss)
        replicas.apply_gradients(self.optimizer, tape, loss, self.trainable_weights)
        return logs

    def make_train_function(self, force: bool = False) -> None:
        if self.train_function is not None and not force:  # type: ignore[has-type]
            return
        super().make_train_function(force=True)
        stock: StepFunction = self.train_function  # type: ignore[has-type]
        own = self._step_function(self.train_step, self._statistics())
        stepwise = self._traced(
            lambda batch: self.distribute_strategy.run(self.train_step, (batch,)),
            self.jit_compile,
        )
        blockwise = self._train_on_block
        if not self.run_eagerly:
            blockwise = tf.function(
                blockwise, jit_compile=self.jit_compile, autograph=False
            )

        def train_function(iterator: Any) -> Logs:
            if self._feed is None:
                return (own or stock)(iterator)
            if (block := self._next_block()) is None:
                return {}
            if self.steps_per_execution > 1:
                return blockwise(block, self._feed.epochs.batch_size)
            return own(iter([block])) if own else stepwise(block)

        self.train_function = train_function

    def make_test_function(self, force: bool = False) -> None:
        if self.test_function is None or force:
            super().make_test_function(force=True)
            stock: StepFunction = self.test_function
            self.test_function = self._step_function(self.test_step, []) or stock

    def make_predict_function(self, force: bool = False) -> None:
        workers = self.get_workers()
        if not (workers.is_distributed or self.shares_side_inputs):
            super().make_predict_function(force)
        elif force or self.predict_function is None:  # type: ignore[has-type]
            # On one device, so that a worker can predict without the others.
            step = self._traced(self.predict_step)

            def predict_function(batches: list[Any]) -> Any:
                outputs = [
                    step(part)
                    for batch in batches
                    for part in replicas.local_values(workers, batch)
                ]
                return tree.map_structure(lambda *parts: tf.concat(parts, 0), *outputs)

            self.predict_function = predict_function

    def get_workers(self) -> Workers:
        return Workers(super().distribute_strategy)

    def check_can_train(self, action: str) -> None:
        require_tensorflow("Training, unless on JAX or PyTorch,")
        super().check_can_train(action)
        workers = self.get_workers()
        if workers.is_distributed or not self._made_under_strategy:
            replicas.check_same_strategy(workers, "layers", self.weights)
            replicas.check_same_strategy(workers, "optimizer", self.optimizer.variables)
        if self.steps_per_execution > 1 and self.shares_side_inputs:
            raise ValueError(
                "Batches of shared side inputs vary in shape, so they cannot be run "
                "in blocks. Compile with `steps_per_execution=1`."
            )
        if not workers.is_distributed:
            return
        if self.steps_per_execution > 1:
            raise ValueError(
                "Keras cannot run `steps_per_execution` above 1 on several replicas: "
                "they cannot exchange gradients from within its loop. Compile with "
                "`steps_per_execution=1`."
            )
        if keras_internals.inner_optimizer(self.optimizer).gradient_accumulation_steps:
            raise ValueError(
                "Keras cannot run `gradient_accumulation_steps` on several replicas: "
                "they cannot exchange gradients in only some of the steps. Remove it, "
                "and raise `batch_size`, which the replicas share."
            )

    def fit_feed(self, feed: PartnerFeed, *args: Any, **kwargs: Any) -> Any:
        self._expects_short_batch = feed.epochs.has_short_batch
        held_out, size = kwargs["validation_data"], kwargs["validation_batch_size"]
        if _is_pair_of_arrays(held_out):
            kwargs["validation_data"] = _ready_batches(held_out, size)
        try:
            with self._looping():
                return super().fit_feed(feed, *args, **kwargs)
        finally:
            self._expects_short_batch = False

    def _blank_batches(self) -> Any:
        return tf.data.Dataset.from_tensors([0.0]).repeat()

    def numpy_function(
        self, function: Callable[..., Any], layer: keras.Layer
    ) -> Callable[..., Any]:
        """Traces a function of tensors for any batch size, with NumPy in and out."""
        traces: dict[str, Any] = {}

        def call(*arguments: Any) -> Any:
            specs = tree.map_structure(arrays.spec_of, arguments)
            if (key := repr(specs)) not in traces:
                traces[key] = tf.function(function, specs, autograph=False)
            results = traces[key](*as_tensors(arguments))
            return tree.map_structure(lambda tensor: tensor.numpy(), results)

        return call

    def _step_function(
        self, step: StepFunction, statistics: list[keras.Variable]
    ) -> StepFunction | None:
        """Runs `step` on an iterator's next batch. None if Keras's function will do."""
        workers = self.get_workers()
        if not workers.is_distributed:
            if not self.shares_side_inputs:
                return None
            whole = self._traced(step)
            return lambda iterator: whole(next(iterator))

        traced = self._traced(
            lambda *batch: replicas.run_on_replicas(self, step, statistics, *batch)
        )

        def function(iterator: Any) -> Logs:
            is_cut = isinstance(iterator, tf.distribute.DistributedIterator)
            with workers.explaining_lost_peer():
                return traced(next(iterator), is_cut)

        return function

    def _train_on_block(self, block: Any, batch_size: int) -> Logs:
        batches, last = split_block(block, batch_size)
        reported: set[str] = set()
        latest = dict.fromkeys(self.unmetered_logs(), tf.constant(0.0))

        def train_on(batch: Any) -> Logs:
            logs = self.train_step(batch)
            reported.update(logs)
            return {name: logs.get(name, value) for name, value in latest.items()}

        def is_finite() -> Any:
            # One step after a NaN, every term has it, and its source is lost.
            return tf.math.is_finite(self.metrics[0].result())

        if batches is not None:
            steps = tree.flatten(batches)[0].shape[0]

            def step(index: tf.Tensor, _: Logs) -> list[Any]:
                batch = tree.map_structure(lambda t: t[index], batches)
                return [index + 1, train_on(batch)]

            _, latest = tf.while_loop(
                lambda i, _: (i < steps) & is_finite(),
                step,
                [0, latest],
                parallel_iterations=1,
            )
        if last is not None:
            latest = tf.cond(is_finite(), lambda: train_on(last), lambda: latest)
        results = {**self.get_metrics_result(), **latest}
        return {name: value for name, value in results.items() if name in reported}

    def _traced(
        self, function: Callable[..., Any], jit_compile: bool | None = None
    ) -> Callable[..., Any]:
        if self.run_eagerly:
            return function
        traced = tf.function(
            tf.autograph.experimental.do_not_convert(function),
            jit_compile=jit_compile,
            reduce_retracing=not self.shares_side_inputs,
        )

        def any_rows(leaf: Any) -> Any:
            if not tf.is_tensor(leaf):
                return leaf
            return tf.TensorSpec((None, *leaf.shape[1:]), leaf.dtype)

        def trace(arguments: tuple[Any, ...]) -> Any:
            if self.shares_side_inputs or self._expects_short_batch:
                # Later calls find this trace by themselves.
                self._expects_short_batch = False
                arguments = tf.nest.map_structure(any_rows, arguments)
            return traced.get_concrete_function(*arguments)

        # TensorFlow takes as long to find a trace as a small step takes to run.
        traces: dict[Any, Any] = {}

        def call(*arguments: Any) -> Any:
            if tf.config.functions_run_eagerly():
                return function(*arguments)
            leaves = tree.flatten_with_path(arguments)
            if not all(isinstance(leaf, tf.Tensor) for _, leaf in leaves):
                varies = self.shares_side_inputs or self._expects_short_batch
                return (trace(arguments) if varies else traced)(*arguments)
            key = tuple((path, leaf.dtype, *leaf.shape) for path, leaf in leaves)
            if key not in traces:
                traces[key] = trace(arguments)
            return keras_internals.call_trace(traces[key], arguments)

        return call

    def _statistics(self) -> list[keras.Variable]:
        """Lists what a step may set without a gradient, as batch normalization does."""
        frozen = [one for one in keras_internals.all_layers(self) if not one.trainable]
        fixed = {id(weight) for layer in frozen for weight in layer.weights}
        floats = (w for w in self.non_trainable_weights if "float" in w.dtype)
        return [weight for weight in floats if id(weight) not in fixed]

    def _batch_to_build_on(self, read_first: Callable[[], Any]) -> Any:
        if self._is_prebuilt() or not self._made_under_strategy:
            return None
        return replicas.local_values(self.get_workers(), read_first())[0]

    def _final_logs(self, logs: Logs) -> Logs | None:
        workers = self.get_workers()
        if not workers.is_distributed:
            return None
        with workers.explaining_lost_peer():
            exact = self.get_metrics_result()
        return {name: exact.get(name, value) for name, value in logs.items()}

    @contextlib.contextmanager
    def _looping(self) -> Iterator[None]:
        earlier = self._in_distributed_loop
        self._in_distributed_loop = self.get_workers().is_distributed
        try:
            yield
        finally:
            self._in_distributed_loop = earlier

    @contextlib.contextmanager
    def _local_metrics(self) -> Iterator[None]:
        """Lets the chief save alone: reading a metric would wait for all workers."""
        workers = self.get_workers()
        with contextlib.ExitStack() as stack:
            for variable in self.metrics_variables:
                local = replicas.local_values(workers, variable.value)[0]
                stack.enter_context(keras_internals.replacing_value(variable, local))
            yield


def _is_pair_of_arrays(data: Any) -> bool:
    leaves = tree.flatten(data)
    return (
        isinstance(data, tuple | list)
        and len(data) == 2
        and all(isinstance(leaf, np.ndarray | tf.Tensor) for leaf in leaves)
        and len({tuple(leaf.shape[:1]) for leaf in leaves}) == 1
        and any(leaves[0].shape[:1])
    )


def _ready_batches(data: Any, batch_size: int) -> tf.data.Dataset:
    """Batches arrays, as Keras's own way takes longer to start than to score."""
    full, last = split_block(tree.lists_to_tuples(as_tensors(data)), batch_size)
    parts = [tf.data.Dataset.from_tensor_slices(full)] if full else []
    parts += [tf.data.Dataset.from_tensors(last)] if last else []
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    return reduce(tf.data.Dataset.concatenate, parts).with_options(options)
