"""A wrapped model whose head ends in rules keeps them, whatever else is done to it."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from label_problems import obeys

import keras_constraints as kc
from keras_constraints.solvers import teaching

ROWS = 80
RULES = {"entails": [(0, 1), (1, 2)], "excludes": [(1, 3)]}
X = np.random.default_rng(0).normal(size=(ROWS, 5)).astype("float32")
GROUPS = np.arange(ROWS) // 2


def network(activation, last):
    keras.utils.set_random_seed(0)
    inputs = keras.Input((5,))
    code = layers.Dense(8, name="code")(inputs)
    return keras.Model(inputs, last(layers.Dense(4, activation)(code)))


def served_in_groups(model, path):
    model.export(path, verbose=False)
    loaded = tf.saved_model.load(path)
    return loaded.serve_groups(X, GROUPS.astype(str))


def test_the_heads_rules_hold_together_with_those_between_rows(tmp_path, monkeypatch):
    rules, taught, original = kc.LabelRules(**RULES), [], teaching.reconciled_labels
    model = kc.ConstrainedModel.from_model(network("sigmoid", rules), "code")
    model.compile("adam", "binary_crossentropy")
    y, labelled = rules.graph.enforce(X[:, :4]) > 0.5, np.arange(ROWS) < 2
    y[0] = y[1] = True, True, True, False
    # Row 0's first label is passed on to row 2, whose other labels must follow.
    relations = kc.Relations(ROWS, GROUPS, entails=[(0, 2, 0, 0), (4, 6, 2, 0)])

    def recording(*args):
        taught.append(original(*args))
        return taught[-1]

    monkeypatch.setattr(teaching, "reconciled_labels", recording)
    options = {"relations": relations, "labelled": labelled, "epochs": 1, "verbose": 0}
    model.distill(X, y, keep_best=False, **options)
    assert obeys(taught[0][0], RULES).all()
    assert taught[0][0][3].tolist() == [True, True, True, False]

    together = model.predict(X, relations=relations, verbose=0)
    assert obeys(together, RULES).all() and together[4, 2] <= together[6, 0] + 1e-6
    assert np.array_equal(together[::2], together[1::2])
    assert obeys(served_in_groups(model, tmp_path), RULES).all()
    broken = kc.audit(model, X, relations).rules["label_rules"]
    assert (broken.count, broken.alone) == (3 * ROWS, 0)


def test_the_audit_counts_what_a_model_without_the_layer_breaks():
    model, rules = network("sigmoid", lambda scores: scores), kc.LabelRules(**RULES)
    said = model.predict(X, verbose=0) > 0.5
    expected = (said[:, :2] & ~said[:, 1:3]).sum() + (said[:, 1] & said[:, 3]).sum()
    broken = kc.audit(model, X, rules).rules["label_rules"]
    assert broken.alone == expected > 0 and broken.reconciled == 0
    assert obeys(kc.reconcile(said, rules) > 0.5, RULES).all()


def test_fine_and_coarse_agree_after_pooling(tmp_path):
    parents = np.array([0, 0, 1, 1])
    plain = network("softmax", kc.CoarseClasses(parents))
    model = kc.ConstrainedModel.from_model(plain, "code", [kc.Equivalence()])
    loss = keras.losses.SparseCategoricalCrossentropy(ignore_class=-1)
    model.compile("adam", [loss, loss])
    fine, relations = GROUPS % 4, kc.Relations(ROWS, GROUPS)
    y = np.where(GROUPS < 4, fine, -1), parents[fine]
    assert np.isfinite(model.fit(X, y, relations=relations, verbose=0).history["loss"])
    means = [p[::2] + p[1::2] for p in model.predict(X, verbose=0)]
    assert (parents[means[0].argmax(axis=1)] != means[1].argmax(axis=1)).any()
    together = model.predict(X, relations=relations, verbose=0)
    for fine, coarse in together, served_in_groups(model, tmp_path):
        assert np.array_equal(parents[np.argmax(fine, 1)], np.argmax(coarse, 1))
