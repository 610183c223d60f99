"""The 19 rows of the paper's Table 2, each with the paper's own form of every step."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import keras_constraints as kc
from gqa.training.relations import (
    ENTAILMENT,
    EQUIVALENCE,
    OPERATIONS,
    WEIGHTS,
    make_constraints,
)
from keras_constraints.experiments import METHODS, Method

BASELINE_ROW, CURVE_ROW = 1, 6


@dataclass(frozen=True)
class Row:
    """`recipe` is a key of `METHODS`, or "symmetric" for row 7."""

    number: int
    relations: tuple[str, ...]
    recipe: str

    @property
    def title(self) -> str:
        return ": ".join(
            filter(None, [" + ".join(self.relations), _TITLES[self.recipe]])
        )

    @property
    def method(self) -> Method:
        name = "-".join([f"{self.number:02}", *self.relations, self.recipe])
        if self.recipe == "symmetric":
            return Method(name, constraints=_symmetric_entailment)
        constraints = partial(make_constraints, self.relations, equalize=True)
        return replace(
            METHODS[self.recipe], name=name, constraints=constraints, check=False
        )


def _symmetric_entailment(scale: float, project: bool) -> list[Any]:
    """The equivalence regularizer, on entailed pairs."""
    weight = scale * WEIGHTS[ENTAILMENT]
    return [
        kc.Equivalence(weight, project=project, relation="entails", name="symmetric")
    ]


_TITLES = {
    "baseline": "baseline",
    "augment": "data augmentation",
    "symmetric": "soft, symmetric L2",
    "soft": "soft",
    "project": "soft + projection",
    "distill-scratch": "distilled from scratch",
    "distill": "distilled, fine-tuned",
}
_STAGES = ("soft", "project", "distill-scratch", "distill")
_PLAN: list[tuple[tuple[str, ...], str]] = [
    ((), "baseline"),
    *(((EQUIVALENCE,), recipe) for recipe in ("augment", *_STAGES)),
    *(((ENTAILMENT,), recipe) for recipe in ("symmetric", *_STAGES)),
    *(((OPERATIONS,), recipe) for recipe in _STAGES),
    ((EQUIVALENCE, ENTAILMENT), "distill"),
    ((EQUIVALENCE, OPERATIONS), "distill"),
    ((ENTAILMENT, OPERATIONS), "distill"),
    ((EQUIVALENCE, ENTAILMENT, OPERATIONS), "distill"),
]
ROWS = {number: Row(number, *entry) for number, entry in enumerate(_PLAN, 1)}
