"""The sizes and schedules of the two models."""

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Recipe:
    """The paper's model. The defaults are the paper's, where it gives any."""

    LEARNING_RATES: ClassVar = {"adadelta": 1.0, "adam": 0.002}
    MIN_STEPS_PER_EPOCH: ClassVar = 1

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


@dataclass(frozen=True)
class CompactRecipe(Recipe):
    """The compact model. `encoder` names a pretrained text encoder."""

    LEARNING_RATES: ClassVar = {"adadelta": 1.0, "adam": 0.008}
    MIN_STEPS_PER_EPOCH: ClassVar = 24

    width: int = 96
    optimizer: str = "adam"
    batch_size: int = 128
    epochs: int = 10
    distill_epochs: int = 1
    encoder: str | None = None


MODELS = {"butd": Recipe, "compact": CompactRecipe}
