"""What a network answered, and how it got there."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Reply:
    """The result of `Answerer.ask`.

    Attributes:
        answer: A label such as "yes" or "2", the names of a set of entities, or
            those of the question's options that hold. It is None for a refusal.
        layout: The chosen layout, such as "exists(find[city])", or "" if none fits.
        candidates: The probability of each layout, the most probable first.
        attentions: For each part of the chosen layout, after its inputs, one weight
            for each of the world's entities.
        not_understood: The words for which the question was refused.
        reason: What is wrong with those, if it is not just that they are unknown.
    """

    answer: str | list[str] | None
    layout: str
    candidates: dict[str, float]
    attentions: dict[str, np.ndarray]
    not_understood: list[str] = field(default_factory=list)
    reason: str = ""
