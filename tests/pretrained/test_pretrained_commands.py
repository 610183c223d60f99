import csv
import io
import json
import pickle
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_constraints as kc
from keras_constraints.classification.task import table_task
from keras_constraints.cli.main import main
from keras_constraints.experiments.settings import task_settings
from keras_constraints.pretrained.files import ModelFiles
from keras_constraints.sklearn import ConstrainedClassifier
from keras_constraints.tables import read_table

TOPICS = {"track": "where parcel", "pay": "refund money", "stop": "cancel order"}
FILLERS = ["now", "today", "please", "again", "soon", "quick", "thanks", "sir"]


def command(*arguments):
    return main([str(argument) for argument in arguments])


def output(capsys, *arguments):
    capsys.readouterr()
    assert command(*arguments) == 0
    return list(csv.DictReader(io.StringIO(capsys.readouterr().out)))


def write_table(folder, topics):
    """Each text comes with a label, and again without one."""
    rows = [
        [f"{words} {filler}{'!' * copy}", label * (not copy), f"{words}{filler}"]
        for label, words in topics.items()
        for filler in FILLERS
        for copy in range(2)
    ]
    with (folder / "table.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["text", "label", "group"], *rows])
    expected = [label for label in topics for _ in range(2 * len(FILLERS))]
    return folder / "table.csv", [row[0] for row in rows], expected


@pytest.mark.filterwarnings("error:Skipping variable loading")
def test_a_frozen_encoder_with_several_labels_or_none(tiny_bert, tmp_path, capsys):
    topics = TOPICS | {"pay|stop": "refund money cancel order", "none": "hello"}
    table, texts, expected = write_table(tmp_path, topics)
    model, out = shutil.copytree(tiny_bert, tmp_path / "model"), tmp_path / "run"
    options = "--encoder", model, "--none-label", "none"
    assert command("fit", table, "--out", out, *options) == 0
    assert "F1: 100.0% micro, 100.0% macro" in capsys.readouterr().out
    metrics = json.loads((out / "metrics.json").read_text())
    assert [*metrics["thresholds"]] == sorted(TOPICS)
    assert metrics["check"]["used"] == ["equivalent"]
    # A solved head has no epochs to show, but its embeddings are in the projector.
    assert [phase["epochs"] for phase in metrics["phases"]] == [[], []]
    assert "<h2>Training" not in (out / "report.html").read_text("utf-8")
    assert (out / "logs" / "projector_config.pbtxt").exists()

    # The run folder needs neither the model's folder nor the kept vectors.
    shutil.rmtree(model), shutil.rmtree(tmp_path / "assets")
    for flags in (), ("--reconcile",):
        found = output(capsys, "predict", out, table, *flags)
        assert [row["prediction"] for row in found] == expected
        assert all(float(row["score"]) > 0.5 for row in found)
    loaded = tf.saved_model.load(out / "saved_model")
    served = loaded.serve(tf.constant(texts))
    saved = keras.saving.load_model(out / "model.keras")
    np.testing.assert_allclose(saved(tf.constant(texts)), served["scores"], atol=1e-5)
    raw = tf.constant(["pa\u0301rcel", "p\xe1rcel"])
    np.testing.assert_allclose(*saved.encoder(raw), atol=1e-6)
    measured = np.load(out / "outputs.npz")["test"]
    gaps = abs(measured[:, None] - served["scores"].numpy()).max(axis=2)
    assert gaps.min(axis=1).max() < 1e-4


def test_fine_tuning_changes_the_encoder(tiny_bert, tmp_path, capsys):
    table, texts, expected = write_table(tmp_path, TOPICS)
    options = "--encoder", tiny_bert, "--fine-tune", "--no-check", "--method=soft"
    assert command("fit", table, "--out", tmp_path / "run", "--epochs=2", *options) == 0
    model = keras.saving.load_model(tmp_path / "run/model.keras")
    names = np.array(sorted(TOPICS))
    assert names[np.argmax(model(tf.constant(texts)), 1)].tolist() == expected
    tuned = model.encoder.get_layer("pretrained")(tf.constant(texts))
    moved = abs(tuned - kc.pretrained_encoder(tiny_bert)(tf.constant(texts)))
    assert 1e-4 < np.max(moved) < 0.5


def test_proposed_pairs_are_right_and_can_be_read(tiny_bert, tmp_path, capsys):
    table, texts, expected = write_table(tmp_path, TOPICS)
    assert output(capsys, "propose", table, "--min-confidence=0") != []
    table.write_text(table.read_text().replace("group", "ignored", 1))
    pairs = output(capsys, "propose", table, "--encoder", tiny_bert)
    assert len(pairs) >= len(texts) // 2
    for pair in pairs:
        first, second = int(pair["first"]) - 1, int(pair["second"]) - 1
        assert expected[first] == expected[second] and (first % 2 or second % 2)
        assert pair["first_text"] == texts[first]
        assert 0.8 <= float(pair["confidence"]) < 1
    assert command("propose", table) == 0
    (tmp_path / "pairs.csv").write_text(capsys.readouterr().out)
    assert command("check", table, "--pairs", tmp_path / "pairs.csv", "--json") == 0
    assert json.loads(capsys.readouterr().out)["coverage"]["equivalent"] > 0.9


def test_proposed_ids_that_look_like_formulas_are_read_back(tmp_path, capsys):
    table, pairs = tmp_path / "table.csv", tmp_path / "pairs.csv"
    table.write_text("id,text,label\n-a,one,x\n=b,one more,\n@c,two,y\nd,two too,\n")
    np.save(vectors := tmp_path / "vectors.npy", np.eye(2)[[0, 0, 1, 1]])
    assert command("propose", table, "--vectors", vectors, "--min-confidence=0") == 0
    pairs.write_text(capsys.readouterr().out)
    assert "'-a,'=b" in pairs.read_text()
    assert [0, 1] in read_table(table, pairs=pairs).pairs.equivalent.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--fine-tune"], "needs a pretrained --encoder"),
        (["--encoder=hf://a/b", "--vectors=v.npy"], "Give only one"),
        (["--encoder=hf://a/b/c"], "has no model hf://a/b/c"),
        (["--none-label=nothing"], "no row has that label"),
        (["--none-label=pay"], "row 50: 'pay' stands beside other labels"),
    ],
)
def test_mistakes_get_one_line(options, message, tmp_path, capsys):
    table = write_table(tmp_path, TOPICS | {"pay|stop": "both"})[0]
    assert command("fit", table, "--out", tmp_path / "run", *options) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "run").exists()


def test_the_estimator_pickles_with_its_encoders_name(tiny_bert, tmp_path):
    _, texts, expected = write_table(tmp_path, TOPICS)
    folder = shutil.copytree(tiny_bert, tmp_path / "model")
    model = ConstrainedClassifier(str(folder)).fit(texts[::2], expected[::2])
    stored = pickle.dumps(model)
    moved = str(shutil.copytree(folder, tmp_path / "moved"))
    assert pickle.loads(stored).predict(texts).tolist() == expected
    (folder / "modules.json").write_text("[]")
    with pytest.raises(ValueError, match="no longer the model that was fitted"):
        pickle.loads(stored).predict(texts)
    found = pickle.loads(stored).set_params(encoder=moved).predict(texts)
    assert found.tolist() == expected


def test_rounding_in_the_vectors_does_not_stop_a_resume(tiny_bert, tmp_path):
    table = read_table(write_table(tmp_path, TOPICS)[0])
    task = table_task(table, pretrained=ModelFiles(tiny_bert))
    before = task_settings(task)
    task.train.x[:] += 1e-6
    assert task_settings(task) == before
