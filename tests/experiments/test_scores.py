"""Accuracy follows the compiled loss, whatever the form of the labels."""

import contextlib

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers, losses

import keras_constraints as kc
from keras_constraints import experiments
from keras_constraints.backend.tensorflow.workers import Workers
from keras_constraints.experiments import inspection, reports
from keras_constraints.experiments.learners import Attempt, GradientLearner
from keras_constraints.experiments.scoring import find_mistakes, score

CLASSES = np.arange(12) % 3
ONE_HOT, YES = np.eye(3)[CLASSES], (CLASSES > 0) * 1.0
SEVERAL = np.c_[CLASSES > 0, CLASSES > 1] * 1.0


def task_of(logits, y, activation, loss, **more):
    """Its model's input is its answer, but for the head's activation."""
    x = np.float32(logits).reshape(len(logits), -1)
    split = experiments.Split(x, y, kc.Relations(len(x)))
    width = x.shape[1]

    def build():
        dense = layers.Dense(width, kernel_initializer="identity")
        encoder = keras.Sequential([keras.Input((width,)), dense])
        head = keras.Sequential([keras.Input((width,)), layers.Activation(activation)])
        return encoder, head

    return experiments.Task(
        name="given answers",
        train=split,
        validation=split,
        test=None,
        build=build,
        compile=lambda model, steps: model.compile("sgd", loss, metrics=["accuracy"]),
        constraints=lambda weight, project: [],
        epochs=2,
        distill_epochs=1,
        **more,
    )


def answered(task, folder):
    where = folder, Workers(tf.distribute.get_strategy()), contextlib.ExitStack()
    method, relations = experiments.METHODS["baseline"], task.train.relations
    learner = GradientLearner(Attempt(task, method, relations, None, 0, *where))
    task.compile(learner.model, 1)
    return learner.predict(task.validation)


@pytest.mark.parametrize(
    ("logits", "y", "activation", "loss"),
    [
        (ONE_HOT, ONE_HOT, "softmax", "categorical_crossentropy"),
        (ONE_HOT, 0.3 + 0.1 * ONE_HOT, "softmax", "kl_divergence"),
        (ONE_HOT - 5, ONE_HOT, None, losses.CategoricalCrossentropy(True)),
        (ONE_HOT - 5, ONE_HOT, None, "categorical_hinge"),
        (ONE_HOT, pd.Series(CLASSES, range(12, 0, -1)), "softmax", "crossentropy"),
        (YES - 0.5, YES, "sigmoid", "binary_crossentropy"),
        (YES - 0.5, 0.1 + 0.8 * YES, "sigmoid", "binary_crossentropy"),
        (0.2 * YES - 0.1, YES[:, None] > 0, None, losses.BinaryCrossentropy(True)),
        (0.2 * YES - 0.1, np.int64(2 * YES - 1), None, "hinge"),
        (SEVERAL - 0.5, SEVERAL, "sigmoid", "binary_crossentropy"),
        (CLASSES - 0.7, CLASSES - 1.0, None, "mse"),
        (3 * CLASSES - 0.7, 3 * CLASSES - 1.0, None, "mse"),
    ],
)
def test_one_wrong_answer_in_twelve(logits, y, activation, loss, tmp_path):
    task = task_of(logits[[2, *range(1, 12)]], y, activation, loss)
    outputs = answered(task, tmp_path)
    assert score(task, outputs, task.validation) == {"accuracy": 11 / 12}
    worst = find_mistakes(task, task.validation, outputs)["worst"]
    assert [case["id"] for case in worst] == ["0"]
    assert worst[0]["label"] != worst[0]["prediction"]


@pytest.mark.parametrize("none", [-1, np.nan])
def test_rows_without_a_label_are_not_scored(none, tmp_path):
    y = np.where(np.arange(12) < 6, CLASSES, none)
    task = task_of(ONE_HOT, y, "softmax", "sparse_categorical_crossentropy")
    assert score(task, answered(task, tmp_path), task.validation) == {"accuracy": 1}


def test_runs_and_ensembles_are_scored_alike(tmp_path, monkeypatch):
    monkeypatch.setattr(reports, "render", lambda *_, **__: "")
    monkeypatch.setattr(inspection, "embedding_map", lambda *_: {})
    loss = losses.BinaryCrossentropy(True)
    task = task_of(0.6 * YES - 0.3, YES, None, loss, export=lambda *_: None)
    # The second call has only the stored outputs.
    for _ in range(2):
        found = experiments.compare(task, tmp_path, ["baseline"], 1, verbose=False)
        baseline = found["methods"]["baseline"]
        assert baseline["validation"]["accuracy"]["mean"] == 1
        assert baseline["ensemble"]["validation"]["accuracy"] == 1


def test_labels_that_cannot_be_scored_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"`train.y` holds 'cat'. .*`label_names`"):
        task_of(ONE_HOT, np.array(["cat", "dog", "eel"])[CLASSES], "softmax", "ce")
    with pytest.raises(ValueError, match=r"fractions such as 0\.25.*`correct`"):
        answered(task_of(CLASSES, CLASSES + 0.25, None, "mse"), tmp_path)
    with pytest.raises(ValueError, match=r"holds -1\.0, which is no class.*`labelled`"):
        answered(task_of(YES, CLASSES - 1.0, "sigmoid", "bce"), tmp_path)
