from dataclasses import replace

import keras
import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict

import keras_constraints as kc
from keras_constraints.classification import heads, proposals, solver
from keras_constraints.classification.classifier import (
    activate,
    head_scores,
    to_logits,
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
    targets = np.eye(classes, dtype="float32")[y]
    return Rows(x.astype("float32"), targets, y >= 0, kc.Relations(count))


def few(rows, count):
    labelled = np.arange(len(rows.vectors)) < count
    return Rows(
        rows.vectors, rows.targets * labelled[:, None], labelled, rows.relations
    )


def solution(train, validation, relations=None, multi_label=False):
    train = replace(train, relations=relations or train.relations)
    solver = Solver(train, validation, multi_label=multi_label, seed=0)
    return solver.teach(train.relations)


def solved(*arguments):
    return solution(*arguments).classifier


def accuracy(classifier, rows):
    return np.mean(classifier.scores(rows.vectors).argmax(1) == rows.targets.argmax(1))


def test_the_heads_are_scikit_learns():
    rows = blobs(120, 1, noise=2)
    x, y, everyone = rows.vectors / 10, rows.targets, np.arange(120)
    head = heads.linear_head(x, y, 0.5, False)
    expected = LogisticRegression(C=2, tol=1e-6).fit(x, y.argmax(1)).predict_proba(x)
    found = activate(x @ head[:-1] + head[-1], False)
    np.testing.assert_allclose(found, expected, atol=5e-3)

    # With repeated rows, fewer centres lose nothing.
    x[110:], y[110:] = x[:10], y[:10]
    ridge = KernelRidge(alpha=0.2, kernel="rbf", gamma=0.5)
    logits = to_logits(y, False)
    expected = ridge.fit(x, logits - logits.mean(0)).predict(x) + logits.mean(0)
    unseen = cross_val_predict(ridge, x, y - y.mean(0), cv=LeaveOneOut()) + y.mean(0)
    for centres, tolerance in (everyone, 1e-3), (everyone[:110], 0.1):
        fitter = heads.Heads(x, everyone >= 0, centres, 0.2)
        found = head_scores(x, x[centres], fitter.fit(y, False)[0])
        np.testing.assert_allclose(found, expected, atol=tolerance)
        np.testing.assert_allclose(fitter.leave_one_out(y), unseen, atol=tolerance)


def test_unlabelled_rows_help_and_their_groups_help_more():
    train, validation, test = (blobs(n, n, noise=2) for n in (400, 40, 2000))
    relations = kc.Relations(400, groups=np.arange(400) % 40)
    alone, taught, grouped = (
        accuracy(solved(rows, validation, among), test)
        for rows, among in [
            (train[np.arange(12)], None),
            (few(train, 12), None),
            (few(train, 12), relations),
        ]
    )
    assert alone < taught < grouped - 0.02


def test_operations_tell_the_teacher_what_the_vectors_do_not():
    train, validation, test = (blobs(n, n, noise=3) for n in (400, 40, 2000))
    tags = [[f"step {label}"] for label in train.targets.argmax(1)]
    without, with_tags = (
        accuracy(solved(few(train, 12), validation, relations), test)
        for relations in (None, kc.Relations(400, operations=tags))
    )
    assert with_tags > without + 0.05


def test_wrong_pairs_are_dropped_unless_they_are_declared_certain():
    train, validation, test = (blobs(n, n, noise=0.5) for n in (200, 40, 200))
    wrong = [(row, row + 1) for row in range(8, 200, 2)]
    for stated, kept in (0.6, False), (None, False), (1, True):
        relations = kc.Relations(200, equivalent=wrong, confidence=stated)
        found = solution(few(train, 8), validation, relations)
        assert (found.screening.kept == kept).all()
        assert kept or accuracy(found.classifier, test) > 0.99


@pytest.mark.parametrize("multi_label", [False, True])
def test_misplaced_rows_count_less_and_their_groups_still_help(multi_label):
    train, validation, test = (blobs(n, n, noise=2) for n in (400, 120, 2000))
    groups, moved = np.arange(400) % 40, np.arange(320, 400)
    groups[moved] = (groups[moved] + 1) % 40
    alone, grouped = (
        solution(few(train, 12), validation, among, multi_label)
        for among in (None, kc.Relations(400, groups=groups))
    )
    assert accuracy(grouped.classifier, test) > accuracy(alone.classifier, test) + 0.03
    doubt = grouped.screening.doubt
    assert doubt[moved].mean() > 2 * doubt[:320].mean()


@pytest.mark.parametrize("num_validation", [0, 300])
@pytest.mark.parametrize("exact", [True, False])
def test_scores_mean_what_they_say_on_new_and_taught_rows(
    num_validation, exact, monkeypatch
):
    if not exact:
        for name in "MAX_EXACT", "MIN_CENTRES", "MAX_CENTRES":
            monkeypatch.setattr(solver, name, 300)
    train, test = (blobs(n, n, noise=1.3, classes=40) for n in (800, 4000))
    model = solved(few(train, 200), blobs(300, 3, 1.3, 40)[np.arange(num_validation)])
    for rows in test, train[np.arange(200, 800)]:
        answers = model.predict(rows.vectors)
        wrong = answers.argmax(axis=1) != rows.targets.argmax(axis=1)
        assert 0.2 < wrong.mean() < 0.7
        assert answers.max(axis=1).mean() == pytest.approx(1 - wrong.mean(), abs=0.08)
        assert np.mean(answers.max(axis=1)[wrong] > 0.9) < 0.1


def test_validation_rows_tell_the_shares_that_balanced_labels_hide():
    def skewed(rows):
        return rows[rows.targets[:, 0] + (np.arange(len(rows.targets)) % 40 < 4) > 0]

    train, balanced = blobs(20, 1, noise=4), blobs(800, 2, noise=4)
    test = skewed(blobs(4000, 3, noise=4))
    told, untold = (solved(train, rows) for rows in (skewed(balanced), balanced))
    assert accuracy(told, test) > accuracy(untold, test) + 0.1


def test_one_row_of_each_class_is_enough():
    train = blobs(40, 1)
    model = solved(few(train, 4), train[np.arange(0)])
    assert accuracy(model, blobs(200, 2)) > 0.8 and model.least_familiarity == 0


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


def test_searching_by_cluster_finds_nearly_the_same_pairs(monkeypatch):
    rows = blobs(2000, 1, classes=40)
    exact = {*map(tuple, propose_pairs(rows.vectors, [None] * 2000)[0])}
    monkeypatch.setattr(proposals, "EXACT_ROWS", 100)
    monkeypatch.setattr(proposals, "CLUSTER_ROWS", 50)
    found = {*map(tuple, propose_pairs(rows.vectors, [None] * 2000)[0])}
    assert len(found & exact) > 0.95 * max(len(found), len(exact))
