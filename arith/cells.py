"""The cells of the study's grid."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cell:
    """One comparison of the study. `steps` is None for the recipe's own number."""

    examples: int
    annotated: float
    steps: int | None

    @property
    def name(self) -> str:
        length = f"steps-{self.steps}" if self.steps else "full-length"
        return f"examples-{self.examples}-annotated-{self.annotated}-{length}"
