"""Answers a question about a photograph, and prints the runners-up with scores."""

import argparse
import contextlib
import json
from pathlib import Path

import numpy as np
from PIL import Image

from gqa.command.options import add_count, add_flag, add_overwrite, add_path
from gqa.outputs import reserve_file, warn
from gqa.photographs.backbone import Backbone
from gqa.photographs.pictures import open_picture, read_pixels
from gqa.vocabulary import read_vocabulary
from keras_constraints.experiments import start_tensorflow
from keras_constraints.storage import staged_file

_LEAST_BRIGHTNESS = 0.15
# Attention is nearly even if no cell has this many times the mean.
_LEAST_PEAK = 1.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_path(parser, "run RUN", "trained on features from `extract`")
    add_path(parser, "image IMAGE")
    parser.add_argument("question", metavar="QUESTION")
    add_count(parser, "--top", 5, "how many answers to show")
    drawing = "write the photograph, darkened where the model did not look"
    add_path(parser, "--attention FILE", drawing)
    add_flag(parser, "--json", "print one JSON object")
    add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    drawn = args.attention
    if drawn and drawn.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise ValueError(f"--attention {drawn}: name a .png or .jpg.")
    reserved = drawn and reserve_file(drawn, args.overwrite, [args.image])
    with reserved or contextlib.nullcontext():
        ranked, attention = ask(args.run, args.image, args.question)
        if drawn:
            draw_attention(args.image, attention, drawn)
    (answer, score), *others = ranked[: args.top]
    if args.json:
        runners_up = [{"answer": text, "score": value} for text, value in others]
        fields = {"answer": answer, "score": score, "runners_up": runners_up}
        print(json.dumps({**fields, "attention": attention.tolist()}))
        return
    print(f"{answer} ({score:.1%})")
    if others:
        print("Runners-up:", ", ".join(f"{text} ({v:.1%})" for text, v in others))
    if drawn:
        print(f"Wrote {drawn}")


def ask(run: Path, image: Path, question: str) -> tuple[list, np.ndarray]:
    """Returns every answer with its score, best first, and the grid's weights."""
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
    pixels = read_pixels(image)
    backbone = Backbone.recorded(vocabulary.regions.backbone)
    start_tensorflow()
    from gqa.network.ensemble import load_ensemble

    grids = backbone.grids([pixels]).astype("float32")
    side, texts = grids.shape[1], vocabulary.encode([question])
    model = load_ensemble([run], vocabulary)
    if not model.knows(texts):
        warn("Training had no word of this question, so the answer is a guess.")
    regions = grids.reshape(1, side * side, -1)
    [scores], [weights] = model(texts, regions, np.zeros(1, "int32"))
    order = np.argsort(-scores, kind="stable")
    ranked = [(vocabulary.answers[code], float(scores[code])) for code in order]
    return ranked, weights.reshape(side, side)


def draw_attention(image: Path, attention: np.ndarray, out: Path) -> None:
    if attention.max() < _LEAST_PEAK * attention.mean():
        warn(
            f"The model looked at all of the photograph about evenly, so {out} singles "
            "out no part."
        )
    picture = open_picture(image)
    light = _LEAST_BRIGHTNESS + (1 - _LEAST_BRIGHTNESS) * attention / attention.max()
    mask = Image.fromarray(np.round(255 * light).astype("uint8"))
    mask = mask.resize(picture.size, Image.Resampling.BICUBIC)
    drawn = Image.composite(picture, Image.new("RGB", picture.size), mask)
    with staged_file(out) as scratch:
        drawn.save(scratch, "PNG" if out.suffix.lower() == ".png" else "JPEG")
