"""Trains a question classifier in both phases with `model.fit`, and exports it.

python scripts/advising.py advising/questions.csv --out runs/advising
"""

import argparse
import csv
from pathlib import Path

import keras
import numpy as np
from keras import layers

import keras_constraints as kc

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", type=Path, help="with text, label, group and split")
parser.add_argument("--out", type=Path, default=Path("runs/advising"))
parser.add_argument(
    "--method", choices=["baseline", "augment", "soft", "full"], default="full"
)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--steps", type=int, default=100, help="in each of the 12 epochs")
args = parser.parse_args()
if args.out.exists() and any(args.out.iterdir()):
    parser.error(f"{args.out} is not empty. Choose another --out.")
keras.utils.set_random_seed(args.seed)

with args.table.open(encoding="utf-8-sig", newline="") as file:
    rows = list(csv.DictReader(file))
x, labels, groups, split = (
    np.array([row[column] for row in rows])
    for column in ("text", "label", "group", "split")
)
names = np.unique(labels[labels != ""])
y = np.searchsorted(names, labels)
train, validation, test = (split == name for name in ("train", "validation", "test"))

words = layers.TextVectorization(output_sequence_length=28)
words.adapt(x[train].tolist())
encoder = keras.Sequential(
    [
        keras.Input((), dtype="string", name="text"),
        words,
        layers.Embedding(words.vocabulary_size(), 64),
        layers.SpatialDropout1D(0.2),
        layers.Conv1D(128, 3, padding="same", activation="relu"),
        layers.GlobalMaxPooling1D(),
    ]
)
head = keras.Sequential(
    [keras.Input((128,)), layers.Dropout(0.3), layers.Dense(len(names), "softmax")]
)

full = args.method == "full"
constraints = (
    [kc.Equivalence(0.03, project=full)] if full or args.method == "soft" else []
)
model = kc.ConstrainedModel(encoder, head, constraints, agreement_weight=float(full))
epochs = 10 if full else 12
rate = keras.optimizers.schedules.CosineDecay(0.01, epochs * args.steps)
model.compile(
    keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", metrics=["accuracy"]
)
both_phases = {
    "relations": kc.Relations(int(train.sum()), groups=groups[train]),
    "labelled": labels[train] != "",
    "validation_data": (x[validation], y[validation]),
    "steps_per_epoch": args.steps,
    "batch_size": 32,
    "callbacks": [keras.callbacks.TensorBoard(args.out / "logs")],
    "verbose": 2,
}
model.fit(
    x[train],
    y[train],
    epochs=epochs,
    augment=args.method == "augment",
    sampling="all" if full else "paper",
    **both_phases,
)
if full:
    model.distill(x[train], y[train], epochs=2, **both_phases)

audit = kc.audit(model, x[test], kc.Relations(int(test.sum()), groups=groups[test]))
print(f"test accuracy: {model.evaluate(x[test], y[test], verbose=0)[1]:.2%}")
print(f"test paraphrases that agree: {audit['equivalent'].agreement:.2%}")
model.save(args.out / "model.keras")
model.export(args.out / "saved_model", verbose=False)
(args.out / "labels.txt").write_text("\n".join(names) + "\n", "utf-8")
