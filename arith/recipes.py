"""How the model is optimized. Every method is trained by the same recipe."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Recipe:
    """Attributes:
    optimize: Given the number of steps, returns the optimizer and the loss.
    weight: The equivalence weight of the method `full`.
    output_scale: What the last layer's output is multiplied by.
    """

    optimize: Callable[[int], tuple[Any, Any]]
    batch_size: int
    steps: int
    weight: float
    output_scale: float


def _falling_rate(peak: float, steps: int) -> Any:
    import keras

    warmup = min(200, steps // 10 + 1)
    return keras.optimizers.schedules.CosineDecay(
        peak / warmup, max(steps - warmup, 1), warmup_target=peak, warmup_steps=warmup
    )


def _adam(steps: int) -> tuple[Any, Any]:
    import keras

    optimizer = keras.optimizers.AdamW(_falling_rate(0.005, steps), weight_decay=0.03)
    return optimizer, keras.losses.Huber(0.5)


def _paper(steps: int) -> tuple[Any, Any]:
    import keras

    return keras.optimizers.Adadelta(1.0, rho=0.95, epsilon=1e-6), "mean_squared_error"


RECIPES = {
    "adam": Recipe(_adam, batch_size=128, steps=60_000, weight=3, output_scale=100),
    "paper": Recipe(_paper, batch_size=64, steps=60_000, weight=5, output_scale=1),
}
