"""Compares the automatic weight of `Equivalence` with five fixed ones.

It does so at several widths and loss scales. The texts become fixed vectors first, so
that a run takes seconds. Example: weights advising/questions_few_labels.csv
"""

import argparse
import statistics
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

import keras_constraints as kc
from scripts.benchmarks.common import reporting
from scripts.benchmarks.common.csv_files import read_columns

# The embedding's width, and a factor on the task loss.
CASES = (8, 1), (64, 1), (512, 1), (64, 0.01), (64, 100)
# These are multiplied by that factor too, as someone who tuned them would.
FIXED_WEIGHTS = 0.01, 0.03, 0.1, 0.3, 1
FEATURES, HIDDEN, STEPS = 192, 96, 800


class Table(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    labelled: np.ndarray
    groups: np.ndarray
    splits: np.ndarray


def read(path: Path) -> Table:
    texts, labels, groups, splits = read_columns(
        path, "text", "label", "group", "split"
    )
    train = splits == "train"
    words = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    counts = words.fit(texts[train]).transform(texts)
    x = TruncatedSVD(FEATURES, random_state=0).fit(counts[train]).transform(counts)
    y = np.searchsorted(np.unique(labels[labels != ""]), labels)
    return Table(normalize(x).astype("float32"), y, labels != "", groups, splits)


def accuracy(
    table: Table, split: str, width: int, scale: float, weight: Any, seed: int
) -> float:
    """In percent. A weight of None is automatic, and with 0 no relations are used."""
    keras.backend.clear_session()
    keras.utils.set_random_seed(seed)
    encoder = keras.Sequential(
        [keras.Input((FEATURES,)), layers.Dense(HIDDEN, "relu"), layers.Dense(width)]
    )
    head = layers.Dense(int(table.y.max()) + 1, "softmax")
    constraints = [] if weight == 0 else [kc.Equivalence(weight)]
    model = kc.ConstrainedModel(encoder, head, constraints)
    model.compile(
        keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.01, STEPS)),
        "sparse_categorical_crossentropy",
        loss_weights=float(scale),
        steps_per_execution=100,
    )
    train, scored = table.splits == "train", (table.splits == split) & table.labelled
    groups = table.groups[train]
    model.fit(
        table.x[train],
        table.y[train],
        sampling="paper",
        relations=kc.Relations(len(groups), groups=groups) if constraints else None,
        labelled=table.labelled[train],
        batch_size=32,
        steps_per_epoch=STEPS,
        verbose=0,
    )
    predicted = np.argmax(model(table.x[scored]), axis=-1)
    return 100 * float(np.mean(predicted == table.y[scored]))


def main(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", type=Path, help="with text, label, group and split")
    reporting.add_seeds(parser)
    reporting.add_update_docs(parser)
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", ".* no labelled partner")
    table = read(args.table)

    def row(width: int, scale: float) -> list[object]:
        runs = [
            [accuracy(table, args.split, width, scale, w, s) for s in range(args.seeds)]
            for w in (0, *(scale * weight for weight in FIXED_WEIGHTS), None)
        ]
        _, *fixed, automatic = map(statistics.mean, runs)
        gap = f"{automatic - max(fixed):+.1f}"
        return [width, scale, *map(reporting.mean_std, runs), gap]

    names = ["width", "loss ×", "no relations", *map(str, FIXED_WEIGHTS), "automatic"]
    rows = (row(*case) for case in CASES)
    printed = reporting.print_table([*names, "against the best"], rows)
    if args.update_docs:
        reporting.update_docs("weights", printed)
