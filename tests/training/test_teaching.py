"""Phase 2 on rows without a label, and predictions that obey rules."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import keras_constraints as kc
from keras_constraints.solvers import teaching

# Generated: each item is written in two alphabets, and only one has any labels.
ITEMS, CLASSES = 30, 3
TRUTH = np.tile(np.arange(ITEMS) % CLASSES, 2)
SECOND = np.arange(2 * ITEMS) >= ITEMS
X = np.eye(2 * CLASSES, dtype="float32")[TRUTH + CLASSES * SECOND]
# As with words, a row has nothing of the other alphabet.
X *= np.random.default_rng(0).normal(1, 0.02, X.shape).astype("float32")
LABELLED = np.arange(2 * ITEMS) < 6
Y = np.where(LABELLED, TRUTH, -1)
# No labelled row is in a group, so the paper's phase 1 cannot reach the second one.
GROUPS = [None if row % ITEMS < 6 else row % ITEMS for row in range(2 * ITEMS)]
RELATIONS = kc.Relations(2 * ITEMS, groups=GROUPS)
COMMON = {"relations": RELATIONS, "labelled": LABELLED, "verbose": 0, "seed": 0}


def make(outputs=CLASSES, activation="softmax", loss=None, constraints=()):
    keras.utils.set_random_seed(0)
    dense = layers.Dense(8, kernel_initializer=keras.initializers.RandomNormal(0, 0.05))
    encoder = keras.Sequential([keras.Input(X.shape[1:]), dense])
    model = kc.ConstrainedModel(encoder, layers.Dense(outputs, activation), constraints)
    model.compile(keras.optimizers.Adam(0.05), loss or kc.SmoothedCrossentropy())
    return model


def after_phase_1():
    model = make(constraints=[kc.Equivalence(0.1)])
    model.fit(X, Y, steps_per_epoch=40, batch_size=6, sampling="paper", **COMMON)
    return model


def accuracy(model):
    return (np.argmax(model(X), axis=1) == TRUTH)[SECOND].mean()


def test_groups_without_any_label_teach_what_self_training_cannot():
    model = after_phase_1()
    start, head = model.get_weights(), model.head.get_weights()
    unrelated = {**COMMON, "relations": kc.Relations(len(X))}
    model.distill(X, Y, epochs=2, steps_per_epoch=20, batch_size=16, **unrelated)
    assert accuracy(model) < 0.7
    model.set_weights(start)
    history = model.distill(X, Y, epochs=2, steps_per_epoch=20, batch_size=16, **COMMON)
    assert accuracy(model) == 1
    assert history.history["equivalence_loss"][-1] > 0
    assert all(map(np.array_equal, head, model.head.get_weights()))


def test_a_dataset_is_taught_too():
    model = after_phase_1()
    dataset = tf.data.Dataset.from_tensor_slices((X, Y)).enumerate().shuffle(60, seed=0)
    model.distill(dataset.batch(16), epochs=10, **COMMON)
    assert accuracy(model) == 1


def test_teaching_resumes_within_an_epoch_with_the_labels_that_it_had(tmp_path):
    def interrupt(batch, logs):
        if batch == 1:
            raise KeyboardInterrupt

    def train(folder, *callbacks, **changes):
        model, checkpoint = make(), kc.Checkpoint(tmp_path / folder, every_seconds=0)
        model(X)
        own = {"callbacks": [checkpoint, *callbacks], "keep_best": False}
        model.distill(X, Y, epochs=2, batch_size=8, **own, **COMMON)
        return model.get_weights()

    with pytest.raises(KeyboardInterrupt):
        train("cut", keras.callbacks.LambdaCallback(on_train_batch_end=interrupt))
    assert all(map(np.array_equal, train("cut"), train("unbroken")))


def test_ordered_pairs_teach_a_regression():
    values = (TRUTH - 1).astype("float32")
    # Each row of the second alphabet lies between two labelled ones of its own value.
    pairs = [(row % 3, row) for row in range(ITEMS, 2 * ITEMS)]
    common = {
        **COMMON,
        "relations": kc.Relations(len(X), entails=pairs + [p[::-1] for p in pairs]),
        "steps_per_epoch": 60,
        "batch_size": 16,
    }
    model, y = make(1, None, "mse"), np.where(LABELLED, values, np.nan)
    model.fit(X, y, sampling="paper", **common)
    before = abs(np.ravel(model(X)) - values)[SECOND].mean()
    model.distill(X, y, epochs=1, **common)
    assert abs(np.ravel(model(X)) - values)[SECOND].mean() < 0.15 < before


def test_labels_that_cannot_be_taught_are_refused_only_if_teaching_was_asked_for():
    model = make(loss="mse", activation=None)
    with pytest.raises(ValueError, match="`teach=True` needs"):
        model.distill(X, Y * 1.0, teach=True, **COMMON)
    with pytest.warns(UserWarning, match="nothing to project"):
        model.distill(X, Y * 1.0, **COMMON)


@pytest.mark.parametrize(
    ("kind", "answers", "y", "expected"),
    [
        ("single_label", [[0.9, 0.1], [0.4, 0.6], [0.4, 0.6]], [[0]], [0]),
        ("single_label", [[0.1, 0.9], [0.6, 0.4], [0.6, 0.4]], [[0, 0]], [0, 1]),
        ("single_label", [[0.9], [0.4], [0.2]], [[0]], [1]),
        ("multi_label", [[0.9, 0.1], [0.4, 0.6], [0.4, 0.6]], [[0, 0]], [1, 0]),
        ("regression", [[1.0], [2.0], [6.0]], [[0]], [3]),
    ],
)
def test_a_group_follows_its_surest_row_in_the_form_of_y(kind, answers, y, expected):
    group, nobody = kc.Relations(3, groups=[0, 0, 0]), np.zeros(3, bool)
    labels, _ = teaching.reconciled_labels(
        np.array(answers), kind, group, np.array(y * 3), nobody
    )
    np.testing.assert_allclose(labels, [expected] * 3)


def test_the_least_sure_fifth_of_each_class_is_left_out():
    labels = np.repeat([0, 1, 2], [10, 5, 2])[:, None]
    confidence = np.r_[np.linspace(0.9, 1, 10), np.linspace(0.5, 0.6, 5), 0.4, 0.4]
    kept = teaching.surest(labels, confidence, "single_label")
    assert np.flatnonzero(~kept).tolist() == [0, 1, 10]


RULES = kc.Relations(
    len(X), groups=GROUPS, entails=[(0, 1), (1, 2), (2, 0)], excludes=[(3, 4)]
)


@pytest.mark.parametrize("from_logits", [False, True])
def test_predict_with_relations_obeys_them(from_logits):
    loss = keras.losses.BinaryCrossentropy(from_logits)
    model = make(1, None if from_logits else "sigmoid", loss)
    model.encoder.set_weights([30 * w for w in model.encoder.get_weights()])
    alone, together = (model.predict(X, verbose=0, relations=r) for r in (None, RULES))
    as_probability = keras.ops.sigmoid if from_logits else np.asarray
    expected = kc.reconcile(np.asarray(as_probability(alone)), RULES)
    np.testing.assert_allclose(as_probability(together), expected, atol=1e-6)
    assert abs(together - alone).max() > 0.05
    assert together[5] == alone[5] and together.dtype == alone.dtype
    with pytest.raises(ValueError, match="describes 3 rows, but `x` has 60"):
        model.predict(X, verbose=0, relations=kc.Relations(3))


def test_the_audit_and_tensorboard_lead_with_the_broken_rules(tmp_path):
    model = make(1, "sigmoid", "binary_crossentropy")
    model.optimizer.learning_rate = 0.0
    logger = kc.AuditLogger(tmp_path, X, RULES)
    model.fit(X, TRUTH % 2, callbacks=[logger], verbose=0)
    yes = np.ravel(model(X)) > 0.5
    broken = {
        "equivalent": (yes[6:ITEMS] != yes[ITEMS + 6 :]).sum(),
        "entails": (yes[:3] > yes[[1, 2, 0]]).sum(),
        "excludes": int(yes[3] and yes[4]),
    }
    found = kc.audit(model, X, RULES)
    assert {name: rule.alone for name, rule in found.rules.items()} == broken
    assert [(r.count, r.reconciled) for r in found.rules.values()] == [
        (24, 0),
        (3, 0),
        (1, 0),
    ]
    (first, second), _ = found.rules["equivalent"].worst[0]
    assert yes[first] != yes[second] and abs(first - second) == ITEMS
    assert str(found).startswith("Rules that the answers break:\n  equivalent: ")
    events = EventAccumulator(str(tmp_path / "validation")).Reload()
    logged = {
        tag: tf.make_ndarray(events.Tensors(tag)[0].tensor_proto)
        for tag in events.Tags()["tensors"]
    }
    assert logged["answers/broken_rules_alone"] == sum(broken.values())
    assert logged["answers/broken_rules_reconciled"] == 0
    assert f"row {first} / row {second}" in logged["answers/worst"].item().decode()


def test_smoothed_crossentropy_is_the_stock_loss_on_one_hot_labels():
    scores, y = np.random.default_rng(0).normal(size=(4, 3)), np.array([0, 2, 1, -1])
    stock = keras.losses.CategoricalCrossentropy(True, 0.1, reduction=None)
    loss = kc.SmoothedCrossentropy(
        0.1, from_logits=True, ignore_class=-1, reduction=None
    )
    loss = keras.losses.deserialize(keras.losses.serialize(loss))
    expected = [*stock(np.eye(3)[y[:3]], scores[:3]), 0]
    np.testing.assert_allclose(loss(y, scores), expected, rtol=1e-6)


def test_bounds_by_a_few_labelled_rows_hold_the_others_in_phase_1():
    values, pairs = TRUTH - 1.0, [(row % 3, row) for row in range(ITEMS, 2 * ITEMS)]
    relations = kc.Relations(len(X), entails=pairs + [p[::-1] for p in pairs])
    model = make(1, None, "mse")
    model.fit(
        X,
        values,
        steps_per_epoch=300,
        batch_size=16,
        **COMMON | {"relations": relations},
    )
    assert abs(np.ravel(model(X)) - values)[SECOND].mean() < 0.2
