"""The applications' commands from start to exit, and their SavedModels."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from scripts.benchmarks.common.csv_files import write_rows
from scripts.benchmarks.common.timing import measure
from scripts.benchmarks.speed import serving
from scripts.benchmarks.speed.gqa_sized_questions import BLOCK_QUESTIONS, Block
from scripts.benchmarks.speed.workers import Setup, Side, process, script

GQA, NMN = ("-m", "gqa"), ("-m", "nmn")
BLIP, DINOV2 = "Salesforce/blip-vqa-base", "facebook/dinov2-small"
PHOTOGRAPHS, BLOCKS, STEPS = 24, 5, 100
JSON_LOAD = "`json.load` without garbage collection"


def _question_files(setup: Setup) -> tuple[Path, Path]:
    return setup.folder / "questions.json", setup.folder / "predictions.json"


def gqa_files(setup: Setup) -> Side:
    (questions, predictions), copies = _question_files(setup), range(setup.size(BLOCKS))
    block, size = Block(), f"{len(copies) * BLOCK_QUESTIONS:,} generated questions"
    block.write_questions(questions, copies)
    block.write_predictions(predictions, copies)
    out = "--out", setup.folder / "prepared.h5", "--overwrite"
    yield process(f"`gqa prepare`, {size}", *GQA, "prepare", "--train", questions, *out)
    inputs = "--questions", questions, "--predictions", predictions, "--consistency"
    yield process("`gqa evaluate`, the same", *GQA, "evaluate", *inputs)


def json_load(setup: Setup) -> Side:
    questions, predictions = _question_files(setup)
    yield script(JSON_LOAD, "load_json", questions)
    yield script(JSON_LOAD, "load_json", questions, predictions)


def _real_questions(setup: Setup) -> dict[Path, list[tuple[str, str]]]:
    """Returns the questions and answers of each of GQA's photographs that is there."""
    found: dict[Path, list[tuple[str, str]]] = {}
    for one in json.loads((setup.data / "gqa/testdev_lxmert_style.json").read_bytes()):
        path = setup.data / f"gqa/images/{one['img_id']}.jpg"
        found.setdefault(path, []).append((one["sent"], next(iter(one["label"]))))
    return {path: rows for path, rows in found.items() if path.exists()}


def _asked(setup: Setup) -> Iterator[tuple[Any, ...]]:
    path, rows = next(iter(_real_questions(setup).items()))
    for count in 1, setup.size(30, 2):
        yield path, *(question for question, _ in rows[:count])


def blip(setup: Setup) -> Side:
    for asked in _asked(setup):
        label = f"`gqa ask` with BLIP, {len(asked) - 1} question(s) on a photograph"
        yield process(label, *GQA, "ask", f"hf://{BLIP}", *asked)


def blip_by_transformers(setup: Setup) -> Side:
    for asked in _asked(setup):
        yield script("`transformers`", "ask_blip", setup.transformers, BLIP, *asked)


def photographs(setup: Setup) -> Side:
    names = "photos", "table.csv", "features.db", "data.h5", "run", "answers.json"
    photos, table, features, data, run, answers = (setup.folder / n for n in names)
    chosen = [*_real_questions(setup).items()][: setup.size(PHOTOGRAPHS, 10)]
    photos.mkdir()
    for path, _ in chosen:
        shutil.copy(path, photos)
    rows = [(path.name, *row) for path, own in chosen for row in own]
    write_rows(table, ["image", "question", "answer"], rows)
    measure(*GQA, "prepare", table, "--out", data)
    seeing, (photo, question, _) = ("--features", features), rows[0]
    commands = {
        f"`gqa extract`, {len(chosen)} photographs, DINOv2": (
            *("extract", photos, "--backbone", f"hf://{DINOV2}", "--out", features),
        ),
        f"`gqa train`, {len(rows):,} questions": ("train", data, *seeing, "--out", run),
        "`gqa predict`, the same": (
            *("predict", run, *seeing, "--questions", table, "--out", answers),
        ),
        "`gqa ask`, one question": ("ask", run, photos / photo, question),
    }
    for label, words in commands.items():
        yield process(label, *GQA, *words, repeats=False)

    import tensorflow as tf

    model = tf.saved_model.load(str(run / "saved_model"))
    pairs = [(text, (photos / name).read_bytes()) for name, text, _ in rows]
    yield from serving.each_size(
        setup,
        "SavedModel, picture and question, {}",
        lambda some: model.serve(*map(tf.constant, zip(*some, strict=True))),
        pairs,
        batch_size=8,
        share=0.05,
    )


def dinov2_by_transformers(setup: Setup) -> Side:
    inputs = setup.transformers, DINOV2, setup.folder / "photos"
    yield script("`transformers`", "extract_features", *inputs)


def module_networks(setup: Setup) -> Side:
    question = "Which islands have a mountain?"
    yield process("`nmn ask`, one question", *NMN, "ask", question)
    steps = setup.size(STEPS, 20)
    train = "shapes", setup.data / "shapes", "--steps", steps
    yield process(f"`nmn shapes`, {steps} steps", *NMN, *train)

    import tensorflow as tf

    import nmn

    world = nmn.World(np.eye(3), names=["Rex", "Tom", "Polly"])
    questions, worlds = ["Which are the dogs?", "Is Tom a dog?"], [world] * 2
    answerer = nmn.Answerer.create(questions, worlds, [["Rex"], "no"])
    answerer.save(setup.folder)
    model = tf.saved_model.load(str(setup.folder / "saved_model"))
    yield from serving.each_size(
        setup,
        "parsing and the SavedModel, {}",
        lambda some: model.serve(answerer.encode(some, [world] * len(some))),
        questions,
    )


def others(setup: Setup) -> Side:
    yield process("`import tensorflow`", "-c", "import tensorflow")
    steps, run = setup.size(10 * STEPS, 20), setup.folder / "run"
    train = "-m", "arith", "train", "--steps", steps, "--out", run, "--no-check"
    yield process(f"`arith train --no-check`, {steps:,} steps", *train, repeats=False)
    table, out = Path("examples/support.csv"), setup.folder / "compared"
    compare = "-m", "keras_constraints", "compare", table, "--out", out, "--seeds", 1
    label = f"`compare`, {table.name}, two methods, one seed"
    yield process(label, *compare, "--methods", "baseline", "full", repeats=False)
