"""The core on whichever backend Keras runs.

The last test repeats this file, the layers' tests and the views on the others. Each
backend leaves its trained model in one folder, for the later ones to compare with.
"""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import toys
from keras import layers

import keras_constraints as kc
from keras_constraints import experiments
from keras_constraints.data import arrays

BACKEND, FOLDER = keras.config.backend(), "BACKEND_TESTS_FOLDER"
X, Y, RELATIONS = toys.problem()
ARGUMENTS = {
    "relations": RELATIONS,
    "labelled": (np.arange(toys.ROWS) % 3 > 0) & (np.arange(toys.ROWS) < 36),
    "validation_data": toys.problem(1)[:2],
    "batch_size": 16,
    "epochs": 2,
    "seed": 0,
    "verbose": 0,
}

pytestmark = pytest.mark.filterwarnings("ignore:After projection")


def new_model(constraints, **compiled):
    """Each backend draws other initial weights from a seed, so NumPy draws these."""
    steps = layers.Dense(toys.WIDTH, "tanh", kernel_regularizer="l2")
    encoder = keras.Sequential(
        [keras.Input((toys.FEATURES,)), steps, layers.BatchNormalization(center=False)]
    )
    model = kc.ConstrainedModel(
        encoder, toys.parts()[1], constraints, agreement_weight=1
    )
    for layer in constraints:
        layer(np.zeros((1, toys.WIDTH), "float32"))
    random = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(random.normal(0, 0.5, weight.shape))
    return toys.compiled(model, optimizer=keras.optimizers.Adam(0.03), **compiled)


def every_constraint():
    return kc.Equivalence(), kc.Entailment(0.1), kc.Operations(names=["op0", "op1"])


def both_phases(model, *callbacks):
    first = model.fit(X, Y, callbacks=callbacks, **ARGUMENTS)
    second = model.distill(X, Y, callbacks=callbacks, keep_best=False, **ARGUMENTS)
    return [first.history, second.history]


def assert_matches(folder, backend, model, histories):
    """Opens what `backend` saved, and compares it with this backend's own training."""
    loaded = keras.saving.load_model(folder / f"{backend}.keras")
    assert toys.same_weights(loaded, model, 1e-4)
    assert type(loaded.optimizer) is type(model.optimizer)
    assert int(loaded.optimizer.iterations) == 6
    np.testing.assert_allclose(
        *(m.predict(X, verbose=0) for m in (loaded, model)), 1e-3
    )
    saved = json.loads((folder / f"{backend}.json").read_text())
    for own, other in zip(histories, saved, strict=True):
        assert own.keys() == other.keys()
        for name, values in own.items():
            assert values == pytest.approx(other[name], abs=1e-4), name


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return Path(os.environ.get(FOLDER) or tmp_path_factory.mktemp("backends"))


@pytest.fixture(scope="module")
def trained(folder):
    model = new_model(every_constraint())
    histories = both_phases(model, kc.Checkpoint(folder / BACKEND))
    model.save(folder / f"{BACKEND}.keras")
    (folder / f"{BACKEND}.json").write_text(json.dumps(histories))
    return model, histories


def test_both_phases_learn_and_give_what_they_gave_on_other_backends(folder, trained):
    first, second = trained[1]
    assert second["val_loss"][-1] < first["val_loss"][0]
    assert {"equivalence_weight", "regularizer_loss", "operations_loss"} < first.keys()
    for path in folder.glob("*.keras"):
        assert_matches(folder, path.stem, *trained)


def test_finished_checkpoints_are_restored_whichever_backend_wrote_them(
    folder, trained
):
    for path in folder.glob("*/phase-1.npz"):
        model = new_model(every_constraint())
        both_phases(model, kc.Checkpoint(path.parent))
        saved = keras.saving.load_model(path.parent.with_suffix(".keras"))
        assert toys.same_weights(model, saved)


def test_the_audit_counts_broken_rules_and_reconciling_mends_them(trained):
    model, groups = trained[0], kc.Relations(toys.ROWS, np.arange(toys.ROWS) % 12)
    alone = model.predict(X, verbose=0).argmax(1).reshape(4, 12)
    most = [np.bincount(group).max() for group in alone.T]
    broken = kc.audit(model, X, groups).rules["equivalent"]
    assert (broken.alone, broken.reconciled) == (toys.ROWS - sum(most), 0)
    together = model.predict(X, relations=groups, verbose=0).reshape(4, 12, -1)
    assert broken.alone and (together == together[0]).all()


