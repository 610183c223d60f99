"""The commands that answer questions with a run or a pretrained model."""

import argparse
import contextlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gqa import predicting
from gqa.asking import Answerer
from gqa.command import options
from gqa.outputs import reserve_file, warn
from gqa.photographs.backbone import DEFAULT_BACKBONE
from gqa.photographs.pictures import open_picture
from keras_constraints.experiments import add_option
from keras_constraints.storage import staged_file

_LEAST_BRIGHTNESS = 0.15
# Attention is nearly even if no cell has this many times the mean.
_LEAST_PEAK = 1.5
_UNTRAINED = f"a pretrained model such as {DEFAULT_BACKBONE}"
_RUN_FILES = "model.keras", "vocabulary.json", "metrics.json", "settings.json"


def add_commands(commands: Any) -> None:
    parser = options.add_command(commands, ask)
    add_option(parser, "run RUN", f"a run on features from `extract`, or {_UNTRAINED}")
    add_option(parser, "image IMAGE", type=Path)
    add_option(parser, "questions QUESTION...")
    add_option(parser, "--top N", "how many answers to show", default=5)
    text = "write the photograph, darkened where the model did not look"
    add_option(parser, "--attention FILE", text)
    add_option(parser, "--json", "print a line of JSON for each question")
    add_option(parser, "--overwrite", "replace the output if it exists")

    parser = options.add_command(commands, predict)
    text = f"a run folder, several whose scores are averaged, or {_UNTRAINED}"
    add_option(parser, "runs RUN...", text)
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
    models = [Path(run, name) for run in args.runs for name in _RUN_FILES]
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
    """Answers questions about a photograph, and prints the runners-up with scores."""
    path, texts = args.attention, args.questions
    if path and path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise ValueError(f"--attention {path}: name a .png or .jpg.")
    drawings = [path] if path else []
    if path and len(texts) > 1:
        drawings = [path.with_stem(f"{path.stem}-{n + 1}") for n in range(len(texts))]
    with contextlib.ExitStack() as stack:
        for drawing in drawings:
            stack.enter_context(reserve_file(drawing, args.overwrite, [args.image]))
        replies = Answerer(args.run).ask(args.image, texts, args.top)
        for drawing, reply in zip(drawings, replies, strict=False):
            draw_attention(args.image, reply.attention, drawing)
    for question, (answer, score, others, seen) in zip(texts, replies, strict=True):
        if args.json:
            runners_up = [{"answer": text, "score": value} for text, value in others]
            fields = {"answer": answer, "score": score, "runners_up": runners_up}
            print(json.dumps({**fields, "attention": seen.tolist()}))
            continue
        print(*[question] * (len(texts) > 1), f"{answer} ({score:.1%})")
        if others:
            print("Runners-up:", ", ".join(f"{text} ({v:.1%})" for text, v in others))
    if drawings and not args.json:
        print("Wrote", ", ".join(map(str, drawings)))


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
