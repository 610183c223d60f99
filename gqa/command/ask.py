"""The commands that answer questions with a trained run."""

import argparse
import contextlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gqa import predicting
from gqa.command import options
from gqa.outputs import reserve_file, warn
from gqa.photographs.backbone import Backbone
from gqa.photographs.pictures import open_picture, read_pixels
from gqa.vocabulary import read_vocabulary
from keras_constraints.experiments import add_option, start_tensorflow
from keras_constraints.storage import staged_file

_LEAST_BRIGHTNESS = 0.15
# Attention is nearly even if no cell has this many times the mean.
_LEAST_PEAK = 1.5
_RUN_FILES = "model.keras", "vocabulary.json", "metrics.json", "settings.json"


def add_commands(commands: Any) -> None:
    parser = options.add_command(commands, ask)
    add_option(parser, "run RUN", "trained on features from `extract`", type=Path)
    add_option(parser, "image IMAGE", type=Path)
    add_option(parser, "question QUESTION")
    add_option(parser, "--top N", "how many answers to show", default=5)
    text = "write the photograph, darkened where the model did not look"
    add_option(parser, "--attention FILE", text)
    add_option(parser, "--json", "print one JSON object")
    add_option(parser, "--overwrite", "replace the output if it exists")

    parser = options.add_command(commands, predict)
    text = "a run folder; the scores of several are averaged"
    add_option(parser, "runs RUN...", text, type=Path)
    text = "question files, tables or folders of shards"
    add_option(parser, "--questions PATH...", text, required=True)
    add_option(parser, "--features PATH", options.FEATURES)
    options.add_output(parser)
    add_option(parser, "--attentions FILE", "also write balanced questions' attention")
    text = "give one answer to questions that list each other as equivalent"
    add_option(parser, "--reconcile", text)
    options.add_table_options(parser)


def predict(args: argparse.Namespace) -> None:
    """Answers questions, which need no preparing, in the official submission format."""
    if args.attentions and args.attentions.resolve() == args.out.resolve():
        raise ValueError("--attentions and --out name one file. Give each its own.")
    models = [run / name for run in args.runs for name in _RUN_FILES]
    inputs = [*args.questions, *models, *filter(None, [args.features])]
    outputs = [*filter(None, (args.out, args.attentions))]
    with contextlib.ExitStack() as stack:
        for path in outputs:
            stack.enter_context(reserve_file(path, args.overwrite, inputs))
        features = stack.enter_context(options.features_from(args))
        reading = options.table_options(args, args.questions)
        count = predicting.predict(
            args.runs, args.questions, features, outputs, args.reconcile, reading
        )
    print(f"Wrote {count:,} predictions to {args.out}")


def ask(args: argparse.Namespace) -> None:
    """Answers a question about a photograph, and prints the runners-up with scores."""
    drawn = args.attention
    if drawn and drawn.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise ValueError(f"--attention {drawn}: name a .png or .jpg.")
    reserved = drawn and reserve_file(drawn, args.overwrite, [args.image])
    with reserved or contextlib.nullcontext():
        ranked, attention = rank_answers(args.run, args.image, args.question)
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


def rank_answers(run: Path, image: Path, question: str) -> tuple[list, np.ndarray]:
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
    from gqa.network.networks import load_network

    grids = backbone.grids([pixels]).astype("float32")
    side, texts = grids.shape[1], vocabulary.encode([question])
    network = load_network(vocabulary, [run])
    if not network.knows(texts):
        warn("Training had no word of this question, so the answer is a guess.")
    regions = grids.reshape(1, side * side, -1)
    [scores], [weights] = network.answer(texts, regions, np.zeros(1, "int32"))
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
