import contextlib
import json
import resource
import shutil
import signal

import jobs
import keras
import numpy as np
import pytest
import tensorflow as tf
import toys
from processes import together

import keras_constraints as kc
from keras_constraints.models.targets import map_targets

X, Y, RELATIONS = toys.problem()


class Interrupt(keras.callbacks.Callback):
    def __init__(self, iterations):
        super().__init__()
        self.iterations = iterations

    def on_train_batch_end(self, batch, logs=None):
        if int(self.model.optimizer.iterations) == self.iterations:
            raise KeyboardInterrupt


def train(model, folder, *callbacks, x=X, phase="fit", **changes):
    arguments = {"relations": RELATIONS, "batch_size": 8, "epochs": 2, "verbose": 0}
    callbacks = [*callbacks, kc.Checkpoint(folder, every_seconds=0)]
    return getattr(model, phase)(x, Y, callbacks=callbacks, **arguments | changes)


@contextlib.contextmanager
def disk_full_beyond(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("finished"), toys.model()
    train(model, folder)
    train(model, folder, phase="distill")
    return folder, model


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "checkpoint")


def restored(folder):
    model = toys.model()
    train(model, folder)
    return model


def test_a_run_killed_at_ten_random_points_ends_as_an_unbroken_one(tmp_path):
    seed = np.random.SeedSequence().entropy
    print("the points were drawn with the seed", seed)
    random, steps = np.random.default_rng(seed), np.arange(1, jobs.EPOCHS * jobs.STEPS)
    kills = []
    for phase in (1, 2):
        for step in np.sort(random.choice(steps, 5, replace=False)):
            kills.append((phase, step))
            every_seconds, kill = (
                random.choice([0, 0, 300]),
                (phase, step, random.random() / 100),
            )
            codes = together((jobs.stateful_job, tmp_path, every_seconds, kill))
            assert codes == [-signal.SIGKILL]
    unbroken = tmp_path / "unbroken"
    unbroken.mkdir()
    codes = together((jobs.stateful_job, tmp_path, 0), (jobs.stateful_job, unbroken))
    assert codes == [0, 0]
    found, expected = (
        json.loads((place / "result.json").read_text())
        for place in (tmp_path, unbroken)
    )
    assert found == expected
    # No restart goes back further than the start of the epoch that was cut.
    for (phase, step), start in zip(kills, jobs.starts(tmp_path)[1:], strict=True):
        assert start >= (phase, (step - 1) // jobs.STEPS * jobs.STEPS + 1)


def test_blocks_of_steps_resume_within_an_epoch_and_with_the_first_seed(tmp_path):
    unbroken, first, second = (toys.model(steps_per_execution=2) for _ in range(3))
    keras.utils.set_random_seed(1)
    expected = train(unbroken, tmp_path / "unbroken")
    keras.utils.set_random_seed(1)
    with pytest.raises(KeyboardInterrupt):
        train(first, tmp_path, Interrupt(10))
    assert train(second, tmp_path, jobs.Witness(tmp_path)).history == expected.history
    assert jobs.starts(tmp_path) == [(1, 10)]
    assert toys.same_weights(second, unbroken)


def test_finished_phases_are_restored_without_training(finished, folder):
    before, model = contents(folder), restored(folder)
    history = train(model, folder, phase="distill")
    assert toys.same_weights(model, finished[1])
    assert (history.epoch, contents(folder)) == ([2, 3], before)


def test_another_runs_checkpoint_or_targets_are_refused(folder):
    with pytest.raises(ValueError, match=r"phase-1\.npz .* its data or relations\."):
        train(toys.model(), folder, x=X + 1)
    with pytest.raises(ValueError, match="differs in its batches"):
        train(toys.model(), folder, batch_size=4)
    with pytest.raises(ValueError, match="differs in its optimizer"):
        train(toys.model(optimizer="sgd"), folder)
    with pytest.raises(ValueError, match="differs in its loss"):
        train(toys.model(loss="mse"), folder)
    for epochs in (1, 3):
        with pytest.raises(ValueError, match="differs in its epochs"):
            train(toys.model(), folder, epochs=epochs)
    (folder / "phase-2.npz").unlink()
    before = contents(folder)
    with pytest.raises(ValueError, match=r"targets\.h5 were made from another encoder"):
        train(toys.model(), folder, phase="distill")
    with pytest.raises(ValueError, match="were made from other data"):
        train(restored(folder), folder, phase="distill", x=X + 1)
    assert contents(folder) == before


@pytest.mark.parametrize("name", ["phase-1.npz", "phase-2.npz", "targets.h5"])
def test_a_truncated_file_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-100])
    with pytest.raises(ValueError, match=f"{name} is cut short"):
        train(restored(folder), folder, phase="distill")


def test_damaged_targets_are_not_trained_on(folder):
    path = folder / "targets.h5"
    rows = map_targets(path)
    np.memmap(path, rows.dtype, "r+", rows.offset, 4)[:] = 0
    with pytest.raises(ValueError, match=r"targets\.h5 is damaged"):
        train(restored(folder), folder, phase="distill")


