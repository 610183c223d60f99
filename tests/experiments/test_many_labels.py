"""Memory follows rows plus labels, and never their product."""

import dataclasses
import sys

import keras
import numpy as np
import pytest
from scipy import sparse

from keras_constraints import experiments, lazy
from keras_constraints.classification.task import table_task
from keras_constraints.experiments import inspection, reports, suspects
from keras_constraints.experiments.settings import task_settings
from keras_constraints.models.batch_runner import BatchRunner
from keras_constraints.models.teacher import MAX_TAUGHT_LABELS, TaughtLabels
from keras_constraints.relations.fingerprints import fingerprint
from keras_constraints.tables import read_table

SPLITS = "train", "validation", "test"


def make_task(folder, num_rows, num_labels):
    """Pairs of equivalent rows. In training, the second of each has no label."""
    lines = ["text,label,group,split"]
    for row in range(num_rows):
        split, first = SPLITS[row // 2 % 3], row // 6 * 4
        names = "|".join(f"n{(first + k) % num_labels}" for k in range(4))
        names = "" if row % 2 and split == "train" else names
        lines.append(f"t{row},{names},{row // 2},{split}")
    (folder / "table.csv").write_text("\n".join(lines))
    vectors = np.random.default_rng(0).normal(size=(num_rows, 2)).astype("float32")
    return table_task(read_table(folder / "table.csv"), vectors, epochs=2)


def test_a_comparison_holds_no_splits_labels_or_outputs(tmp_path, monkeypatch):
    rows_a_split, num_labels, batch_values = 240, 400, 2**14
    for name, module in list(sys.modules.items()):
        if name.startswith("keras_constraints") and "BATCH_VALUES" in vars(module):
            monkeypatch.setattr(module, "BATCH_VALUES", batch_values)
    monkeypatch.setattr(lazy, "_SLICE_VALUES", batch_values)
    monkeypatch.setattr(suspects.screening, "MAX_CELLS", batch_values)
    # What has nothing to do with labels would only take time.
    monkeypatch.setattr(inspection, "embedding_map", lambda *_: {})
    monkeypatch.setattr(reports, "render", lambda *_, **__: "")

    def build():
        encoder = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
        # Like a trained head, it gives each row few labels.
        low = keras.initializers.Constant(-8)
        return encoder, keras.layers.Dense(num_labels, "sigmoid", bias_initializer=low)

    sizes = {}

    def watch(owner, name):
        """Labels and outputs reach memory through these calls alone."""
        call = getattr(owner, name)

        def recorded(*args, **kwargs):
            result = call(*args, **kwargs)
            sizes[name] = max(sizes.get(name, 0), np.size(result))
            return result

        monkeypatch.setattr(owner, name, recorded)

    watch(lazy.LazyArray, "__getitem__")
    watch(sparse.csr_array, "toarray")
    watch(BatchRunner, "predict")
    task = dataclasses.replace(
        make_task(tmp_path, 3 * rows_a_split, num_labels),
        build=build,
        export=lambda *_: None,
        steps_per_epoch=1,
        prediction_batch_size=32,
    )
    experiments.compare(task, tmp_path / "out", ["full"], 1, verbose=False)
    assert len(sizes) == 3
    assert max(sizes.values()) < rows_a_split * num_labels / 3, sizes
    [run] = tmp_path.glob("out/full/*")
    expected = keras.saving.load_model(run / "model.keras")(task.test.x)
    with np.load(run / "outputs.npz") as saved:
        np.testing.assert_allclose(saved["test"], expected, atol=1e-5)


def test_sparse_labels_have_the_digests_that_dense_ones_had(tmp_path):
    task = make_task(tmp_path, 60, 12)
    assert isinstance(task.train.y, lazy.SparseArray)
    dense = {
        name: dataclasses.replace(split, y=split.y[:])
        for name, split in ((name, getattr(task, name)) for name in SPLITS)
    }
    assert task_settings(task) == task_settings(dataclasses.replace(task, **dense))
    assert fingerprint(task.train.y) == fingerprint(dense["train"].y)


@pytest.mark.parametrize("num_labels", [3, 100])
def test_taught_labels_are_kept_as_lists_of_columns(num_labels):
    y = lazy.SparseArray(sparse.eye_array(4, num_labels, format="csr"), "float16")
    taught, labels = TaughtLabels(y), np.zeros((4, num_labels), bool)
    labels[1, [0, -1]] = labels[3] = True
    stored, fits = taught.stored_form(labels)
    assert stored.shape == (4, min(num_labels, MAX_TAUGHT_LABELS))
    assert fits.tolist() == [True, True, True, num_labels == 3]
    taught.labels.assign(stored)
    rows = np.arange(3)
    filled, _, _ = taught.fill_in(rows, rows == 0, y[rows], None)
    np.testing.assert_array_equal(filled, [y[:1][0], labels[1], labels[2]])
