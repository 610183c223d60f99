"""Training scripts for the tests that kill processes, or spread work over several."""

import contextlib
import json
import os
import signal
import sys
import threading
import traceback

import keras
import numpy as np
import processes
import tensorflow as tf
import toys
from keras import layers

import keras_constraints as kc

# Batches of 47 rows and 1: the first splits unevenly, and the second not at all.
UNEVEN = 47
EPOCHS, STEPS = 3, 6


class Killer(keras.callbacks.Callback):
    """Sends SIGKILL a moment after a step, so that it may land within a save."""

    def __init__(self, phase=0, step=0, delay=0.0):
        super().__init__()
        self.phase, self.step, self.delay = phase, step, delay

    def on_train_batch_end(self, batch, logs=None):
        phase, step = _position(self.model)
        if phase == self.phase:
            late = step - self.step
            if late == 0 and self.delay:
                threading.Timer(self.delay, _die).start()
            elif late >= 0:
                _die()


class Witness(keras.callbacks.Callback):
    """Notes the phase and step at which this process first trained."""

    def __init__(self, folder):
        super().__init__()
        self.path = folder / "starts.txt"

    def on_train_batch_end(self, batch, logs=None):
        assert np.isfinite(logs["loss"])
        if self.path:
            with self.path.open("a") as file:
                print(*_position(self.model), file=file)
            self.path = None


def starts(folder):
    return [tuple(row) for row in np.loadtxt(folder / "starts.txt", int, ndmin=2)]


def _position(model):
    phase = 1 if isinstance(model, kc.ConstrainedModel) else 2
    return phase, int(model.optimizer.iterations.numpy())


def _die():
    os.kill(os.getpid(), signal.SIGKILL)


def _report(path, model, histories, **more):
    result = {
        "weights": np.concatenate([w.ravel() for w in model.get_weights()]).tolist(),
        "histories": [history.history for history in histories],
    }
    path.write_text(json.dumps({**result, **more}))


def stateful_job(folder, every_seconds=None, kill=()):
    """Uses all that a resumed run must recall."""
    processes.make_graphs_quickly()
    keras.utils.set_random_seed(0)
    steps = [layers.Dense(toys.WIDTH), layers.BatchNormalization(), layers.Dropout(0.2)]
    encoder = keras.Sequential([keras.Input((toys.FEATURES,)), *steps])
    model = kc.ConstrainedModel(encoder, toys.parts()[1], [kc.Equivalence()])
    x, y, relations = toys.problem()
    callbacks = [
        Witness(folder),
        Killer(*kill),
        keras.callbacks.ReduceLROnPlateau("loss", 0.5, patience=1, min_delta=100),
    ]
    if every_seconds is not None:
        callbacks.append(kc.Checkpoint(folder / "checkpoint", every_seconds))
    histories = toys.compiled(model).fit_and_distill(
        x,
        y,
        relations=relations,
        validation_data=toys.problem(1)[:2],
        epochs=EPOCHS,
        batch_size=toys.ROWS // STEPS,
        distill_arguments={"epochs": EPOCHS, "keep_best": False},
        callbacks=callbacks,
        verbose=0,
    )
    _report(folder / "result.json", model, histories)


