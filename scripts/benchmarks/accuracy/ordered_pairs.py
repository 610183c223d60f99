"""Scores regression from few labels and many comparisons.

The data is scikit-learn's on diabetes. Each split has 280 training, 50 validation and
112 test patients. 30 training patients have their outcome. For 600 random pairs of
training patients, generated from the true outcomes, the model is told only whose is the
lower.
"""

import argparse
import warnings
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import r2_score

import keras_constraints as kc
from scripts.benchmarks.common import reporting

TRAIN, VALIDATION, LABELS, PAIRS = 280, 50, 30, 600
EPOCHS, DISTILL_EPOCHS, STEPS = 12, 4, 20
Rows = tuple[np.ndarray, np.ndarray]


def make_split(seed: int) -> tuple[Rows, Rows, Rows, np.ndarray]:
    """Training, validation and test rows, and pairs with the lower outcome first."""
    random = np.random.default_rng(seed)
    x, y = load_diabetes(return_X_y=True)
    order = random.permutation(len(y))
    x, y = (x[order] / x[order[:TRAIN]].std(axis=0)).astype("float32"), y[order]
    y = ((y - y[:LABELS].mean()) / y[:LABELS].std()).astype("float32")
    pairs = random.integers(TRAIN, size=(PAIRS, 2))
    pairs = np.take_along_axis(pairs, y[pairs].argsort(axis=1), axis=1)
    train, validation, test = np.split(np.arange(len(y)), [TRAIN, TRAIN + VALIDATION])
    known = np.where(train < LABELS, y[train], np.nan)
    return (x[train], known), (x[validation], y[validation]), (x[test], y[test]), pairs


def network(
    method: str, seed: int, train: Rows, validation: Rows, pairs: np.ndarray
) -> keras.Model:
    keras.utils.set_random_seed(seed)
    model = kc.ConstrainedModel(keras.layers.Dense(32, "relu"), keras.layers.Dense(1))
    epochs = EPOCHS if method == "baseline" else EPOCHS - DISTILL_EPOCHS
    rate = keras.optimizers.schedules.CosineDecay(0.01, epochs * STEPS)
    model.compile(keras.optimizers.Adam(rate), "mse")
    common: dict[str, Any] = {
        "relations": kc.Relations(TRAIN, entails=pairs if method == "pairs" else None),
        "labelled": np.arange(TRAIN) < LABELS,
        "validation_data": validation,
        "batch_size": 32,
        "steps_per_epoch": STEPS,
        "verbose": 0,
    }
    best = keras.callbacks.EarlyStopping(patience=epochs, restore_best_weights=True)
    model.fit(*train, epochs=epochs, callbacks=[best], **common)
    if method != "baseline":
        model.distill(*train, epochs=DISTILL_EPOCHS, **common)
    return model


def with_hinge(seed: int, train: Rows, validation: Rows, pairs: np.ndarray) -> Any:
    """The same network and steps, with a hand-written hinge on the outputs.

    The validation rows choose its weight, its margin and its epoch.
    """
    x, y = train[0], np.nan_to_num(train[1])
    random, steps = np.random.default_rng(seed), EPOCHS * STEPS
    net = keras.Sequential(
        [
            keras.Input(x.shape[1:]),
            keras.layers.Dense(32, "relu"),
            keras.layers.Dense(1),
        ]
    )
    optimizer = keras.optimizers.Adam(
        keras.optimizers.schedules.CosineDecay(0.01, steps)
    )
    optimizer.build(net.weights)
    state = [*net.weights, *optimizer.variables]
    start, found = [variable.numpy() for variable in state], []

    @tf.function
    def step(rows: Any, labels: Any, weight: Any, margin: Any) -> None:
        with tf.GradientTape() as tape:
            own, lower, higher = tf.split(net(rows)[:, 0], 3)
            hinge = tf.nn.relu(lower - higher + margin)
            loss = tf.reduce_mean((own - labels) ** 2 + weight * hinge)
        optimizer.apply(tape.gradient(loss, net.weights), net.weights)

    for settings in np.array([(1, 0), (3, 0), (3, 0.2), (10, 0.5)], "float32"):
        for variable, value in zip(state, start, strict=True):
            variable.assign(value)
        for number in range(1, steps + 1):
            own, ends = random.choice(LABELS, 32), random.choice(pairs, 32)
            step(x[[*own, *ends.T.flat]], y[own], *settings)
            if number % STEPS == 0:
                score = r2_score(validation[1], net(validation[0]))
                found.append((score, net.get_weights()))
    net.set_weights(max(found, key=lambda one: one[0])[1])
    return net


def linear_scores(train: Rows, test: Rows, pairs: np.ndarray) -> dict[str, float]:
    """What one would do with scikit-learn, without the pairs and with them."""
    x, y = train[0], train[1][:LABELS]
    differences = x[pairs[:, 1]] - x[pairs[:, 0]]
    ranker = LogisticRegression(fit_intercept=False)
    ranker.fit([*differences, *-differences], [1] * len(pairs) + [0] * len(pairs))
    return {
        name: RidgeCV(np.geomspace(0.01, 1000, 11))
        .fit(x[:LABELS] @ columns, y)
        .score(test[0] @ columns, test[1])
        for name, columns in {
            "ridge regression": np.eye(x.shape[1]),
            "a linear ranker on the pairs, then ridge": ranker.coef_.T,
        }.items()
    }


def main(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--splits", type=int, default=10, help="default: 10")
    reporting.add_update_docs(parser)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "Phase 2 ")
    results = []
    for seed in range(args.splits):
        train, validation, test, pairs = make_split(seed)
        models = {
            method: network(method, seed, train, validation, pairs)
            for method in ("baseline", "self-training", "pairs")
        }
        models["a hand-written hinge"] = with_hinge(seed, train, validation, pairs)
        scores = {name: r2_score(test[1], m(test[0])) for name, m in models.items()}
        results.append(scores | linear_scores(train, test, pairs))
    rows = []
    for name in results[0]:
        own, base = (np.array([one[n] for one in results]) for n in (name, "baseline"))
        ahead = f"{(own > base).sum()} of {len(own)}"
        rows.append([name, reporting.mean_std(own, 3), ahead])
    header = ["method", "test R²", "splits ahead of the baseline"]
    table = reporting.print_table(header, rows)
    if args.update_docs:
        reporting.update_docs("ordered_pairs", table)
