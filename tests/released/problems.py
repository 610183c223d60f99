"""The data, models and training scripts behind the stored files.

The files hold digests of the data and settings, so those may not change.
"""

import contextlib
import importlib
import io
import json
import runpy
import shlex
import sys
from pathlib import Path
from unittest import mock

import keras
import numpy as np
from keras import layers

import keras_constraints as kc
from keras_constraints import experiments

ROWS, FEATURES, WIDTH, CLASSES = 48, 6, 5, 3
LOSS = "sparse_categorical_crossentropy"
GROUPS = np.arange(ROWS) // 4
TEXTS = ["red apple", "apple, red", "grüne Birne", "a green pear", "", "plum"]
TEXT_LABELS = np.array([0, 0, 1, 1, 2, 2])

TABLE_RUN = "keras-constraints fit table.csv --out table-run --epochs 2"
COMPARISON = (
    "keras-constraints compare table.csv --vectors vectors.npy --out comparison "
    "--methods baseline soft --weights 0.1 --epochs 2"
)
GQA_MODEL = "--features features.h5 --width 6 --word-size 4 --batch-size 64"
GQA_RUN = f"gqa train labelled.h5 {GQA_MODEL} --epochs 4 --distill-epochs 2"
ABLATION = (
    f"gqa ablate prepared.h5 {GQA_MODEL} --epochs 2 --out ablation --rows 6 "
    "--fractions 0.5 --seeds 1"
)


def start(line):
    """Runs a command in this process, as `python -m` does."""
    program, *words = shlex.split(line)
    with mock.patch.object(sys, "argv", [program, *words]):
        runpy.run_module(program.replace("-", "_"), run_name="__main__")


def command(line):
    """Returns the standard output and the standard error of a command that succeeds."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            start(line)
        except SystemExit as stop:
            assert not stop.code, f"`{line}` failed: {err.getvalue()}"
    return out.getvalue(), err.getvalue()


def read_json(path):
    return json.loads(Path(path).read_bytes())


def vectors_in(folder):
    """Makes the hub keep its assets, and so the texts' vectors, in this folder."""
    return mock.patch(
        "huggingface_hub.constants.HF_ASSETS_CACHE", str(Path(folder).resolve())
    )


def result_of(suite, name):
    """Runs a function of the suite's uses.py here, and returns its result as JSON."""
    use = getattr(importlib.import_module(f"released.{suite}.uses"), name)
    # A loaded Dropout layer draws a new seed.
    keras.utils.set_random_seed(0)
    with vectors_in("new-vectors"):
        return json.loads(json.dumps(use(), default=lambda v: np.asarray(v).tolist()))


def interrupt_at(last):
    """Presses Ctrl-C as this epoch of a run begins."""

    def begin(self, epoch, logs=None):
        if epoch == last:
            raise KeyboardInterrupt

    return mock.patch.object(keras.callbacks.TensorBoard, "on_epoch_begin", begin)


def numbers(seed, *shape):
    """The same bits with every NumPy and on every CPU."""
    return (np.random.RandomState(seed).randint(-64, 65, shape) / 64).astype("float32")


def rows(seed=1):
    """Twelve groups of four noisy copies, and their labels."""
    x = 2 * numbers(0, ROWS // 4, FEATURES)[GROUPS] + numbers(seed, ROWS, FEATURES) / 2
    return x, (GROUPS % CLASSES).astype("int64")


def relations():
    return kc.Relations(
        ROWS,
        groups=GROUPS,
        entails=[(0, 12), (12, 24), (4, 16), (32, 20), (40, 28)],
        operations=[[f"op{group % 2}"] if group < 9 else None for group in GROUPS],
    )


def text_relations():
    return kc.Relations(6, groups=["a", "a", "b", "b", None, None], entails=[(5, 2)])


def with_image():
    """Inputs of which one bypasses the encoder, and two yes-or-no labels a row."""
    x, y = rows()
    labels = np.stack([y == 0, y != 1], axis=1).astype("float32")
    return {"image": numbers(7, ROWS, 2), "x": x}, labels


def parts():
    hidden = [layers.Dense(8, "tanh"), layers.Dropout(0.1), layers.Dense(WIDTH)]
    encoder = keras.Sequential([keras.Input((FEATURES,)), *hidden])
    head = keras.Sequential([keras.Input((WIDTH,)), layers.Dense(CLASSES, "softmax")])
    return encoder, head


def constraints(weight=0.1, project=True):
    kinds = kc.Equivalence, kc.Entailment, kc.Operations
    return [kind(weight, project=project) for kind in kinds]


def compile_model(model, steps=None):
    model.compile(keras.optimizers.Adam(0.02), LOSS, metrics=["accuracy"])
    return model


def new_model(seed):
    keras.utils.set_random_seed(seed)
    model = kc.ConstrainedModel(*parts(), constraints(), agreement_weight=0.5)
    return compile_model(model)


def train(model, x, y, relations, **arguments):
    return model.fit(
        x, y, relations=relations, batch_size=16, seed=3, verbose=0, **arguments
    )


def distill_as_in_paper(model, **arguments):
    arguments.update(embedding_weight=1, output_weight=0, epochs=1, seed=3, verbose=0)
    return model.distill(rows()[0], relations=relations(), **arguments)


def task(build=parts, **options):
    splits = [experiments.Split(*rows(seed), relations()) for seed in (1, 2)]
    return experiments.Task(
        name="generated",
        train=splits[0],
        validation=splits[1],
        test=None,
        build=build,
        compile=compile_model,
        constraints=constraints,
        weight=0.1,
        epochs=5,
        distill_epochs=2,
        batch_size=16,
        export=lambda model, folder: None,
        **options,
    )


def weights_of(model):
    """By part, so that the order in which the model lists them may change."""
    return {
        "encoder": model.encoder.get_weights(),
        "head": model.head.get_weights(),
        "constraints": [layer.get_weights() for layer in model.constraints],
    }


def spoil(model, epochs):
    """Makes these epochs validate worse, so the callbacks' memory decides the end."""

    def shrink(epoch, logs):
        if epoch in epochs:
            model.encoder.set_weights([0.3 * w for w in model.encoder.get_weights()])

    return keras.callbacks.LambdaCallback(on_epoch_begin=shrink)


def train_with_early_stopping(model, directory, *callbacks):
    """Stock callbacks on partly labelled rows, then the paper's phase 2."""
    x, y = rows()
    checkpoint = kc.Checkpoint(directory, every_seconds=0)
    stateful = [
        keras.callbacks.EarlyStopping(patience=3, restore_best_weights=True),
        keras.callbacks.ReduceLROnPlateau(factor=0.5, patience=2),
    ]
    first = train(
        model,
        x,
        y,
        relations(),
        labelled=np.arange(ROWS) % 4 != 3,
        validation_data=rows(2),
        epochs=8,
        callbacks=[spoil(model, range(2, 8)), *stateful, checkpoint, *callbacks],
    )
    return first, distill_as_in_paper(model, callbacks=[checkpoint])


def train_on_schedule(model, directory, *callbacks):
    """Phase 1 stops after four epochs. The first of phase 2's three is its best."""
    checkpoint = kc.Checkpoint(directory, every_seconds=0)
    return model.fit_and_distill(
        *rows(),
        relations=relations(),
        validation_data=rows(2),
        epochs=8,
        patience=2,
        monitor="val_loss",
        batch_size=16,
        verbose=0,
        distill_arguments={"epochs": 3},
        callbacks=[spoil(model, {2, 3, 5, 6}), checkpoint, *callbacks],
    )
