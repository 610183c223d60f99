"""The loss, the optimizers and how a model is compiled with them."""

from typing import Any

import keras
import tensorflow as tf
from keras import ops

import keras_constraints as kc
from gqa.network.fast import FastModel
from keras_constraints.experiments import use_xla_for_training


@keras.saving.register_keras_serializable("gqa")
def summed_binary_crossentropy(answers: Any, scores: Any) -> Any:
    """Sums the loss against one-hot targets. A negative label matches no answer."""
    labels = ops.reshape(ops.cast(answers, "int32"), (-1, 1))
    targets = ops.cast(labels == ops.arange(scores.shape[-1]), scores.dtype)
    return ops.sum(ops.binary_crossentropy(targets, scores), axis=-1)


@keras.saving.register_keras_serializable("gqa")
def soft_binary_crossentropy(credits: Any, scores: Any) -> Any:
    """Sums the loss against each answer's credit."""
    return ops.sum(ops.binary_crossentropy(credits, scores), axis=-1)


@keras.saving.register_keras_serializable("gqa")
def credit_earned(credits: Any, scores: Any) -> Any:
    best = ops.expand_dims(ops.argmax(scores, axis=-1), -1)
    return ops.take_along_axis(credits, best, axis=-1)[:, 0]


def make_optimizer(
    name: str, rate: float, steps: int, **adam_options: Any
) -> keras.Optimizer:
    if name == "adadelta":
        # Keras's defaults take a first step 3,000 times smaller than the original's.
        return keras.optimizers.Adadelta(rate, rho=0.95, epsilon=1e-6)
    schedule = keras.optimizers.schedules.CosineDecay(rate, steps)
    return keras.optimizers.Adam(schedule, **adam_options)


def make_model(steps_per_execution: int, *args: Any, **kwargs: Any) -> keras.Model:
    """Makes the fast model, unless steps are small enough to gain more from XLA."""
    in_blocks = steps_per_execution > 1 and not tf.distribute.has_strategy()
    return (kc.ConstrainedModel if in_blocks else FastModel)(*args, **kwargs)


def compile_model(
    model: keras.Model,
    optimizer: keras.Optimizer,
    steps_per_execution: int,
    has_softmax: bool = False,
    has_credits: bool = False,
) -> None:
    """Compiles a model. With `has_credits`, a label is a credit for each answer."""
    if has_credits:
        loss = "categorical_crossentropy" if has_softmax else soft_binary_crossentropy
        accuracy = keras.metrics.MeanMetricWrapper(credit_earned, name="accuracy")
    else:
        one_of_all = keras.losses.SparseCategoricalCrossentropy(ignore_class=-1)
        loss = one_of_all if has_softmax else summed_binary_crossentropy
        accuracy = keras.metrics.SparseCategoricalAccuracy(name="accuracy")
    # Keras runs neither XLA nor several steps a call on replicas.
    steps = 1 if tf.distribute.has_strategy() else steps_per_execution
    options = {"steps_per_execution": steps, "jit_compile": False}
    model.compile(optimizer, loss, metrics=[accuracy], **options)
    if steps > 1:
        use_xla_for_training(model)
