"""Answers one question about a photograph, and draws where the model looked."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from gqa.photographs.backbone import PICTURE_SIZE, Backbone
from gqa.photographs.pictures import as_pixels, open_picture
from gqa.predicting import load_answerer
from gqa.vocabulary import read_vocabulary
from keras_constraints.experiments import start_tensorflow
from keras_constraints.storage import staged_file

_LEAST_BRIGHTNESS = 0.15
# Attention is nearly even if no cell has this many times the mean.
_LEAST_PEAK = 1.5


class Reply(NamedTuple):
    """Every answer with its score, best first, and the grid's weights row by row."""

    ranked: list[tuple[str, float]]
    attention: np.ndarray


def ask(run: Path, image: Path, question: str) -> Reply:
    vocabulary = read_vocabulary(run)
    if not (vocabulary.regions and vocabulary.regions.backbone):
        raise ValueError(
            f"{run} was not trained on features from `extract`, so it cannot look at a "
            "photograph. Use `predict`, or train on such features."
        )
    if question != question.encode(errors="replace").decode():
        raise ValueError(f"The question {question!a} is not UTF-8. Type it again.")
    if not any(map(str.isalnum, question)):
        raise ValueError("The question has no words. Quote it, after the image.")
    pixels = as_pixels(open_picture(image), PICTURE_SIZE)
    backbone = Backbone.recorded(vocabulary.regions.backbone)
    start_tensorflow()
    grids = backbone.grids([pixels]).astype("float32")
    side, texts = grids.shape[1], vocabulary.encode([question])
    answerer = load_answerer([run], vocabulary)
    if not answerer.knows(texts):
        warnings.warn(
            "Training had no word of this question, so the answer is a guess.",
            stacklevel=2,
        )
    regions = grids.reshape(1, side * side, -1)
    [scores], [weights] = answerer(texts, regions, np.zeros(1, "int32"))
    order = np.argsort(-scores, kind="stable")
    ranked = [(vocabulary.answers[code], float(scores[code])) for code in order]
    return Reply(ranked, weights.reshape(side, side))


def draw_attention(image: Path, attention: np.ndarray, out: Path) -> None:
    if attention.max() < _LEAST_PEAK * attention.mean():
        warnings.warn(
            f"The model looked at all of the photograph about evenly, so {out} singles "
            "out no part.",
            stacklevel=2,
        )
    picture = open_picture(image)
    light = _LEAST_BRIGHTNESS + (1 - _LEAST_BRIGHTNESS) * attention / attention.max()
    mask = Image.fromarray(np.round(255 * light).astype("uint8"))
    mask = mask.resize(picture.size, Image.Resampling.BICUBIC)
    drawn = Image.composite(picture, Image.new("RGB", picture.size), mask)
    with staged_file(out) as scratch:
        drawn.save(scratch, "PNG" if out.suffix.lower() == ".png" else "JPEG")
