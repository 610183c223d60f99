"""The sizes and schedules of the models."""

from dataclasses import dataclass
from typing import Any, ClassVar


@dataclass(frozen=True)
class Recipe:
    """Settings of the paper's model, with the paper's defaults where it gives any."""

    MODEL: ClassVar = "butd"
    LEARNING_RATES: ClassVar = {"adadelta": 1.0, "adam": 0.002}
    # With automatic weights, it validates better if phase 1 does not project.
    PROJECTS_BY_DEFAULT: ClassVar = False
    AGREEMENT_GAIN: ClassVar = 1.0

    width: int = 512
    word_size: int = 300
    max_regions: int = 36
    optimizer: str = "adadelta"
    learning_rate: float | None = None
    batch_size: int = 512
    epochs: int = 18
    distill_epochs: int = 3
    steps_per_epoch: int | None = None
    group_by_image: bool = False

    def least_steps(self, rows: int, num_right: int) -> int:
        """Returns an epoch's fewest steps, if so many `rows` are right at first."""
        return 1

    def adam_options(self, steps_per_epoch: int) -> dict[str, Any]:
        return {}


@dataclass(frozen=True)
class CompactRecipe(Recipe):
    """Settings of the compact model. `encoder` names a pretrained text encoder."""

    MODEL: ClassVar = "compact"
    LEARNING_RATES: ClassVar = {"adadelta": 1.0, "adam": 0.008}
    PROJECTS_BY_DEFAULT: ClassVar = True

    width: int = 96
    optimizer: str = "adam"
    batch_size: int = 128
    epochs: int = 8
    distill_epochs: int = 1
    encoder: str | None = None

    def least_steps(self, rows: int, num_right: int) -> int:
        return 24

    def adam_options(self, steps_per_epoch: int) -> dict[str, Any]:
        # Each epoch ends on the mean of its weights. A small validation set would
        # otherwise choose the epoch with the luckiest noise.
        return {
            "weight_decay": 0.3,
            "use_ema": True,
            "ema_momentum": max(1 - 2 / steps_per_epoch, 0.0),
            "ema_overwrite_frequency": steps_per_epoch,
        }


@dataclass(frozen=True)
class BlipRecipe(CompactRecipe):
    """Settings of the network that corrects BLIP's answers."""

    MODEL: ClassVar = "blip"
    LEARNING_RATES: ClassVar = {"adadelta": 1.0, "adam": 0.0004}
    AGREEMENT_GAIN: ClassVar = 5.0

    width: int = 256

    def least_steps(self, rows: int, num_right: int) -> int:
        # Long training on a few labels unlearns more than it teaches, unless BLIP
        # knows little of the subject. With 0, it is left as it is.
        odds_of_error = (rows - num_right) / (num_right + 0.1)
        return min(int((rows * odds_of_error / 250) ** 2), 48)

    def adam_options(self, steps_per_epoch: int) -> dict[str, Any]:
        return {}


MODELS = {recipe.MODEL: recipe for recipe in (Recipe, CompactRecipe, BlipRecipe)}
