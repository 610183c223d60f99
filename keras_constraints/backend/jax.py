"""Runs training steps on JAX, where a step takes and returns all variables' values."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import keras
import numpy as np
from keras import tree

from keras_constraints.backend.tensors import as_tensors
from keras_constraints.backend.trainer import BaseTrainer, Logs, split_block
from keras_constraints.data import arrays
from keras_constraints.data.batches import holds_paired

State = tuple[list[Any], ...]


class Trainer(BaseTrainer):
    def train_step(self, state: State, data: Any) -> tuple[Logs, State]:
        if not holds_paired(data):
            logs, state = super().train_step(state, data)
            return self._without_idle_metrics(logs, []), state
        trainable, fixed, metrics = _variables(self)
        variables = trainable, fixed, self.optimizer.variables, metrics

        def scaled_loss(values: list[Any]) -> tuple[Any, Any]:
            with _scope(variables, (values, *state[1:])) as scope:
                loss, logs = self._loss_and_logs(data)
                loss = self.optimizer.scale_loss(loss)
            updated = tree.map_structure(scope.get_current_value, (fixed, metrics))
            return loss, (logs, *updated)

        gradients, (logs, *updated) = jax.grad(scaled_loss, has_aux=True)(state[0])
        values, moments = self.optimizer.stateless_apply(state[2], gradients, state[0])
        return logs, (values, updated[0], moments, updated[1])

    def test_step(self, state: State, data: Any) -> tuple[Logs, State]:  # type: ignore[override]
        logs, state = keras.Model.test_step(self, state, data)
        return self._without_idle_metrics(logs, []), state

    def make_train_function(self, force: bool = False) -> None:
        if self.train_function is not None and not force:  # type: ignore[has-type]
            return
        super().make_train_function(force=True)
        stock = self.train_function  # type: ignore[has-type]
        # A new callable, or JAX would reuse a trace from before the last `compile`.
        step: Any = partial(self.train_step)
        loop: Any = partial(_loop_in_python, step)
        if self.jit_compile and not self.run_eagerly:
            step = jax.jit(step, donate_argnums=0)
            loop = partial(_loop_in_xla, step)
            loop = jax.jit(loop, static_argnums=2, donate_argnums=0)

        def train_function(state: State, iterator: Any) -> tuple[Logs, State]:
            if self._feed is None:
                return stock(state, iterator)
            if (block := self._next_block()) is None:
                return {}, state
            if self.steps_per_execution == 1:
                return step(state, block)
            return loop(state, block, self._feed.epochs.batch_size)

        self.train_function = train_function

    def numpy_function(
        self, function: Callable[..., Any], layer: keras.Layer
    ) -> Callable[..., Any]:
        @jax.jit
        def stateless(values: list[Any], arguments: Any) -> Any:
            with _scope(layer.variables, values):
                return function(*arguments)

        def call(*arguments: Any) -> Any:
            values = [variable.value for variable in layer.variables]
            # A trace cannot create weights.
            if layer.built:
                results = stateless(values, as_tensors(arguments))
            else:
                results = function(*as_tensors(arguments))
            return tree.map_structure(np.array, results)

        return call

    def _share_test_function(self, other: BaseTrainer) -> None:
        def test_function(state: State, iterator: Any) -> tuple[Logs, State]:
            values = _by_variable(self, state)
            logs, state = other.test_function(_state_of(other, values), iterator)
            return logs, _state_of(self, values | _by_variable(other, state))

        self.test_function = test_function

    def discarding_updates(self) -> keras.StatelessScope:
        # A scope inherits no values from the step's.
        variables = [*self.variables, *self.metrics_variables]
        return _scope(variables, variables, collect_losses=False)


def _variables(model: keras.Model) -> State:
    trainable, fixed = model.trainable_variables, model.non_trainable_variables
    return trainable, fixed, model.metrics_variables


def _scope(variables: Any, values: Any, collect_losses: bool = True) -> Any:
    pairs = zip(tree.flatten(variables), tree.flatten(values), strict=True)
    return keras.StatelessScope(list(pairs), collect_losses)


def _by_variable(model: keras.Model, state: State) -> dict[int, Any]:
    names = map(id, tree.flatten(_variables(model)))
    return dict(zip(names, tree.flatten(state), strict=True))


def _state_of(model: keras.Model, values: dict[int, Any]) -> State:
    return tree.map_structure(lambda variable: values[id(variable)], _variables(model))


# Both loops stop at a NaN: one step later every term has it, and its source is lost.
def _loop_in_python(step: Any, state: State, block: Any, batch_size: int) -> Any:
    for batch in arrays.in_batches(block, batch_size):
        logs, state = step(state, batch)
        if not np.isfinite(logs["loss"]):
            break
    return logs, state


def _loop_in_xla(step: Any, state: State, block: Any, batch_size: int) -> Any:
    batches, last = split_block(block, batch_size)
    if batches is None:
        return step(state, last)

    def batch(index: Any) -> Any:
        return tree.map_structure(lambda rows: rows[index], batches)

    def is_finite(logs: Logs) -> Any:
        return jax.numpy.isfinite(logs["loss"])

    steps = len(tree.flatten(batches)[0])
    blank = jax.tree.map(jax.numpy.zeros_like, step.eval_shape(state, batch(0))[0])
    _, logs, state = jax.lax.while_loop(
        lambda carried: (carried[0] < steps) & is_finite(carried[1]),
        lambda carried: (carried[0] + 1, *step(carried[2], batch(carried[0]))),
        (0, blank, state),
    )
    if last is None:
        return logs, state
    return jax.lax.cond(
        is_finite(logs), lambda: step(state, last), lambda: (logs, state)
    )
