"""How the model is optimized. Within a recipe, every method is trained alike."""

from dataclasses import dataclass
from typing import Any

WARMUP_STEPS = 200


@dataclass(frozen=True)
class Recipe:
    """The settings of training.

    Attributes:
        peak_rate: Adam's, which then decays to 0. None for the paper's Adadelta
            and squared error.
        output_scale: What the last layer's output is multiplied by.
        weight: Of the equivalence regularizer.
    """

    peak_rate: float | None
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
        rate = keras.optimizers.schedules.CosineDecay(
            self.peak_rate / warmup,
            max(steps - warmup, 1),
            warmup_target=self.peak_rate,
            warmup_steps=warmup,
        )
        optimizer = keras.optimizers.Adam(rate, weight_decay=self.weight_decay)
        return optimizer, keras.losses.Huber(0.5)


# The one under which the baseline validates best, so that no gain comes cheap.
DEFAULT_RECIPE = "adamw"
RECIPES = {
    "adam": Recipe(peak_rate=0.01, output_scale=30),
    "adamw": Recipe(peak_rate=0.005, output_scale=100, weight_decay=0.03),
    "paper": Recipe(peak_rate=None, output_scale=1, batch_size=64, weight=5),
}
