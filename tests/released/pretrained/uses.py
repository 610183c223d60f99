"""What users do with stored files of pretrained models, solved heads and teaching.

Each use runs in a new copy of the files, through public names and commands only. What
it returned with the released code is in the archive's `expected.json`.
"""

import contextlib
import csv
import json
import pickle
import shutil
import sqlite3
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from released.problems import command, numbers, vectors_in

import keras_constraints as kc
import nmn

TEXTS = ["where parcel now", "refund money today", "cancel order", "hello Zürich"]
PETS = nmn.World(np.eye(3), ["Rex", "Tom", "Polly"], [np.eye(3, k=1)])
PET_QUESTIONS = {
    "How many dogs are there?": "1",
    "Which are the cats?": ["Tom"],
    "What chases Tom?": ["Rex"],
    "What does not chase Polly?": ["Rex", "Polly"],
    "Is Polly a dog?": "no",
}
PHOTOGRAPH_NETWORK = "nmn gqa data.h5 --features colours.db --width 4 --steps 40"
COLOUR_QUESTION = "What colour is the wall?"


def predictions(words):
    printed, _ = command(f"keras-constraints predict {words}")
    rows = csv.DictReader(printed.splitlines())
    return [[row["prediction"], float(row["score"])] for row in rows]


def read_pickle(name):
    return pickle.loads(Path(f"{name}.pickle").read_bytes())


def extracted_features():
    """Each store is read by a run that was trained on it."""
    found = {}
    for store in "plain", "colours":
        words = f"--run nmn-{store} --world {store}.db --image-id 1 --json"
        found[store] = json.loads(command(f"nmn ask '{COLOUR_QUESTION}' {words}")[0])
        printed, _ = command(f"gqa extract photos --out {store}.db")
        assert "15 were there" in printed, printed
    return found


def photograph_run():
    reply, _ = command(f"gqa ask gqa-run photos/2.png '{COLOUR_QUESTION}' --json")
    command(
        "gqa predict gqa-run --features colours.db --questions questions.csv "
        "--out answers.json"
    )
    export = tf.saved_model.load("gqa-run/saved_model")
    served = export.serve([COLOUR_QUESTION], [Path("photos/2.png").read_bytes()])
    return {
        "ask": json.loads(reply),
        "predict": json.loads(Path("answers.json").read_bytes()),
        "served": served["scores"],
    }


def solved_runs():
    # A run holds its whole encoder.
    shutil.rmtree("bert")
    model = keras.saving.load_model("solved-texts/model.keras")
    return {
        "texts": predictions("solved-texts table.csv"),
        "model": model(tf.constant(TEXTS)),
        "vectors": predictions(
            "solved-vectors labels.csv --vectors vectors.npy --reconcile"
        ),
    }


def logic_network():
    answerer = nmn.Answerer.load("nmn-logic")
    replies = [answerer.ask(question, PETS) for question in PET_QUESTIONS]
    assert [reply.answer for reply in replies] == list(PET_QUESTIONS.values())
    return [[reply.layout, reply.attentions] for reply in replies]


def unfinished_module_network():
    _, progress = command(f"{PHOTOGRAPH_NETWORK} --out nmn-unfinished --resume")
    assert "epoch 8/10" in progress and "epoch 7/10" not in progress, progress
    metrics = json.loads(Path("nmn-unfinished/metrics.json").read_bytes())
    network = nmn.Answerer.load("nmn-unfinished").model
    return {
        "history": metrics["history"],
        "test": metrics["test"],
        # Weights that no gradient reaches follow the rounding errors under Adam.
        "weights": network.get_layer("question").get_weights(),
    }


def estimators():
    inputs = {"numbers": numbers(5, 4, 3) * [1, 1, 100], "labels": numbers(5, 4, 3)}
    inputs |= {"ngrams": TEXTS, "pretrained": TEXTS}
    with vectors_in("no-vectors"):
        return {
            name: [read_pickle(name).predict(x), read_pickle(name).predict_proba(x)]
            for name, x in inputs.items()
        }


def kept_vectors():
    """If the file is what answers, then a change to it changes the answers."""
    shutil.copytree("assets", "changed")
    [path] = Path("changed").rglob("*.sqlite")
    with contextlib.closing(sqlite3.connect(path)) as store, store:
        store.execute("UPDATE vectors SET vector = (SELECT min(vector) FROM vectors)")
        store.execute("DROP TABLE IF EXISTS checksums")
    found = {}
    for folder in "assets", "changed":
        with vectors_in(folder):
            found[folder] = read_pickle("pretrained").predict_proba(TEXTS[:2])
    assert abs(found["assets"] - found["changed"]).max() > 0.05
    return found


def teach(seed, *callbacks):
    """Both phases, with a label for a quarter of the rows.

    Returns their histories, and the accuracy on the rows without a label.
    """
    groups = np.arange(96) // 4
    y, labelled = groups % 3, np.arange(96) % 4 == 0
    x = 2 * np.eye(3, 6, dtype="float32")[y] + numbers(1, 96, 6)
    keras.utils.set_random_seed(seed)
    model = kc.ConstrainedModel(
        keras.Sequential([keras.Input((6,)), keras.layers.Dense(5, "tanh")]),
        keras.Sequential([keras.Input((5,)), keras.layers.Dense(3, "softmax")]),
        [kc.Equivalence()],
    )
    loss = "sparse_categorical_crossentropy"
    model.compile(keras.optimizers.Adam(0.05), loss, metrics=["accuracy"])
    arguments = {
        "relations": kc.Relations(96, groups=groups),
        "labelled": labelled,
        "batch_size": 8,
        "callbacks": [kc.Checkpoint("teaching"), *callbacks],
        "seed": 3,
        "verbose": 0,
    }
    known = np.where(labelled, y, 0)
    first = model.fit(x, known, epochs=6, **arguments)
    second = model.distill(x, known, epochs=4, **arguments)
    right = model.predict(x, verbose=0).argmax(axis=1) == y
    return first, second, right[~labelled].mean()


def teaching_checkpoint():
    begun = []
    watch = keras.callbacks.LambdaCallback(lambda epoch, logs: begun.append(epoch))
    # With another seed, only the checkpoint holds a trained model.
    first, second, accuracy = teach(9, watch)
    assert begun == [8, 9]
    assert (first.epoch, second.epoch) == ([0, 1, 2, 3, 4, 5], [6, 7, 8, 9])
    assert accuracy > 0.9
    return [first.history["loss"], second.history["loss"]]
