"""The table commands, their SavedModels and the estimator, with their rivals."""

import pickle
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from scripts.benchmarks.common.csv_files import read_columns, read_rows, write_rows
from scripts.benchmarks.speed import peer_scripts, serving
from scripts.benchmarks.speed.workers import Setup, Side, Work, process, script

COMMAND = "-m", "keras_constraints"
MINILM = "hf://sentence-transformers/all-MiniLM-L6-v2"
CLASSES, GROUP_SIZE, TEXT_WORDS, TOPIC_WORDS, FEW_ROWS = 100, 5, 10, 30, 60
GROWTH, CHECKED = (5000, 50_000), (20_000, 200_000)


def advising(setup: Setup) -> tuple[Path, Path, list[str]]:
    """Writes the table, and a few of its rows. Also returns its texts."""
    rows = read_rows(setup.data / "advising/questions.csv")
    rows = rows[:: max(round(1 / setup.scale), 1)]
    paths = setup.folder / "advising.csv", setup.folder / "few.csv"
    for path, some in zip(paths, (rows, rows[:FEW_ROWS]), strict=True):
        if not path.exists():
            write_rows(path, rows[0], ([*row.values()] for row in some))
    return *paths, [row["text"] for row in rows]


def _commands(setup: Setup, encoder: str, *options: str) -> Side:
    table, few, texts = advising(setup)
    run = setup.folder / "run"
    fit = *COMMAND, "fit", table, "--out", run, "--overwrite", *options
    yield process(
        f"`fit`, Advising, {len(texts):,} rows, {encoder}", *fit, repeats=False
    )
    yield process(f"`predict`, {FEW_ROWS} rows", *COMMAND, "predict", run, few)
    if not options:  # A pretrained encoder would find its vectors kept.
        yield process("`predict`, all rows", *COMMAND, "predict", run, table)
    served = serving.serve(run / "saved_model")
    yield from serving.each_size(setup, "SavedModel, {}", served, texts)


def built_in(setup: Setup) -> Side:
    return _commands(setup, "built-in encoder")


def pretrained(setup: Setup) -> Side:
    return _commands(setup, "MiniLM", "--encoder", MINILM)


def tfidf(setup: Setup) -> Side:
    table, few, texts = advising(setup)
    name, model = "scikit-learn: TF-IDF, one fit", setup.folder / "peer.pickle"
    yield script(name, "fit_table", table, model)
    for some in few, table:
        yield script("the same model", "predict_table", some, model)
    answer = pickle.loads(model.read_bytes()).predict_proba
    yield from serving.each_size(setup, "the same model", answer, texts)


def onnx_runtime(setup: Setup) -> Side:
    table, few, texts = advising(setup)
    model, encode = setup.folder / "peer.pickle", peer_scripts.onnx_encoder()
    yield script("ONNX Runtime, one logistic fit", "fit_table", table, model, MINILM)
    yield script("the same model", "predict_table", few, model, MINILM)
    yield from serving.each_size(setup, "ONNX Runtime, encoder alone", encode, texts)


def other_checkout(setup: Setup) -> Side:
    if setup.other:
        fit = "fit", advising(setup)[0], "--out", setup.folder / "other", "--overwrite"
        # `python -m` finds the package in the folder that it is started in.
        yield process(f"`fit` at {setup.other.name}", *COMMAND, *fit, cwd=setup.other)


def generated(setup: Setup, num_rows: int) -> dict[str, np.ndarray]:
    """Draws texts from Advising's words. A third of a text's words are its class's.

    Half of the rows have a label.
    """
    [real] = read_columns(setup.data / "advising/questions.csv", "text")
    words, random = np.array(" ".join(real).split(), object), np.random.default_rng(0)
    topics = random.choice(np.unique(words), (CLASSES, TOPIC_WORDS))
    groups, shape = np.arange(num_rows) // GROUP_SIZE, (num_rows, TEXT_WORDS)
    own = topics[groups[:, None] % CLASSES, random.integers(TOPIC_WORDS, size=shape)]
    drawn = np.where(random.random(shape) < 1 / 3, own, random.choice(words, shape))
    labels = np.char.add("class", (groups % CLASSES).astype(str))
    return {
        "id": np.arange(num_rows).astype(str),
        "text": np.array([" ".join(row) for row in drawn], object),
        "label": np.where(random.random(num_rows) < 0.5, labels, ""),
        "group": groups.astype(str),
    }


def _tables(setup: Setup, sizes: tuple[int, int]) -> Iterator[tuple[Path, str, bool]]:
    """Yields each generated table, its description, and whether it is the larger."""
    for size in sizes:
        count = setup.size(sizes[0], 200) * size // sizes[0]
        if not (path := setup.folder / f"{count}.csv").exists():
            columns = generated(setup, count)
            write_rows(path, columns, zip(*columns.values(), strict=True))
        yield path, f"{count:,} generated texts, {CLASSES} classes", size > sizes[0]


def _fit(model: Any, *arrays: Any, **more: Any) -> None:
    model.fit(*arrays, **more)


def estimator(setup: Setup) -> Side:
    from keras_constraints.sklearn import ConstrainedClassifier

    # The first fit on texts imports TensorFlow, which would flatter the growth.
    _fit(ConstrainedClassifier(), ["a b", "c d"] * 10, [0, 1] * 10)
    for path, size, tenfold in _tables(setup, GROWTH):
        x, y, groups = read_columns(path, "text", "label", "group")
        fit = partial(_fit, ConstrainedClassifier(), x, y, groups=groups)
        yield Work(f"`ConstrainedClassifier.fit`, {size}", fit, tenfold=tenfold)


def logistic_regression(setup: Setup) -> Side:
    for path, *_ in _tables(setup, GROWTH):
        x, y = read_columns(path, "text", "label")
        fit = partial(_fit, peer_scripts.tfidf_classifier(), x[y != ""], y[y != ""])
        yield Work("scikit-learn: TF-IDF of words, one fit, labelled rows only", fit)


def _on_generated(setup: Setup, command: str, sizes: tuple[int, int]) -> Side:
    for path, size, tenfold in _tables(setup, sizes):
        yield process(f"`{command}`, {size}", *COMMAND, command, path, tenfold=tenfold)


def propose(setup: Setup) -> Side:
    return _on_generated(setup, "propose", GROWTH)


def neighbours(setup: Setup) -> Side:
    for path, *_ in _tables(setup, GROWTH):
        yield script("scikit-learn: LSA and `NearestNeighbors`", "near_pairs", path)


def check(setup: Setup) -> Side:
    return _on_generated(setup, "check", CHECKED)


def csv_module(setup: Setup) -> Side:
    for path, *_ in _tables(setup, CHECKED):
        yield script("`csv.DictReader`, which checks nothing", "read_tables", path)
