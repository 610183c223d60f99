"""The table commands under awkward names, and under Windows's rules for open files."""

import csv
import io
import os

import keras
import numpy as np
import pytest

from keras_constraints.classification.predicting import ServedClassifier
from keras_constraints.cli.main import main
from keras_constraints.models.distiller import Distiller

LABELS = ["red", "sweet", "red|sweet"] * 12


def test_a_run_is_interrupted_resumed_and_used(
    tmp_path, awkward_name, like_windows, monkeypatch, capsys
):
    table = tmp_path / (awkward_name + os.fsdecode(b"\xe9.csv"))
    vectors, out = tmp_path / f"{awkward_name}.npy", tmp_path / awkward_name
    splits = ["train"] * 24 + ["validation"] * 12
    rows = [
        f"t{n},{label * (n % 12 < 9)},{n // 12}-{n % 3},{splits[n]}"
        for n, label in enumerate(LABELS)
    ]
    table.write_text("\n".join(["text,label,group,split", *rows]))
    np.save(vectors, np.tile([[1.0, 0], [0, 1], [1, 1]], (12, 1)))

    def command(*words):
        return main([str(word) for word in (*words, table, "--vectors", vectors)])

    def interrupt(self, epoch, logs=None):
        if isinstance(self.model, Distiller):
            raise KeyboardInterrupt

    fit = "fit", "--out", out, "--epochs=3"
    with monkeypatch.context() as patch:
        patch.setattr(keras.callbacks.History, "on_epoch_begin", interrupt)
        assert command(*fit) == 130
    assert (out / "checkpoint/targets.h5").exists()
    # Fails unless the interrupted run has closed its logs and targets.
    out.rename(tmp_path / "elsewhere").rename(out)
    assert command(*fit, "--resume") == 0
    assert not (out / "checkpoint").exists()
    assert r"\udce9.csv" in (out / "report.html").read_text("utf-8")

    metadata = (out / "logs/metadata.tsv").read_text("utf-8").splitlines()
    shown = [row["label"] for row in csv.DictReader(metadata, delimiter="\t")]
    assert shown == ["red", "sweet", "red, sweet"] * 3 + ["none"] * 3

    capsys.readouterr()
    assert command("predict", out) == 0
    answers = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert [row["prediction"] for row in answers] == LABELS


def test_an_empty_savedmodel_is_called_damaged(tmp_path):
    (tmp_path / "saved_model.pb").touch()
    with pytest.raises(ValueError, match=r"is missing or damaged\. Copy"):
        ServedClassifier(tmp_path, {"labels": ["a", "b"], "multi_label": False})
