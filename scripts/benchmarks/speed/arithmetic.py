"""Training on arithmetic with equivalence, on the backend that KERAS_BACKEND names."""

from functools import partial
from typing import Any

import keras

import keras_constraints as kc
from arith.data import DIGITS, make_splits
from arith.model import build_parts, make_model
from arith.task import RECIPES
from scripts.benchmarks.speed.workers import Setup, Side, Work

BATCH, EXAMPLES, RATE, HUBER, STEPS, BLOCK = 64, 20_000, 0.001, 0.5, 4000, 100
RECIPE = RECIPES["adam"]


def weights_by_layer(model: Any) -> dict[str, Any]:
    every = *model.encoder.layers, *model.head.layers
    return {layer.name: layer.get_weights() for layer in every if layer.weights}


def ours(setup: Setup) -> Side:
    train, steps = make_splits(EXAMPLES)[0], BLOCK * setup.size(STEPS // BLOCK)
    keras.utils.set_random_seed(0)
    model = make_model(
        *build_parts(RECIPE.output_scale), [kc.Equivalence(RECIPE.weight)]
    )
    model.compile(
        keras.optimizers.Adam(RATE),
        keras.losses.Huber(HUBER),
        metrics=[kc.RoundedAccuracy()],
        jit_compile=True,
        steps_per_execution=BLOCK,
    )
    outputs = model({name: rows[:BATCH] for name, rows in train.x.items()})
    shared = {
        "model": (weights_by_layer(model), int(DIGITS[0]), RECIPE.output_scale),
        "outputs": keras.ops.convert_to_numpy(outputs)[:, 0],
        "labels": train.y[:, 0],
        "classes": train.relations.classes,
        "settings": (RATE, HUBER, RECIPE.weight),
    }
    setup.store("arithmetic", shared | train.x)
    fit = partial(
        model.fit, train.x, train.y, BATCH, relations=train.relations, verbose=0
    )
    label = f"a step of {BATCH} with equivalence, on {keras.config.backend()}"
    warm_up = partial(fit, steps_per_epoch=BLOCK)
    yield Work(label, partial(fit, steps_per_epoch=steps), steps, warm_up, rounds=3)
