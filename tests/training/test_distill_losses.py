"""Phase 2 under the losses, weights and optimizers that users bring."""

import keras
import numpy as np
import pytest
import toys
from keras import layers, ops

import keras_constraints as kc

X, Y, RELATIONS = toys.problem()
QUIET = {"relations": RELATIONS, "verbose": 0, "batch_size": 48, "seed": 0}
ONLY_TASK = {"embedding_weight": 0, "output_weight": 0, "teach": False, "epochs": 1}


def binary_hinge(y, scores):
    return ops.mean(ops.relu(1 - y * scores), axis=-1)


def smoothed(y, probabilities):
    return keras.losses.sparse_categorical_crossentropy(y, probabilities)


def output_gap(activation, loss, y, **arguments):
    encoder, _ = toys.parts()
    model = kc.ConstrainedModel(
        encoder, layers.Dense(3, activation), [kc.Equivalence()], **arguments
    )
    model.compile("sgd", loss)
    history = model.distill(X, y, epochs=1, **QUIET).history
    return history["output_match_loss"][0]


def test_the_kind_of_output_does_not_depend_on_what_the_loss_is_called():
    signs = 2.0 * np.eye(3)[Y] - 1
    squared = output_gap(None, "mse", signs)
    assert output_gap(None, binary_hinge, signs) == pytest.approx(squared)
    stock = output_gap("softmax", toys.LOSS, Y)
    assert output_gap("softmax", smoothed, Y) == pytest.approx(stock)
    on_logits = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    assert output_gap(None, on_logits, Y) == pytest.approx(stock, rel=1e-3)
    # Keras clips such outputs, so they must not make a NaN here either.
    assert np.isfinite(output_gap(None, "binary_crossentropy", np.eye(3)[Y]))


class OwnLoss(kc.ConstrainedModel):
    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None):
        return 3 * ops.mean(smoothed(y, y_pred))


def test_an_overridden_compute_loss_is_the_task_loss_and_learns_no_placeholder():
    model = OwnLoss(*toys.parts(), [kc.Equivalence()])
    model.compile("sgd")
    expected = 3 * np.mean(smoothed(Y, model(X)))
    history = model.distill(X, Y, **ONLY_TASK, **QUIET).history
    assert history["task_loss"] == pytest.approx([expected], rel=1e-5)

    labelled, ended = np.arange(toys.ROWS) < 12, []
    for x in (X, np.where(labelled[:, None], X, -X)):
        ended.append(OwnLoss(*toys.parts(), [kc.Equivalence()]))
        ended[-1].compile("sgd")
        ended[-1].distill(x, Y, labelled=labelled, **ONLY_TASK, **QUIET)
    assert toys.same_weights(*ended, tolerance=1e-7)


def test_the_task_loss_is_a_mean_over_the_labelled_rows_however_few():
    model, labelled = toys.model(), np.arange(toys.ROWS) % 8 == 0
    expected = np.mean(smoothed(Y[labelled], model(X[labelled])))
    history = model.distill(X, Y, labelled=labelled, **ONLY_TASK, **QUIET).history
    assert history["task_loss"] == pytest.approx([expected], rel=1e-5)


def test_with_averaged_weights_both_phases_keep_those_that_were_validated():
    optimizer = keras.optimizers.Adam(0.1, use_ema=True, ema_momentum=0.7)
    model = toys.model([kc.Equivalence(0.01)], optimizer=optimizer)
    scores = []
    at_start = keras.callbacks.LambdaCallback(
        on_train_begin=lambda logs: scores.append(model.evaluate(X, Y, verbose=0)[0])
    )
    first, second = model.fit_and_distill(
        X,
        Y,
        validation_data=(X, Y),
        epochs=3,
        monitor="val_loss",
        callbacks=[keras.callbacks.SwapEMAWeights(), at_start],
        distill_arguments={"epochs": 3},
        **QUIET,
    )
    assert scores[1] == pytest.approx(min(first.history["val_loss"]), rel=1e-5)
    assert second.kept == "phase 2"
    best = min(second.history["val_loss"])
    assert model.evaluate(X, Y, verbose=0)[0] == pytest.approx(best, rel=1e-5)


def test_validation_split_holds_out_the_same_rows_in_both_phases():
    split, given = toys.model(), toys.model()
    arguments = {**QUIET, "epochs": 1, "distill_arguments": {"epochs": 1}}
    found = split.fit_and_distill(X, Y, validation_split=0.25, **arguments)
    arguments["relations"] = RELATIONS.subset(np.arange(36))
    expected = given.fit_and_distill(
        X[:36], Y[:36], validation_data=(X[36:], Y[36:]), **arguments
    )
    assert [h.history for h in found] == [h.history for h in expected]
    assert toys.same_weights(split, given)
