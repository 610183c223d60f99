"""Constraints that are given no weight."""

import json

import keras
import numpy as np
import pytest
import toys
from keras import layers

import keras_constraints as kc

X, Y, RELATIONS = toys.problem()
# Each row has one possible partner, and one batch holds all rows.
PARTNER = np.arange(toys.ROWS) ^ 1
PAIRS = kc.Relations(toys.ROWS, groups=np.arange(toys.ROWS) // 2)
ONE_BATCH = {"batch_size": toys.ROWS, "verbose": 0, "seed": 0}
SMALL_BATCHES = {"relations": RELATIONS, "batch_size": 16, "verbose": 0, "seed": 0}


@pytest.fixture(scope="module")
def learned():
    """The weights of an encoder and a head that have learned the task."""
    plain = toys.compiled(keras.Sequential(toys.parts()))
    plain.fit(X, Y, epochs=15, batch_size=toys.ROWS, verbose=0)
    return [part.get_weights() for part in plain.layers]


def starting_from(learned, constraints, rate=0.0, **arguments):
    model = toys.model(constraints, optimizer=keras.optimizers.SGD(rate), **arguments)
    model.encoder.set_weights(learned[0])
    model.head.set_weights(learned[1])
    return model


def losses(scores):
    """The task loss, and that of the mean answer."""
    scores = np.asarray(scores)
    rows = np.arange(len(Y))
    return -np.log(scores[rows, Y]).mean(), -np.log(scores.mean(0)[Y]).mean()


def unrelated_distance(codes):
    return np.mean([np.square(a - b).sum() for a in codes for b in codes])


def test_each_weight_is_a_share_of_the_gain_over_the_penaltys_unit(learned):
    kinds = kc.Equivalence, kc.Entailment, kc.Operations
    model = starting_from(learned, [kind(project=False) for kind in kinds])
    logs = model.fit(X, Y, relations=RELATIONS, **ONE_BATCH).history
    codes, (actual, blind) = model.encoder(X).numpy(), losses(model(X))
    shares = {
        "equivalence_weight": 0.7 / unrelated_distance(codes),
        "entailment_weight": 0.3 / np.abs(codes).sum(1).mean(),
        "operations_weight": 0.3 / (2 * np.log(2)),
    }
    assert blind - actual > 0.1
    for name, share in shares.items():
        assert logs[name] == pytest.approx([share * (blind - actual)], 1e-4)


def test_a_step_is_that_of_the_logged_weight_as_a_fixed_one(learned):
    model = starting_from(learned, [kc.Equivalence()], rate=0.5)
    logs = model.fit(X, Y, relations=PAIRS, **ONE_BATCH).history
    [weight] = logs.pop("equivalence_weight")
    fixed = starting_from(learned, [kc.Equivalence(weight)], rate=0.5)
    expected = fixed.fit(X, Y, relations=PAIRS, **ONE_BATCH).history
    assert logs == {name: pytest.approx(one, 1e-5) for name, one in expected.items()}
    assert logs["equivalence_loss"][0] > 0.01
    assert toys.same_weights(model, fixed, 1e-6)


class Rescaled(kc.ConstrainedModel):
    """Its loss has another scale and origin, and leaves out `self.losses`."""

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None):
        each = keras.losses.sparse_categorical_crossentropy(y, y_pred)
        return 100 * keras.ops.mean(each) - 500


def test_the_scale_of_the_loss_and_of_the_embeddings_does_not_matter():
    def trained(kind, factor, rate):
        encoder, head = toys.parts()
        encoder = keras.Sequential([encoder, layers.Rescaling(factor)])
        head = keras.Sequential([layers.Rescaling(1 / factor), head])
        model = kind(encoder, head, [kc.Equivalence(), kc.Entailment()])
        model.compile(keras.optimizers.SGD(rate), toys.LOSS)
        return model, model.fit(X, Y, epochs=4, **SMALL_BATCHES).history

    plain, logs = trained(kc.ConstrainedModel, 1, 0.3)
    scaled, scaled_logs = trained(Rescaled, 20, 0.003)
    assert toys.same_weights(plain, scaled, 1e-4)
    for name, factor in {
        "equivalence_weight": 100 / 400,
        "entailment_weight": 5,
    }.items():
        assert logs[name][-1] > 0
        assert scaled_logs[name][-1] == pytest.approx(factor * logs[name][-1], 1e-3)


def test_what_side_inputs_gain_alone_does_not_count():
    code, hint = keras.Input((toys.WIDTH,)), keras.Input((toys.CLASSES,))
    ignored = layers.Dense(toys.CLASSES, kernel_initializer="zeros")(code)
    head = keras.Model([code, hint], layers.Softmax()(ignored + hint))
    model = kc.ConstrainedModel(toys.parts()[0], head, [kc.Equivalence()])
    x = X, 5 * np.eye(toys.CLASSES, dtype="float32")[Y]
    logs = (
        toys.compiled(model).fit(x, Y, relations=PAIRS, epochs=5, **ONE_BATCH).history
    )
    assert logs["task_loss"][0] < 0.1
    assert logs["equivalence_weight"][0] < 1e-6 < logs["equivalence_weight"][-1]


