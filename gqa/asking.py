"""Answers questions about a photograph, with a run or with BLIP as it is."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gqa.features import FeatureStore
from gqa.outputs import warn
from gqa.photographs.backbone import DEFAULT_BACKBONE, Backbone
from gqa.vocabulary import Reading, Regions, Vocabulary, read_vocabulary
from keras_constraints.experiments import start_tensorflow


class Reply(NamedTuple):
    """`runners_up` has answers with their scores. `attention` is a square grid."""

    answer: str
    score: float
    runners_up: list[tuple[str, float]]
    attention: np.ndarray


class Answerer:
    """Loads a model once, and answers questions about any photographs.

    Args:
        model: A run folder that was trained on features from `extract`, or BLIP as
            `hf://OWNER/NAME` or a folder.
        bfloat16: Whether to multiply in 16 bits. That is faster on processors that
            have it, far slower on others, and moves the scores by about 0.01.
    """

    def __init__(self, model: str | os.PathLike[str], bfloat16: bool = False) -> None:
        self._vocabulary, untrained = open_model(os.fspath(model))
        if not ((regions := self._vocabulary.regions) and regions.backbone):
            raise ValueError(
                f"{model} was not trained on features from `extract`, so it cannot "
                "look at a photograph. Use `predict`, or train on such features."
            )
        self._backbone = untrained or Backbone.recorded(regions.backbone)
        self._backbone.precision = "bfloat16" if bfloat16 else "float32"
        self._runs = [] if untrained else [Path(model)]
        self._network: Any = None

    def ask(
        self, image: str | os.PathLike[str], questions: Sequence[str], top: int = 5
    ) -> list[Reply]:
        """Returns a reply to each question, with at most `top` answers in all."""
        if isinstance(questions, str) or not len(questions) or top < 1:
            raise ValueError("Give a list of questions, and a `top` of 1 or more.")
        for question in questions:
            if question != question.encode(errors="replace").decode():
                raise ValueError(f"{question!a} is not UTF-8. Type it again.")
            if not any(map(str.isalnum, question)):
                raise ValueError("A question has no words. Quote it, after the image.")
        pixels, vocabulary = self._backbone.read(Path(image)), self._vocabulary
        if not self._network:
            start_tensorflow()
            from gqa.network.networks import load_network

            self._network = load_network(vocabulary, self._runs, self._backbone)
            self._network.caches = False
        seen = self._backbone.features([pixels])
        regions = seen["states" if vocabulary.corrects_blip else "grid"]
        regions = regions.reshape(1, -1, regions.shape[-1]).astype("float32")
        texts, index = vocabulary.encode(questions), np.zeros(len(questions), "int32")
        answers, scores, attention = self._network.answer(texts, regions, index)
        replies, side = [], math.isqrt(attention.shape[1])
        for row, question in enumerate(questions):
            if not self._network.knows(texts[row : row + 1]):
                warn(f"The model knows no word of {question!r}, and so it guesses.")
            order = np.argsort(-scores[row], kind="stable")[:top]
            best, *others = ((answers[n], float(scores[row, n])) for n in order)
            others = [(text, score) for text, score in others if text and score]
            replies.append(Reply(*best, others, attention[row].reshape(side, side)))
        return replies


def open_model(
    name: str, features: FeatureStore | None = None
) -> tuple[Vocabulary, Backbone | None]:
    """Returns a run's vocabulary, or an empty one and the pretrained model."""
    if not (name.startswith("hf://") or Path(name, "config.json").is_file()):
        return read_vocabulary(Path(name)), None
    stored = features.backbone if features else None
    backbone = Backbone(name, bool(stored and stored.colours))
    if not backbone.answers_questions:
        raise ValueError(f"{name} cannot answer. Name a run, or {DEFAULT_BACKBONE}.")
    depth, side = (features.depth, features.map_size) if features else (0, None)
    regions = Regions(0, depth, side, backbone.id)
    return Vocabulary([], [], 0, regions, reading=Reading(None, True)), backbone