def test_reconcile_and_project_take_the_tensors_that_a_model_returns(trained):
    model, groups = trained[0], kc.Relations(toys.ROWS, np.arange(toys.ROWS) % 12)
    tensors = model(X), model.encoder(X), keras.ops.max(model(X), axis=1)

    def results(answers, embeddings, weights):
        reconciled = kc.reconcile(answers, groups, weights=weights)
        return reconciled, kc.project(embeddings, groups)

    expected = results(*map(keras.ops.convert_to_numpy, tensors))
    for found, wanted in zip(results(*tensors), expected, strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)


def test_inputs_may_be_the_tensors_that_a_layer_returns():
    x = keras.layers.PReLU("ones")(X)  # The same values, but with gradients.
    np.testing.assert_array_equal(arrays.as_arrays(x), X)


def test_blocks_of_steps_resume_within_an_epoch(tmp_path):
    class Interrupt(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            if batch:
                raise KeyboardInterrupt

    def fit(model, *callbacks):
        # A block of two batches, and then one with a full and a short batch.
        model.fit(X, Y, 13, 1, 0, callbacks, relations=RELATIONS, seed=0)
        return model

    checkpoint = kc.Checkpoint(tmp_path, every_seconds=0)
    model = new_model([], steps_per_execution=2)
    with pytest.raises(KeyboardInterrupt):
        fit(model, Interrupt(), checkpoint)
    model.set_weights([0 * weight for weight in model.get_weights()])
    assert int(fit(model, checkpoint).optimizer.iterations) == 4
    assert toys.same_weights(model, fit(new_model([])), 1e-5)


def test_a_subclass_may_override_the_step_and_a_dataset_may_have_side_inputs():
    class Own(kc.ConstrainedModel):
        def train_step(self, *arguments):
            result = super().train_step(*arguments)
            logs = result[0] if BACKEND == "jax" else result
            logs["doubled"] = 2 * logs["loss"]
            return result

    plain, images = toys.with_side_input()
    model = Own.from_model(plain, "code", [kc.Equivalence()])
    toys.compiled(model, optimizer="sgd")
    dataset = tf.data.Dataset.from_tensor_slices(((images, X), Y)).batch(16)
    for relations in None, RELATIONS:
        logs = model.fit(dataset, relations=relations, verbose=0).history
        assert logs["doubled"] == pytest.approx([2 * logs["loss"][0]])
        assert ("equivalence_loss" in logs) == bool(relations)


def test_lazy_and_streamed_rows_train_as_arrays_do_and_are_logged(tmp_path):
    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return X.reshape(3, 16, -1)[index], Y.reshape(3, 16)[index]

    lazy = kc.LazyArray(X.shape, "float32", X.__getitem__)
    model = toys.model([kc.Equivalence(1)], optimizer="sgd")
    start, scores = model.get_weights(), []
    logs = keras.callbacks.TensorBoard(tmp_path), kc.AuditLogger(tmp_path, X, RELATIONS)
    common = {"relations": RELATIONS, "seed": 0, "shuffle": False, "verbose": 0}
    for data in (X, Y, 16), (lazy, Y, 16), (Batches(),):
        model.set_weights(start)
        held_out = data[:2] if data[1:] else data[0]
        history = model.fit(*data, validation_data=held_out, callbacks=logs, **common)
        scores += history.history["val_loss"]
    assert scores[1:] == pytest.approx(scores[:1] * 2)
    assert any(tmp_path.glob("validation/events*"))


def test_what_needs_tensorflow_says_so(trained, tmp_path, monkeypatch):
    model = trained[0]
    if BACKEND == "tensorflow":
        monkeypatch.setattr(keras.config, "backend", lambda: "jax")

    def under_a_strategy():
        with tf.distribute.OneDeviceStrategy("CPU").scope():
            kc.ConstrainedModel(model.encoder, model.head)

    for call in (
        lambda: kc.text_encoder(["a"]),
        lambda: model.predict(["a"]),
        lambda: model.pin(X, RELATIONS),
        lambda: model.export(tmp_path),
        lambda: experiments.run(toys.toy_task(), tmp_path),
        under_a_strategy,
    ):
        with pytest.raises(ValueError, match=r"^.* needs TensorFlow.*=tensorflow .*$"):
            call()


@pytest.mark.parametrize("backend", [] if FOLDER in os.environ else ["jax", "torch"])
def test_all_this_on_another_backend(backend, folder, trained):
    if not importlib.util.find_spec(backend):
        pytest.skip(f"pip install {backend}")
    # Optimizing what JAX compiles would take longer than running it.
    quick = "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false"
    settings = {"KERAS_BACKEND": backend, FOLDER: str(folder), "XLA_FLAGS": quick}
    others = "layers/test_contract.py", "layers/test_label_rules.py"
    others += ("training/test_views.py",)
    files = __file__, *(Path(__file__).parent / name for name in others)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files],
        env={**os.environ, **settings},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
    assert_matches(folder, backend, *trained)