def test_identical_embeddings_get_no_weight_and_no_nan():
    model = toys.model(toys.every_constraint(), optimizer=keras.optimizers.SGD(0.0))
    model.encoder.set_weights([0 * w for w in model.encoder.get_weights()])
    logs = model.fit(X, Y, relations=RELATIONS, **ONE_BATCH).history
    assert logs["equivalence_weight"] == logs["entailment_weight"] == [0]
    assert all(np.isfinite(w).all() for w in model.get_weights())


def test_measuring_the_gain_does_not_count_in_the_metrics():
    class Counting(kc.ConstrainedModel):
        def compute_loss(self, *args, **kwargs):
            loss = super().compute_loss(*args, **kwargs)
            self.calls.update_state(1.0)
            return loss

    model = Counting(*toys.parts(), [kc.Equivalence()])
    model.calls = keras.metrics.Sum(name="calls")
    assert toys.compiled(model).fit(X, Y, **SMALL_BATCHES).history["calls"] == [3]


def test_blocks_of_steps_log_the_same_weight(learned):
    # The block ends with a shorter batch.
    arguments = {**SMALL_BATCHES, "batch_size": 20}
    found = [
        starting_from(learned, [kc.Equivalence()], 0.1, steps_per_execution=steps)
        .fit(X, Y, **arguments)
        .history["equivalence_weight"]
        for steps in (1, 3)
    ]
    assert found[0][0] > 0
    assert found[1] == pytest.approx(found[0], 1e-4)


def test_phase_2_weights_its_targets_likewise(learned):
    def weight(constraint, *y, **arguments):
        model = starting_from(learned, [constraint])
        arguments.update(relations=PAIRS, epochs=1, **ONE_BATCH)
        return model.distill(X, *y, **arguments).history.get("embedding_match_weight")

    model = starting_from(learned, [])
    codes = model.encoder(X).numpy()
    targets = (codes + codes[PARTNER]) / 2
    share = 4 * 0.7 / unrelated_distance(targets)
    assert weight(kc.Equivalence(), Y) == pytest.approx(
        [share * losses(model(X))[1]], 1e-4
    )
    # Without labels, it is balanced against the gap between outputs.
    scores = model.head(targets).numpy()
    gaps = (scores - scores.mean(0)) * np.log(scores / scores.mean(0)) / 2
    expected = [share * 3 * gaps.sum(1).mean()]
    assert weight(kc.Equivalence(), output_weight=3) == pytest.approx(expected, 1e-3)
    assert weight(kc.Equivalence(), Y, embedding_weight=1) is None
    assert weight(kc.Equivalence(1.0), Y) is None


class Stricter(kc.Equivalence):
    pass


@pytest.mark.parametrize(
    ("kind", "default"),
    [(kc.Equivalence, 1), (kc.Entailment, 0.1), (kc.Operations, 0.1)],
)
def test_only_a_weight_that_was_never_given_is_automatic(kind, default):
    layer = kind()
    loaded = kind.from_config(json.loads(json.dumps(layer.get_config())))
    assert layer.weight == loaded.weight == default
    assert layer.get_config()["weight"] is loaded.get_config()["weight"] is None
    assert kind(layer.weight).get_config()["weight"] == default
    layer.weight = 0.5
    assert layer.get_config()["weight"] == 0.5


def test_a_subclass_and_a_layer_on_its_own_keep_the_fixed_default():
    assert Stricter().get_config()["weight"] == 1
    layer = kc.Equivalence()
    layer(np.zeros((1, 2)), np.ones((1, 2)), training=True)
    assert [float(loss) for loss in layer.losses] == [2]


def test_batches_of_one_row_get_a_warning():
    with pytest.warns(UserWarning, match="with one row it is 0"):
        toys.model().fit(X, Y, **{**SMALL_BATCHES, "batch_size": 1}, steps_per_epoch=1)


def resumed(constraint, folder, epochs):
    model = toys.model([constraint])
    model.fit(X, Y, epochs=epochs, callbacks=[kc.Checkpoint(folder)], **SMALL_BATCHES)
    return model


def test_a_checkpoint_tells_an_automatic_weight_from_the_same_fixed_one(tmp_path):
    resumed(kc.Equivalence(), tmp_path, 1)
    with pytest.raises(ValueError, match="differs in its automatic weights"):
        resumed(kc.Equivalence(1.0), tmp_path, 2)


def test_a_version_1_checkpoint_goes_on_with_other_defaults(tmp_path):
    resumed(kc.Equivalence(), tmp_path, 1)
    with pytest.raises(ValueError, match="differs in its constraints"):
        resumed(kc.Equivalence(project=False), tmp_path, 2)
    with np.load(tmp_path / "phase-1.npz") as file:
        stored = dict(file)
    contents = json.loads(stored["contents"].tobytes()) | {"format_version": 1}
    stored["contents"] = np.frombuffer(json.dumps(contents).encode(), "uint8")
    np.savez(tmp_path / "phase-1.npz", **stored)
    assert resumed(kc.Equivalence(project=False), tmp_path, 2).history.epoch == [0, 1]