def shared_job(folder, kind, kill=()):
    """`kind` is "alone", "mirrored" or "worker". If a peer is lost, it exits with 3."""
    folder.mkdir(exist_ok=True)
    with choose_strategy(kind).scope():
        plain, images = toys.with_side_input()
        model = kc.ConstrainedModel.from_model(plain, "code", toys.every_constraint())
        optimizer = keras.optimizers.Adam(0.03, global_clipnorm=0.3)
        toys.compiled(model, optimizer=optimizer)
    x, y, relations = toys.problem()
    rows_read = []
    lazy = kc.LazyArray(
        images.shape,
        "float32",
        lambda rows: rows_read.append(len(rows)) or images[rows],
    )
    shared = {
        "relations": relations,
        "validation_data": ((images[:5], x[:5]), y[:5]),
        "batch_size": UNEVEN,
        "epochs": EPOCHS,
        "callbacks": [
            Witness(folder),
            Killer(*kill),
            keras.callbacks.TensorBoard(folder / "logs", write_graph=False),
            keras.callbacks.ModelCheckpoint(folder / "model.keras"),
            kc.Checkpoint(folder / "checkpoint", every_seconds=0),
        ],
        "verbose": 0,
    }
    try:
        first = model.fit((lazy, x), y, **shared)
        second = model.distill((lazy, x), y, output_weight=0, keep_best=False, **shared)
    except ConnectionError:
        sys.exit(3)
    outputs = model.predict((images, x), verbose=0).tolist()
    more = {"outputs": outputs, "most_rows_read": max(rows_read)}
    _report(folder / "result.json", model, [first, second], **more)


def choose_strategy(kind):
    if kind == "worker":
        return tf.distribute.MultiWorkerMirroredStrategy()
    if kind == "alone":
        return tf.distribute.get_strategy()
    cpu = tf.config.list_physical_devices("CPU")[0]
    halves = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(cpu, halves)
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


def without_relations(folder):
    """Keras's own data adapters, on two replicas; and what must be refused there."""
    x, y, relations = toys.problem()
    results = {}
    strategy = choose_strategy("mirrored")
    for name, scope in {"one": tf.distribute.get_strategy(), "two": strategy}.items():
        with scope.scope():
            model = toys.model()
        model.fit(x, y, UNEVEN, epochs=2, shuffle=False, verbose=0)
        results[name] = model.evaluate(x, y, 7, verbose=0)
    with strategy.scope():
        normalized = keras.Sequential(
            [toys.parts()[0], layers.BatchNormalization(momentum=0.1)]
        )
        parts = normalized, toys.parts()[1]
        model = toys.compiled(kc.ConstrainedModel(*parts))
    model.fit(x[np.argsort(x[:, 0])], y, 48, shuffle=False, verbose=0)
    served = keras.losses.get(toys.LOSS)(y, model.predict(x, verbose=0))
    results["normalized"] = model.evaluate(x, y, verbose=0)[0], float(np.mean(served))
    for name, wrap in {
        "outside": contextlib.nullcontext,
        "inside": strategy.scope,
    }.items():
        with wrap():
            model = kc.ConstrainedModel(*parts)
        try:
            toys.compiled(model).fit(x, y, verbose=0)
        except ValueError as error:
            results[name] = str(error)
    for name, make in {
        "steps_per_execution": lambda: toys.model(steps_per_execution=2),
        "gradient_accumulation_steps": lambda: toys.model(
            optimizer=keras.optimizers.SGD(gradient_accumulation_steps=2)
        ),
    }.items():
        with strategy.scope():
            model = make()
        try:
            model.fit(x, y, relations=relations, verbose=0)
        except ValueError as error:
            results[name] = str(error)
    (folder / "result.json").write_text(json.dumps(results))


def failing_on_chief(folder):
    from keras_constraints.backend.tensorflow.workers import Workers

    def read_damaged_file():
        return json.loads("{")

    try:
        Workers(choose_strategy("worker")).on_chief(read_damaged_file)
    except ValueError as error:
        found = {
            "error": [type(error).__name__, error.pos],
            "traceback": traceback.format_exc(),
        }
        folder.mkdir()
        (folder / "result.json").write_text(json.dumps(found))


def command(main, words, folder, kill=()):
    """Runs a command line, with a `Killer` among the callbacks of its run."""
    from keras_constraints.experiments.learners import GradientLearner

    train = GradientLearner.fit

    def train_until_killed(learner):
        learner.callbacks += [Witness(folder), Killer(*kill)]
        return train(learner)

    GradientLearner.fit = train_until_killed
    sys.exit(main([str(word) for word in words]))
