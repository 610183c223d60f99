"""Phase 1 learns from rows without a label, and phase 2 never leaves a collapse."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import toys
from keras import layers
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import keras_constraints as kc
from keras_constraints.models import phase_one

X, TRUTH, _ = toys.problem()
GROUPS = np.arange(toys.ROWS) // 4
RELATIONS = kc.Relations(toys.ROWS, groups=GROUPS)
# One row in each of the first three groups.
LABELLED = np.isin(np.arange(toys.ROWS), [0, 4, 8])
Y = np.where(LABELLED, TRUTH, -1)
COMMON = {"relations": RELATIONS, "batch_size": 8, "seed": 0, "verbose": 0}


def labels_trained_on(*data, **arguments):
    """The rows that reached the task loss, each with the labels that it had."""
    seen = {}

    class Spy(kc.ConstrainedModel):
        def compute_metrics(self, x, y, *others):
            for row, label in zip(x.numpy(), y.numpy(), strict=True):
                number = int((row == X).all(axis=1).argmax())
                seen.setdefault(number, set()).add(int(label))
            return super().compute_metrics(x, y, *others)

    model = toys.compiled(Spy(*toys.parts(), [kc.Equivalence()]), run_eagerly=True)
    # Before that, one batch builds the metrics.
    start = keras.callbacks.LambdaCallback(on_train_begin=lambda logs: seen.clear())
    model.fit(*data, callbacks=[start], **{**COMMON, **arguments})
    return seen, int(model.optimizer.iterations)


@pytest.mark.parametrize("as_dataset", [False, True])
def test_an_epoch_passes_over_all_rows_and_labels_reach_their_groups(as_dataset):
    dataset = tf.data.Dataset.from_tensor_slices((X, Y)).enumerate().shuffle(48, seed=0)
    seen, steps = labels_trained_on(*([dataset.batch(8)] if as_dataset else [X, Y]))
    assert steps == 6
    assert seen == {row: {TRUTH[row]} for row in range(12)}


def test_the_papers_sampling_visits_the_labelled_rows_alone():
    assert labels_trained_on(X, Y, sampling="paper") == ({0: {0}, 4: {1}, 8: {2}}, 1)
    with pytest.raises(ValueError, match='`sampling` must be "all" or "paper"'):
        toys.model().fit(X, Y, sampling="labelled")


def test_no_label_is_spread_through_a_group_that_is_in_doubt():
    y = np.where(np.arange(toys.ROWS) == 1, 2, Y)
    confidence = {"groups": np.where(GROUPS == 1, 0.9, 1.0)}
    relations = kc.Relations(toys.ROWS, groups=GROUPS, confidence=confidence)
    assert set(labels_trained_on(X, y, relations=relations)[0]) == {
        0,
        1,
        4,
        8,
        9,
        10,
        11,
    }


@pytest.mark.parametrize("missing", [-1, np.nan, None])
def test_each_way_to_say_no_label_trains_alike(missing):
    y = [label if label >= 0 else missing for label in Y]
    models = toys.model(), toys.model()
    models[0].fit(X, y, **COMMON)
    models[1].fit(X, TRUTH, labelled=LABELLED, **COMMON)
    assert toys.same_weights(*models, 1e-6)


def test_minus_one_is_a_number_in_regression():
    model = kc.ConstrainedModel(toys.parts()[0], layers.Dense(1))
    toys.compiled(model, loss="mse", metrics=[]).fit(X, Y, epochs=5, **COMMON)
    assert np.mean(model(X[16:])) < -0.5


def test_relations_between_unlabelled_rows_count_and_the_curves_tell(tmp_path):
    # Generated: a second alphabet, which no labelled row has.
    classes, second = np.arange(60) % 3, np.arange(60) >= 30
    x = np.eye(6, dtype="float32")[classes + 3 * second]
    y = np.where(np.arange(60) < 6, classes, -1)
    groups = [row % 30 if row % 30 >= 6 else None for row in range(60)]
    keras.utils.set_random_seed(0)
    encoder = layers.Dense(
        8, kernel_initializer=keras.initializers.RandomNormal(0, 0.05)
    )
    model = kc.ConstrainedModel(encoder, layers.Dense(3, "softmax"), [kc.Equivalence()])
    toys.compiled(model, loss=kc.SmoothedCrossentropy())
    arguments = {**COMMON, "relations": kc.Relations(60, groups=groups)}
    logs = model.fit(x, y, epochs=16, **arguments).history
    assert (np.argmax(model(x), axis=1) == classes).all()
    distances = logs["equivalence_violation"]
    assert distances[-1] < distances[0] / 2 and len(set(distances)) == 16
    assert len(logs["taught_changed"]) == 16 and max(logs["taught_changed"]) > 0.2

    board = keras.callbacks.TensorBoard(tmp_path, write_graph=False)
    logs = model.distill(x, y, epochs=1, callbacks=[board], **arguments).history
    assert logs["accuracy"] == [1] and logs["taught_changed"] == [0]
    events = {
        tag: float(tf.make_ndarray(found.Tensors(tag)[0].tensor_proto))
        for found in (EventAccumulator(str(p)).Reload() for p in tmp_path.iterdir())
        for tag in found.Tags()["tensors"]
    }
    assert events["epoch_accuracy"] == 1 and 0.8 <= events["epoch_taught_kept"] <= 1
    shares = [events[f"taught_shares/class_{number}"] for number in range(3)]
    assert shares == pytest.approx([1 / 3] * 3)


def test_phase_2s_accuracy_leaves_out_rows_without_any_label():
    model = toys.model(optimizer=keras.optimizers.SGD(0.0))
    answers, labelled = np.argmax(model(X), axis=1), np.arange(toys.ROWS) % 16 == 0
    history = model.distill(
        X, answers, labelled=labelled, teach=False, epochs=1, **COMMON
    )
    assert len(set(answers)) > 1 and history.history["accuracy"] == [1]


def test_an_order_acts_on_a_regressions_outputs_from_the_first_step():
    truth = X @ np.arange(1, 7, dtype="float32") / 10
    pairs = np.random.default_rng(0).integers(toys.ROWS, size=(300, 2))
    pairs = np.take_along_axis(pairs, truth[pairs].argsort(axis=1), axis=1)
    y = np.where(LABELLED, truth, np.nan)

    def broken(entails, **arguments):
        keras.utils.set_random_seed(0)
        model = kc.ConstrainedModel(layers.Dense(4), layers.Dense(1))
        toys.compiled(model, loss="mse", metrics=[])
        relations = kc.Relations(toys.ROWS, entails=entails)
        logs = model.fit(
            X, y, **{**COMMON, "relations": relations}, **arguments
        ).history
        return np.greater(*np.ravel(model(X))[pairs].T).mean(), logs

    assert broken(pairs, steps_per_epoch=1)[1]["order_loss"][0] > 0
    assert broken(pairs, epochs=20)[0] < 0.05 < 0.15 < broken(None, epochs=20)[0]


def test_early_stopping_waits_for_a_thousand_steps():
    model = toys.model(optimizer=keras.optimizers.SGD(0.0), steps_per_execution=100)
    first, _ = model.fit_and_distill(
        X,
        TRUTH,
        validation_data=(X, TRUTH),
        patience=1,
        steps_per_epoch=200,
        distill_arguments={"epochs": 1},
        **COMMON,
    )
    assert len(first.epoch) == 5


def test_a_short_run_shortens_the_delay_and_the_warm_up():
    assert phase_one._schedule(125, 20) == (125, 850)
    assert phase_one._schedule(6, 4) == (6, 12)
    assert phase_one._schedule(80, 1) == (10, pytest.approx(70 * 2 / 3))


@pytest.fixture(scope="module")
def trained():
    model = toys.model()
    model.fit(X, TRUTH, epochs=15, **COMMON)
    return model


def spoiling(model, change):
    def spoil(epoch, logs):
        model.encoder.set_weights(change(*model.encoder.get_weights()))

    return [keras.callbacks.LambdaCallback(on_epoch_end=spoil)]


def test_a_collapsed_phase_2_is_undone_without_validation_data(trained):
    before, y = trained.get_weights(), np.where(GROUPS < 6, TRUTH, -1)
    collapse = spoiling(trained, lambda kernel, bias: [0 * kernel, bias])
    with pytest.warns(UserWarning, match="collapsed.*phase 1 weights are kept"):
        history = trained.distill(X, y, epochs=1, callbacks=collapse, verbose=0)
    assert history.kept == "phase 1"
    assert all(map(np.array_equal, before, trained.get_weights()))


def test_a_phase_2_that_forgets_the_labels_is_undone(trained):
    forget = spoiling(trained, lambda kernel, bias: [-kernel, -bias])
    with pytest.warns(UserWarning, match="error on the labelled rows.*phase 1"):
        history = trained.distill(X, TRUTH, epochs=1, callbacks=forget, **COMMON)
    assert history.kept == "phase 1"


def test_unequal_classes_are_no_collapse_and_stay_unequal():
    random = np.random.default_rng(0)
    truth = np.repeat([0, 1, 2], [160, 28, 12])
    x = (3 * np.eye(6)[truth] + random.normal(0, 0.5, (200, 6))).astype("float32")
    y = np.where(np.isin(np.arange(200), [0, 2, 160, 162, 188, 190]), truth, -1)
    arguments = {"relations": kc.Relations(200, np.arange(200) // 2), "verbose": 0}
    model = toys.model(loss=kc.SmoothedCrossentropy())
    model.fit(x, y, epochs=40, **arguments)
    assert model.distill(x, y, **arguments).kept == "phase 2"
    assert (np.argmax(model(x), axis=1) == truth).mean() > 0.95


def test_a_model_with_one_answer_is_pointed_out():
    model = toys.model(optimizer=keras.optimizers.SGD(0.0))
    model.head.weights[1].assign([50, 0, 0])
    with pytest.warns(UserWarning, match="100% of the training rows one class"):
        model.distill(X, TRUTH, epochs=1, **COMMON)


def test_the_loss_of_a_rare_class_is_a_collapse():
    y = (GROUPS == 2).astype(int)
    model = kc.ConstrainedModel(
        toys.parts()[0], layers.Dense(1, "sigmoid"), [kc.Equivalence()]
    )
    toys.compiled(model, loss="binary_crossentropy").fit(X, y, epochs=30, **COMMON)
    collapse = spoiling(model, lambda kernel, bias: [0 * kernel, 0 * bias])
    with pytest.warns(UserWarning, match="collapsed"):
        model.distill(X, y, epochs=1, callbacks=collapse, **COMMON)
    assert (np.ravel(model(X)) > 0.5).sum() == 4


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_dataset_that_is_sorted_by_class_is_sampled_throughout(trained):
    rows = np.argsort(TRUTH, kind="stable").repeat(70)
    dataset = tf.data.Dataset.from_tensor_slices((X[rows], TRUTH[rows])).batch(1120)
    relations = kc.Relations(len(rows), GROUPS[rows])
    history = trained.distill(dataset, relations=relations, epochs=1, verbose=0)
    assert history.kept == "phase 2"


def test_validation_rows_without_a_label_are_not_scored(trained):
    held_out = X, np.where(GROUPS < 3, np.argmax(trained(X), axis=1), -1)
    model = toys.compiled(kc.ConstrainedModel(trained.encoder, trained.head))
    model.optimizer.learning_rate = 0.0
    history = model.fit(X, TRUTH, validation_data=held_out, verbose=0)
    assert history.history["val_accuracy"] == [1]


def test_labels_of_plus_and_minus_one_are_refused_under_a_loss_for_classes():
    with pytest.raises(ValueError, match="only -1 and 1"):
        toys.model().fit(X, np.where(TRUTH == 0, 1, -1), verbose=0)


def test_a_single_epoch_learns_from_unlabelled_rows_too():
    assert toys.model().fit(X, Y, **COMMON).history["consistency_loss"][0] > 0