def test_a_new_learning_rate_applies_to_the_steps_that_remain(folder):
    (folder / "phase-2.npz").unlink()
    before, model = restored(folder), toys.model(optimizer=keras.optimizers.Adam(0.0))
    with pytest.warns(UserWarning, match="learning rate of 0.03"):
        assert train(model, folder, epochs=3).epoch == [0, 1, 2]
    assert toys.same_weights(model, before)


def test_a_dataset_is_known_by_what_does_not_change_between_passes(tmp_path):
    def fit(labels):
        rows = tf.data.Dataset.from_tensor_slices((X, labels))
        noisy = rows.map(lambda x, y: (x + tf.random.normal(x.shape), y))
        toys.model().fit(
            noisy.enumerate().shuffle(48).batch(8),
            relations=RELATIONS,
            callbacks=[kc.Checkpoint(tmp_path), jobs.Witness(tmp_path)],
            verbose=0,
        )

    fit(Y)
    fit(Y)
    assert jobs.starts(tmp_path) == [(1, 1)]
    with pytest.raises(ValueError, match="differs in its data"):
        fit(Y[::-1])


def test_a_checkpoint_that_holds_a_pickle_is_not_loaded(folder):
    class Marker:
        def __reduce__(self):
            return open, (str(folder / "marker"), "w")

    np.savez(folder / "phase-1.npz", contents=np.array([Marker()]))
    with pytest.raises(ValueError, match="damaged"):
        restored(folder)
    assert not (folder / "marker").exists()


def test_a_full_disk_leaves_the_last_good_checkpoint(folder):
    for name in ("phase-2.npz", "targets.h5"):
        (folder / name).unlink()
    before, model = contents(folder), restored(folder)
    with (
        disk_full_beyond(1500),
        pytest.raises(OSError, match=r"Make room.*targets\.h5"),
    ):
        train(model, folder, phase="distill")
    with disk_full_beyond(1500), pytest.raises(OSError, match=r"intact.*phase-1\.npz"):
        train(model, folder, epochs=3)
    assert contents(folder) == before
    assert train(model, folder, epochs=3).epoch == [0, 1, 2]


class Breaking(kc.Constraint):
    relation = "equivalent"

    def penalty(self, first, second):
        return keras.ops.log(-keras.ops.sum(keras.ops.square(first - second), -1) - 1)


@pytest.mark.parametrize("steps", [1, 4])
def test_a_nan_stops_the_run_and_names_its_term(steps, tmp_path):
    model = toys.model([kc.Entailment(), Breaking()], steps_per_execution=steps)
    with pytest.raises(FloatingPointError, match=r"step \d: breaking_loss is nan\. "):
        train(model, tmp_path)
    assert not contents(tmp_path)


def test_a_nan_in_the_data_is_named_even_under_loss_scaling(mixed_float16):
    with pytest.raises(FloatingPointError, match="NaN or infinity in the data"):
        toys.model().fit(X * np.nan, Y, verbose=0)


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_a_nan_in_the_features_is_traced_to_its_row(activation):
    # A partner's NaN shows in a constraint's term, and behind a ReLU only in a weight.
    x, encoder = X.copy(), keras.layers.Dense(toys.WIDTH, activation)
    x[7, 2] = np.nan
    model = kc.ConstrainedModel(encoder, toys.parts()[1], [kc.Equivalence()])
    with pytest.raises(FloatingPointError, match="as in row 7 of `x`"):
        toys.compiled(model).fit(x, Y, 64, relations=toys.problem()[2], verbose=0)


def test_targets_are_closed_when_phase_2_ends(tmp_path, like_windows):
    model, path = toys.model(), tmp_path / "targets.h5"
    for place in path, path, None:
        model.distill(
            X, relations=toys.problem()[2], epochs=1, targets_path=place, verbose=0
        )
    path.unlink()
    assert like_windows == []


def test_a_checkpoint_on_a_plain_model_is_refused(tmp_path):
    model = toys.compiled(keras.Sequential(toys.parts()))
    with pytest.raises(TypeError, match="BackupAndRestore"):
        model.fit(X, Y, callbacks=[kc.Checkpoint(tmp_path)], verbose=0)


@pytest.mark.parametrize(
    ("constraint", "compiled", "changed"),
    [
        ({"weight": 0.5}, {}, "constraints"),
        ({"margin": 0.5}, {}, "constraints' arguments"),
        ({}, {"loss_weights": 2.0}, "loss arguments"),
    ],
)
def test_a_changed_constraint_or_weight_is_refused(
    tmp_path, constraint, compiled, changed
):
    train(toys.model([kc.Entailment()]), tmp_path, epochs=1)
    with pytest.raises(ValueError, match=f"differs in its {changed}"):
        train(toys.model([kc.Entailment(**constraint)], **compiled), tmp_path)
