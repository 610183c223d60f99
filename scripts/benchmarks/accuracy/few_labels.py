"""Scores a `model.fit` script with few labels and defaults, beside a plain loop.

Example: few-labels DATA written spoken views xsid
"""

import argparse
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from scipy import ndimage

import keras_constraints as kc
from scripts.benchmarks.common import reporting
from scripts.benchmarks.common.csv_files import read_columns

BATCH, HAND_STEPS, HAND_RAMP, HAND_WEIGHT = 32, 1500, 500, 3.0
Rows = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Problem:
    """Training rows, whose label is -1 if it is withheld, and held-out ones."""

    x: np.ndarray
    y: np.ndarray
    groups: np.ndarray | None
    validation: Rows
    test: Rows


def few_labels(y: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Keeps one label in each of a class's first `count` groups."""
    kept, seen = np.full_like(y, -1), set()
    for row, group in enumerate(groups):
        if group not in seen and (kept == y[row]).sum() < count:
            kept[row] = y[row]
        seen.add(group)
    return kept


def distorted(images: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Each turned by up to 20 degrees, zoomed by 15% and shifted by 2.5 pixels."""
    centre, made = (np.array(images.shape[1:]) - 1) / 2, []
    for image in images:
        angle, zoom = np.radians(random.uniform(-20, 20)), random.uniform(0.85, 1.15)
        cos, sin = np.cos(angle) / zoom, np.sin(angle) / zoom
        matrix = np.array([[cos, -sin], [sin, cos]])
        offset = centre - matrix @ centre + random.uniform(-2.5, 2.5, 2)
        made.append(ndimage.affine_transform(image, matrix, offset, order=1))
    return np.stack(made)[..., None]


def digits(path: Path, random: np.random.Generator) -> dict[str, np.ndarray]:
    with np.load(path) as file:
        order = random.permutation(len(file["y"]))
        found = {name: file[name][order] for name in file}
    return found | {"x": found["x"] / np.float32(255), "y": found["y"].astype(int)}


def written(data: Path, random: np.random.Generator) -> Problem:
    found = digits(data / "digits/written.npz", random)
    groups = np.arange(4000) // 4
    (x, y), validation, test = (
        (distorted(found["x"][rows], random), found["y"][rows])
        for rows in (groups, slice(2700, 3000), slice(3000, None))
    )
    return Problem(x, few_labels(y, groups, 5), groups, validation, test)


def views(data: Path, random: np.random.Generator) -> Problem:
    found = digits(data / "digits/written.npz", random)
    (x, y), validation, test = (
        (found["x"][rows, ..., None], found["y"][rows])
        for rows in (slice(2000), slice(2700, 3000), slice(3000, None))
    )
    return Problem(x, few_labels(y, np.arange(len(y)), 5), None, validation, test)


def spoken(data: Path, random: np.random.Generator) -> Problem:
    found = digits(data / "digits/spoken.npz", random)
    part = np.digitize(found["take"], [8, 10])
    test, validation, (x, y) = (
        (found["x"][part == n, ..., None], found["y"][part == n]) for n in range(3)
    )
    speakers = np.unique(found["speaker"], return_inverse=True)[1]
    groups = (100 * speakers + 10 * found["y"] + found["take"] // 5)[part == 2]
    return Problem(x, few_labels(y, groups, 3), groups, validation, test)


def xsid(data: Path, random: np.random.Generator) -> Problem:
    columns = "text", "label", "group", "split"
    x, labels, groups, split = read_columns(data / "xsid/intents.csv", *columns)
    y = np.unique(labels, return_inverse=True)[1] - 1  # "" sorts first.
    held_out = ((x[split == n], y[split == n]) for n in ("validation", "test"))
    train = split == "train"
    groups = np.where(groups == "", np.arange(len(x)).astype(str), groups)
    return Problem(x[train], y[train], groups[train], *held_out)


def network(problem: Problem) -> keras.Model:
    x, head = problem.x, partial(layers.Dense, int(problem.y.max()) + 1, "softmax")
    if x.dtype == object:
        body = [kc.text_encoder([*x]), layers.Identity(name="code")]
        return keras.Sequential([keras.Input((), dtype="string"), *body, head()])
    body = [
        layers.Conv2D(16, 5, strides=2, activation="relu"),
        layers.Conv2D(32, 3, activation="relu"),
        layers.MaxPool2D(),
        layers.Flatten(),
        layers.Dropout(0.25),
        layers.Dense(64, "relu", name="code"),
    ]
    return keras.Sequential([keras.Input(x.shape[1:]), *body, head()])


def augmentation() -> keras.Layer:
    return keras.Sequential(
        [
            layers.RandomRotation(0.05, fill_mode="constant"),
            layers.RandomTranslation(0.1, 0.1, fill_mode="constant"),
            layers.RandomZoom(0.15, fill_mode="constant"),
        ]
    )


def by_hand(net: keras.Model, problem: Problem, weight: float) -> int:
    """Spreads labels through the groups, and adds a consistency loss of this weight."""
    has_groups, random = problem.groups is not None, np.random.default_rng(0)
    groups = kc.Relations(len(problem.y), problem.groups).classes
    labels = np.full(groups.max() + 1, -1)
    np.maximum.at(labels, groups, problem.y)
    known = np.flatnonzero(labels[groups] >= 0)
    by_group, sizes = np.argsort(groups), np.bincount(groups)
    starts, optimizer = np.cumsum(sizes) - sizes, keras.optimizers.Adam()
    change = layers.Identity() if has_groups else augmentation()

    @tf.function
    def step(x: Any, y: Any, strength: Any) -> None:
        with tf.GradientTape() as tape:
            answers = tf.split(net(change(x, training=True), training=True), 3)
            task = keras.losses.sparse_categorical_crossentropy(y, answers[0])
            gaps = tf.reduce_sum(tf.square(answers[1] - answers[2]), axis=1)
            loss = tf.reduce_mean(task + strength * gaps)
        weights = net.trainable_weights
        optimizer.apply(tape.gradient(loss, weights), weights)

    for number in range(HAND_STEPS):
        own, rows = random.choice(known, BATCH), random.choice(len(groups), BATCH)
        others = by_group[starts[groups[rows]] + random.integers(sizes[groups[rows]])]
        strength = np.float32(weight * min(number / HAND_RAMP, 1))
        step(problem.x[[*own, *rows, *others]], labels[groups[own]], strength)
    return HAND_STEPS


def with_library(net: keras.Model, problem: Problem, one_call: bool) -> int:
    model = kc.ConstrainedModel.from_model(net, "code", [kc.Equivalence()])
    model.compile("adam", kc.SmoothedCrossentropy(), metrics=["accuracy"])
    data: dict[str, Any] = {"labelled": problem.y >= 0, "verbose": 0}
    if problem.groups is None:
        data["views"] = augmentation()
    else:
        data["relations"] = kc.Relations(len(problem.y), problem.groups)
    rows = problem.x, problem.y
    if one_call:
        data["validation_data"] = problem.validation
        histories = model.fit_and_distill(*rows, epochs=200, **data)
    else:
        histories = tuple(
            f(*rows, epochs=20, **data) for f in (model.fit, model.distill)
        )
    return sum(len(h.epoch) for h in histories) * -(-len(problem.y) // BATCH)


TASKS = {task.__name__: task for task in (written, spoken, views, xsid)}
METHODS: dict[str, Callable[[keras.Model, Problem], int]] = {
    "spread": partial(by_hand, weight=0.0),
    "consistency": partial(by_hand, weight=HAND_WEIGHT),
    "two-calls": partial(with_library, one_call=False),
    "one-call": partial(with_library, one_call=True),
}


def score(name: str, method: str, problems: dict[int, Problem]) -> list[str]:
    """Trains on each seed's problem, and returns a row of the table."""
    scores, times = [], []
    for seed, problem in problems.items():
        keras.utils.set_random_seed(seed)
        net, start = network(problem), time.perf_counter()
        steps = METHODS[method](net, problem)
        times.append(1000 * (time.perf_counter() - start) / steps)
        x, y = problem.test
        scores.append(100 * np.mean(np.argmax(net(tf.constant(x)), 1) == y))
    each = ", ".join(f"{score:.1f}" for score in scores)
    return [name, method, reporting.mean_std(scores), each, f"{np.median(times):.1f}"]


def main(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="the folder of digits/ and xsid/")
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=[*METHODS])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    args = parser.parse_args()

    def rows() -> Iterator[list[str]]:
        for name in args.tasks:
            make = TASKS[name]
            problems = {
                s: make(args.data, np.random.default_rng(s)) for s in args.seeds
            }
            yield from (score(name, method, problems) for method in args.methods)

    header = ["task", "method", "test accuracy", "each seed", "ms a step"]
    reporting.print_table(header, rows())
