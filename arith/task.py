"""The arithmetic problem as a `Task`. Within a recipe, all methods train alike."""

from typing import Any, NamedTuple

import numpy as np

import keras_constraints as kc
from arith.data import make_splits
from keras_constraints.experiments import Task, plan_blocks, xla_is_allowed

WARMUP_STEPS = 200
EPOCHS, DISTILL_EPOCHS = 20, 2


class Recipe(NamedTuple):
    """The settings of training. `weight` is that of the equivalence regularizer."""

    # Adam's, which then decays to 0. None for the paper's Adadelta and squared error.
    peak_rate: float | None
    # What the last layer's output is multiplied by.
    output_scale: float
    weight_decay: float | None = None
    batch_size: int = 128
    steps: int = 60_000
    weight: float = 3

    def optimizer_and_loss(self, steps: int) -> tuple[Any, Any]:
        import keras

        if self.peak_rate is None:
            return keras.optimizers.Adadelta(1.0, rho=0.95, epsilon=1e-6), "mse"
        warmup = min(WARMUP_STEPS, steps // 10 + 1)
        start, decay = self.peak_rate / warmup, max(steps - warmup, 1)
        ramp = {"warmup_target": self.peak_rate, "warmup_steps": warmup}
        rate = keras.optimizers.schedules.CosineDecay(start, decay, **ramp)
        optimizer = keras.optimizers.Adam(rate, weight_decay=self.weight_decay)
        return optimizer, keras.losses.Huber(0.5)


# The one under which the baseline validates best, so that no gain comes cheap.
DEFAULT_RECIPE = "adamw"
RECIPES = {
    "adam": Recipe(peak_rate=0.01, output_scale=30),
    "adamw": Recipe(peak_rate=0.005, output_scale=100, weight_decay=0.03),
    "paper": Recipe(peak_rate=None, output_scale=1, batch_size=64, weight=5),
}


def make_task(
    examples: int,
    annotated: float = 1.0,
    recipe_name: str = DEFAULT_RECIPE,
    steps: int | None = None,
) -> Task:
    """Makes the task. `steps` counts both phases, and is rounded up to fill epochs."""
    from arith.model import build_parts, make_model

    recipe = RECIPES[recipe_name]
    steps_per_epoch = -(-(steps or recipe.steps) // EPOCHS)
    train, validation, test = make_splits(examples, annotated)

    def compile_model(model: Any, steps: int) -> None:
        optimizer, loss = recipe.optimizer_and_loss(steps)
        block = plan_blocks(steps_per_epoch, min_steps=26)[1]
        speed = {"jit_compile": xla_is_allowed(), "steps_per_execution": block}
        model.compile(optimizer, loss, metrics=[kc.RoundedAccuracy()], **speed)

    return Task(
        name="arithmetic",
        train=train,
        validation=validation,
        test=test,
        build=lambda: build_parts(recipe.output_scale),
        make_model=make_model,
        compile=compile_model,
        constraints=lambda weight, project: [kc.Equivalence(weight, project=project)],
        weight=recipe.weight,
        epochs=EPOCHS,
        distill_epochs=DISTILL_EPOCHS,
        batch_size=recipe.batch_size,
        steps_per_epoch=steps_per_epoch,
        prediction_batch_size=2000,
        decide=np.rint,
        settings={"examples": examples, "annotated": annotated, "recipe": recipe_name},
    )
