"""What a network answered, and how it got there."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Reply:
    """The result of `Answerer.ask`.

    Attributes:
        answer: A label such as "yes", or the names of a set of entities.
        layout: The chosen layout, such as "exists(find[city])".
        candidates: The probability of each layout, the most probable first.
        attentions: For each part of the chosen layout, after its inputs, one weight
            for each of the world's entities.
    """

    answer: str | list[str]
    layout: str
    candidates: dict[str, float]
    attentions: dict[str, np.ndarray]
