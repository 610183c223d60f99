"""Scores a network with and without `kc.LabelRules` on hierarchies of labels.

Each file in DATA/hierarchies has x_ and y_ for train, valid and test, and
`child_parent`, the pairs of columns. Each network chooses its settings on the
validation rows, and is then trained on those too, as in the published scores.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers
from scipy import special
from sklearn import impute, metrics, pipeline, preprocessing

import keras_constraints as kc
from scripts.benchmarks.common import reporting, timing

HIDDEN, BATCH = 512, 128
SETTINGS = (
    {"epochs": 60, "rate": 0.008, "decay": 0.3, "noise": 0.3, "dropout": 0.7},
    {"epochs": 60, "rate": 0.016, "decay": 0.2, "noise": 0.15, "dropout": 0.8},
    {"epochs": 30, "rate": 0.008, "decay": 0.3, "noise": 0.15, "dropout": 0.7},
)


def network(x: Any, y: Any, last: list[keras.Layer], setting: Any) -> keras.Model:
    shares = (y.sum(axis=0) + 0.5) / (len(y) + 1)
    head = layers.Dense(y.shape[1], "sigmoid")
    body = [
        layers.GaussianNoise(setting["noise"]),
        layers.Dropout(0.15),
        layers.Dense(HIDDEN, "relu"),
        layers.Dropout(setting["dropout"]),
    ]
    model = keras.Sequential([keras.Input(x.shape[1:]), *body, head, *last])
    head.bias.assign(special.logit(shares))
    steps = -(-len(x) // BATCH)
    rate = keras.optimizers.schedules.CosineDecay(
        setting["rate"], setting["epochs"] * steps
    )
    optimizer = keras.optimizers.AdamW(rate, setting["decay"])
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    model.compile(optimizer, "binary_crossentropy", steps_per_execution=steps)
    return model


def scores(
    data: Any, splits: list[str], last: list[keras.Layer], setting: Any, seed: int
) -> tuple[float, float]:
    """Trains on all splits but the last. Returns its precision, and its broken rows."""
    keras.utils.set_random_seed(seed)
    x, y = (np.concatenate([data[f"{a}_{s}"] for s in splits[:-1]]) for a in "xy")
    scaler = pipeline.make_pipeline(
        impute.SimpleImputer(),
        preprocessing.StandardScaler(),
        preprocessing.FunctionTransformer(np.arcsinh),
    )
    x, y = scaler.fit_transform(x).astype("float32"), y.astype("float32")
    model = network(x, y, last, setting)
    model.fit(x, y, BATCH, setting["epochs"], verbose=0)
    found = model.predict(scaler.transform(data[f"x_{splits[-1]}"]), BATCH, verbose=0)
    truth, (child, parent) = data[f"y_{splits[-1]}"], data["child_parent"].T
    broken = (found[:, child] > found[:, parent]).any(axis=1).mean()
    return metrics.average_precision_score(truth.ravel(), found.ravel()), broken


def row(path: Path, seeds: int) -> list[str]:
    data, results = dict(np.load(path)), []
    for last in [], [kc.LabelRules(entails=data["child_parent"])]:
        tried = [scores(data, ["train", "valid"], last, s, 0)[0] for s in SETTINGS]
        best, splits = SETTINGS[np.argmax(tried)], ["train", "valid", "test"]
        print(f"{path.stem}: validation {np.round(tried, 4)}, so {best}", flush=True)
        results.append([scores(data, splits, last, best, n) for n in range(seeds)])
    precision, broken = np.array(results).transpose(2, 0, 1)
    cells = [reporting.mean_std(100 * own, 2) for own in precision]
    return [path.stem, *cells, *(f"{own.mean():.0%}" for own in broken)]


def time_steps(path: Path, rounds: int, cpu_time: bool) -> None:
    data = np.load(path)
    x, y = np.nan_to_num(data["x_train"]), data["y_train"].astype("float32")

    def epoch(model: keras.Model, _: int) -> None:
        model.fit(x, y, 64, verbose=0)

    lasts = {"plain": [], "rules": [kc.LabelRules(entails=data["child_parent"])]}
    rivals = {
        n: partial(epoch, network(x, y, s, SETTINGS[0])) for n, s in lasts.items()
    }
    seconds = timing.take_turns(rivals, rounds, cpu_time)
    label = f"{path.stem}, {y.shape[1]:,} labels: a step with rules over one without"
    timing.show(label, seconds["rules"] / seconds["plain"])


def main(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="the folder that holds hierarchies/")
    parser.add_argument("names", nargs="*", help="the files to use; default: all")
    parser.add_argument("--speed", action="store_true", help="only time training steps")
    reporting.add_seeds(parser)
    timing.add_options(parser)
    args = parser.parse_args()
    paths = sorted((args.data / "hierarchies").glob("*.npz"))
    paths = [path for path in paths if path.stem in (args.names or [path.stem])]
    if not paths:
        parser.error(f"{args.data / 'hierarchies'} has no such .npz file.")
    if args.speed:
        for path in paths:
            time_steps(path, args.rounds, args.cpu_time)
        return
    header = ["data", "plain", "with rules", "broken rows, plain", "with rules"]
    reporting.print_table(header, (row(path, args.seeds) for path in paths))
