"""Scores `kc.CoarseClasses` beside summing a softmax, and beside two separate heads.

In advising/questions.csv, each group of paraphrases is a fine class of its label. The
network is linear on TF-IDF, and stops early by its validation loss.
"""

import argparse
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers
from sklearn.feature_extraction.text import TfidfVectorizer

import keras_constraints as kc
from scripts.benchmarks.common import reporting
from scripts.benchmarks.common.csv_files import read_columns

METHODS = "summing", "two heads", "CoarseClasses"


def scores(method: str, data: Any, share: float, seed: int) -> list[float]:
    """Returns the fine and coarse accuracy, and the share of rows that disagree."""
    keras.utils.set_random_seed(seed)
    x, fine, coarse, split = data
    parents = np.zeros(fine.max() + 1, int)
    parents[fine] = coarse
    inputs = keras.Input(x.shape[1:])
    outputs = [layers.Dense(len(parents), "softmax")(inputs)]
    if method == "two heads":
        outputs.append(layers.Dense(coarse.max() + 1, "softmax")(inputs))
    elif method == "CoarseClasses":
        outputs = list(kc.CoarseClasses(parents)(*outputs))
    model, count = keras.Model(inputs, outputs), len(outputs)
    loss = keras.losses.SparseCategoricalCrossentropy(ignore_class=-1)
    model.compile(keras.optimizers.Adam(0.05), [loss] * count, steps_per_execution=8)
    train, valid, test = (split == name for name in ("train", "validation", "test"))
    kept = np.where(np.random.default_rng(seed).random(len(x)) < share, fine, -1)
    model.fit(
        x[train],
        (kept[train], coarse[train])[:count],
        validation_data=(x[valid], (fine[valid], coarse[valid])[:count]),
        batch_size=256,
        epochs=40,
        callbacks=[
            keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True)
        ],
        verbose=0,
    )
    found = [*map(np.asarray, keras.tree.flatten(model(x[test])))]
    found.append(found[0] @ np.eye(coarse.max() + 1)[parents])
    said, broadly = (part.argmax(axis=1) for part in found[:2])
    hits = said == fine[test], broadly == coarse[test], parents[said] != broadly
    return [hit.mean() for hit in hits]


def main(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="the folder that holds advising/")
    reporting.add_seeds(parser)
    args = parser.parse_args()
    table, columns = args.data / "advising/questions.csv", ("text", "group", "label")
    texts, *names, split = read_columns(table, *columns, "split")
    words = TfidfVectorizer(dtype=np.float32).fit(texts[split == "train"])
    classes = (np.unique(column, return_inverse=True)[1] for column in names)
    data = words.transform(texts).toarray(), *classes, split

    def row(share: float, method: str) -> list[str]:
        found = [scores(method, data, share, seed) for seed in range(args.seeds)]
        return [f"{share:.0%}", method, *map(reporting.percent, np.transpose(found))]

    header = ["fine labels", "method", "fine", "coarse", "rows that disagree"]
    reporting.print_table(header, (row(s, m) for s in (1, 0.2) for m in METHODS))
