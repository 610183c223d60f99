import keras
import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

import keras_constraints as kc
from keras_constraints.classification import heads
from keras_constraints.classification.classifier import (
    activate,
    head_scores,
)
from keras_constraints.classification.decisions import (
    choose_thresholds,
    chosen_labels,
    confidence,
)
from keras_constraints.classification.proposals import propose_pairs
from keras_constraints.classification.recipe import f1_of_sets
from keras_constraints.classification.solver import Rows, Solver
from keras_constraints.experiments import Split


def blobs(count, seed, noise=1.0, classes=4, width=20):
    centres = np.random.default_rng(0).normal(size=(classes, width))
    y = np.arange(count) % classes
    x = centres[y] + np.random.default_rng(seed).normal(0, noise, (count, width))
    return Rows(x.astype("float32"), np.eye(classes, dtype="float32")[y], y >= 0)


def few(rows, count):
    labelled = np.arange(len(rows.vectors)) < count
    return Rows(rows.vectors, rows.targets * labelled[:, None], labelled)


def solved(train, validation, relations=None, **options):
    solver = Solver(train, validation, relations, multi_label=False, seed=0, **options)
    solver.fit()
    solver.teach()
    return solver.classifier


def accuracy(classifier, rows):
    return np.mean(classifier.scores(rows.vectors).argmax(1) == rows.targets.argmax(1))


def test_the_heads_are_scikit_learns():
    rows = blobs(120, 1, noise=2)
    x, y, everyone = rows.vectors / 10, rows.targets, np.arange(120)
    (head,) = heads.logistic_heads(x, y, 21, [0.5], False)
    expected = LogisticRegression(C=2, tol=1e-6).fit(x, y.argmax(1)).predict_proba(x)
    found = activate(x @ head[:-1] + head[-1], False)
    np.testing.assert_allclose(found, expected, atol=5e-3)

    # With repeated rows, fewer centres lose nothing.
    x[110:] = x[:10]
    weights = np.where(everyone % 3, 1, 0.1).astype("float32")
    ridge = KernelRidge(alpha=2, kernel="rbf", gamma=0.5).fit(x, y - 0.25, weights)
    for centres in everyone, everyone[:110]:
        (head,) = heads.kernel_heads(x, y, weights, centres, [2])
        found = head_scores(x, x[centres], head)
        np.testing.assert_allclose(found, ridge.predict(x) + 0.25, atol=1e-4)


def test_unlabelled_rows_help_and_their_groups_help_more():
    train, validation, test = (blobs(n, n, noise=2) for n in (400, 40, 2000))
    relations = kc.Relations(400, groups=np.arange(400) % 40)
    alone, taught, grouped = (
        accuracy(solved(rows, validation, among), test)
        for rows, among in [
            (train[:12], None),
            (few(train, 12), None),
            (few(train, 12), relations),
        ]
    )
    assert alone + 0.02 < taught < grouped - 0.02


def test_operations_tell_the_teacher_what_the_vectors_do_not():
    train, validation, test = (blobs(n, n, noise=3) for n in (400, 40, 2000))
    tags = [[f"step {label}"] for label in train.targets.argmax(1)]
    without, with_tags = (
        accuracy(solved(few(train, 12), validation, relations), test)
        for relations in (None, kc.Relations(400, operations=tags))
    )
    assert with_tags > without + 0.05


def test_doubtful_pairs_that_are_wrong_are_dropped():
    train, validation, test = (blobs(n, n, noise=0.5) for n in (200, 40, 200))
    wrong = [(0, row) for row in range(8, 200) if row % 4]
    trusted, doubted = (
        accuracy(solved(few(train, 8), validation, relations), test)
        for relations in (
            kc.Relations(200, equivalent=wrong),
            kc.Relations(200, equivalent=wrong, confidence=0.6),
        )
    )
    assert doubted > 0.99 > trusted


def test_without_validation_rows_the_training_rows_decide():
    train = blobs(80, 1)
    assert accuracy(solved(few(train, 40), train[:0]), blobs(200, 2)) > 0.9


@pytest.mark.parametrize("ops", [np, keras.ops])
@pytest.mark.parametrize(
    ("multi_label", "at_least_one", "expected", "scores"),
    [
        (False, False, [[0, 1, 0], [1, 0, 0]], [0.9, 0.3]),
        (True, False, [[1, 1, 0], [0, 0, 0]], [0.6, 0.7]),
        (True, True, [[1, 1, 0], [1, 0, 1]], [0.6, 0.3]),
    ],
)
def test_arrays_and_tensors_get_the_same_labels(
    ops, multi_label, at_least_one, expected, scores
):
    probabilities = ops.array([[0.6, 0.9, 0.5], [0.3, 0.1, 0.3]])
    chosen = chosen_labels(probabilities, multi_label, at_least_one, ops)
    np.testing.assert_array_equal(chosen, expected)
    np.testing.assert_allclose(confidence(probabilities, chosen, ops), scores, 1e-6)


def test_thresholds_undo_a_model_that_is_too_shy():
    rng = np.random.default_rng(0)
    truth = rng.random((2, 3000, 5)) < 0.2
    shyness = np.array([2, 2, 2, 2, 0])
    logits = 3 * (truth - 0.5) + rng.normal(size=truth.shape) - shyness
    thresholds = choose_thresholds(activate(logits[0], True), truth[0], False)
    np.testing.assert_allclose(thresholds, 0.4 - shyness, atol=0.5)

    split = Split(None, truth[1].astype(float), kc.Relations(3000))
    before, after = (
        f1_of_sets(activate(logits[1] - shift, True), split, lambda p: p > 0.5)
        for shift in (0, thresholds)
    )
    assert after["f1_micro"] > before["f1_micro"] + 0.1
    for average in "micro", "macro":
        expected = f1_score(truth[1], logits[1] > thresholds, average=average)
        assert after[f"f1_{average}"] == pytest.approx(expected)


@pytest.mark.parametrize("noise", [1, 2.5])
def test_a_proposals_confidence_is_about_the_share_that_are_right(noise):
    rows = blobs(1200, 1, noise)
    y = rows.targets.argmax(1)
    pairs, sure = propose_pairs(rows.vectors, [*y[:400], *[None] * 800])
    assert len(pairs) > 300 and (pairs >= 400).any(axis=1).all()
    assert sure.mean() == pytest.approx(np.equal(*y[pairs].T).mean(), abs=0.08)
