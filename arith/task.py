"""The arithmetic problem as a `Task` for the library's experiments."""

from typing import Any

import numpy as np

import keras_constraints as kc
from arith.data import make_splits
from arith.recipes import DEFAULT_RECIPE, RECIPES
from keras_constraints.experiments import Task, xla_is_allowed

EPOCHS, DISTILL_EPOCHS = 20, 2
STEPS_PER_EXECUTION = 100


def make_task(
    examples: int,
    annotated: float = 1.0,
    recipe_name: str = DEFAULT_RECIPE,
    steps: int | None = None,
) -> Task:
    """`steps` counts both phases, and is rounded up to fill the epochs."""
    recipe = RECIPES[recipe_name]
    if steps is not None and steps < 1:
        raise ValueError(f"--steps must be at least 1, not {steps}.")
    steps_per_epoch = -(-(steps or recipe.steps) // EPOCHS)
    train, validation, test = make_splits(examples, annotated)

    def build() -> tuple[Any, Any]:
        from arith.model import build_parts

        return build_parts(recipe.output_scale)

    def make_model(*args: Any, **kwargs: Any) -> Any:
        from arith import model

        return model.make_model(*args, **kwargs)

    def compile_model(model: Any, steps: int) -> None:
        model.compile(
            *recipe.optimizer_and_loss(steps),
            metrics=[kc.RoundedAccuracy()],
            jit_compile=xla_is_allowed(),
            steps_per_execution=_block_length(steps_per_epoch),
        )

    return Task(
        name="arithmetic",
        train=train,
        validation=validation,
        test=test,
        build=build,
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


def _block_length(steps_per_epoch: int) -> int:
    """A divisor of the epoch, so that no shorter last block needs compiling too."""
    lengths = range(STEPS_PER_EXECUTION, STEPS_PER_EXECUTION // 4, -1)
    return next((n for n in lengths if steps_per_epoch % n == 0), STEPS_PER_EXECUTION)
