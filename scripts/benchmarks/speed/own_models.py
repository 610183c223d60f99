"""A user's own CNN and vector model, beside the same steps in plain Keras.

Each row is one call on a new model, so tracing is timed, as a user waits for it.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import keras_constraints as kc
from scripts.benchmarks.speed import serving
from scripts.benchmarks.speed.workers import Setup, Side, Work

BATCH, EPOCHS, CLASSES, GROUP_SIZE, WIDTH = 32, 3, 10, 5, 64
BY_HAND = "hand-written Keras"


class Problem(NamedTuple):
    name: str
    x: np.ndarray
    y: np.ndarray
    groups: np.ndarray


def _problem(name: str, x: np.ndarray, y: np.ndarray) -> Problem:
    """Sorts the rows by class, and groups those that are next to each other."""
    order = np.argsort(y, kind="stable")
    keys = np.arange(len(y)) // GROUP_SIZE * CLASSES + y[order]
    groups = np.unique(keys, return_inverse=True)[1]
    return Problem(f"{len(y):,} {name}", x[order], y[order], groups)


def _digits(setup: Setup) -> Iterator[Problem]:
    with np.load(setup.data / "digits/written.npz") as file:
        x, y = file["x"][..., None] / np.float32(255), file["y"].astype(int)
    for size in 500, 5000:
        rows = np.random.default_rng(0).permutation(len(y))[: setup.size(size, 50)]
        yield _problem("written digits", x[rows], y[rows])


def _vectors(setup: Setup) -> Iterator[Problem]:
    random = np.random.default_rng(0)
    for size in 1000, 20_000:
        y = random.integers(CLASSES, size=setup.size(size, 50))
        x = random.normal(size=(CLASSES, 384))[y] + random.normal(0, 5, (len(y), 384))
        yield _problem("generated vectors", x.astype("float32"), y)


def _parts(x: np.ndarray) -> tuple[keras.Model, keras.Model]:
    body = [layers.Dense(WIDTH, "relu")]
    if x.ndim == 4:
        body[:0] = [
            layers.Conv2D(16, 5, strides=2, activation="relu"),
            layers.Conv2D(32, 3, activation="relu"),
            layers.MaxPool2D(),
            layers.Flatten(),
        ]
    head = keras.Sequential([keras.Input((WIDTH,)), layers.Dense(CLASSES, "softmax")])
    return keras.Sequential([keras.Input(x.shape[1:]), *body]), head


def _ours(problem: Problem) -> Any:
    """Yields the four steps, and returns the model."""
    name, x, y, groups = problem
    model = kc.ConstrainedModel(*_parts(x), [kc.Equivalence()])
    model.compile("adam", "sparse_categorical_crossentropy")
    relations = kc.Relations(len(x), groups=groups)
    options: dict[str, Any] = {
        "relations": relations,
        "batch_size": BATCH,
        "verbose": 0,
    }
    steps: dict[str, Callable[[], object]] = {
        f"`fit`, {name}, {EPOCHS} epochs": lambda: model.fit(
            x, y, epochs=EPOCHS, **options
        ),
        "`distill`, one epoch": lambda: model.distill(x, y, epochs=1, **options),
        "`predict` with relations": lambda: model.predict(x, **options).shape,
        "`kc.audit`": lambda: kc.audit(model, x, relations),
    }
    for label, step in steps.items():
        yield Work(label, step, repeats=False)
    return model


def _by_hand(problem: Problem) -> Side:
    _, x, y, groups = problem
    (encoder, head), random = _parts(x), np.random.default_rng(0)
    sizes = np.bincount(groups)
    starts = np.cumsum(sizes) - sizes

    def group_means(values: np.ndarray) -> np.ndarray:
        return (np.add.reduceat(values, starts) / sizes[:, None])[groups].astype("f")

    def train(weights: list[Any], epochs: int, other: Any, embed: Any) -> None:
        """Draws each embedding towards that which `embed` makes of `other(rows)`."""
        optimizer = keras.optimizers.Adam()
        optimizer.build(weights)

        @tf.function(autograph=False)
        def step(inputs: Any, labels: Any, others: Any) -> None:
            with tf.GradientTape() as tape:
                own, wanted = embed(inputs, others)
                loss = keras.losses.sparse_categorical_crossentropy(labels, head(own))
                loss = tf.reduce_mean(loss + tf.reduce_mean((own - wanted) ** 2, 1))
            optimizer.apply(tape.gradient(loss, weights), weights)

        for _ in range(epochs):
            # The last batch is filled up, so that the step is traced only once.
            shape = -(-len(x) // BATCH), BATCH
            for rows in np.resize(random.permutation(len(x)), shape):
                step(x[rows], y[rows], other(rows))

    def fit() -> None:
        train(
            encoder.trainable_variables + head.trainable_variables,
            EPOCHS,
            lambda rows: x[starts[groups[rows]] + random.integers(sizes[groups[rows]])],
            lambda *both: tf.split(encoder(tf.concat(both, 0)), 2),
        )

    def distill() -> None:
        targets = group_means(encoder.predict(x, 256, verbose=0))
        train(
            encoder.trainable_variables,
            1,
            lambda rows: targets[rows],
            lambda inputs, wanted: (encoder(inputs), wanted),
        )

    def predict() -> None:
        group_means(keras.Sequential([encoder, head]).predict(x, BATCH, verbose=0))

    def audit() -> object:
        embeddings = encoder.predict(x, 256, verbose=0)
        answers = np.argmax(head(embeddings), axis=1)
        gaps = np.linalg.norm(embeddings - group_means(embeddings), axis=1)
        return gaps.max(), (answers == answers[starts][groups]).mean()

    for step in fit, distill, predict, audit:
        yield Work(BY_HAND, step)


def cnn(setup: Setup) -> Side:
    for problem in _digits(setup):
        model = yield from _ours(problem)
    setup.store("rows", problem.x)
    model.export(str(setup.folder / "served"), verbose=False)
    model.export(str(setup.folder / "model.onnx"), format="onnx", verbose=False)
    served = serving.serve(setup.folder / "served")
    yield from serving.each_size(setup, "SavedModel, {}", served, problem.x)


def cnn_by_hand(setup: Setup) -> Side:
    for problem in _digits(setup):
        yield from _by_hand(problem)


def vectors(setup: Setup) -> Side:
    for problem in _vectors(setup):
        yield from _ours(problem)


def vectors_by_hand(setup: Setup) -> Side:
    for problem in _vectors(setup):
        yield from _by_hand(problem)
