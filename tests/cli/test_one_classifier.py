"""The default `fit`: the estimator's answers, abstaining, and rules between labels."""

import csv
import io
import json
import pickle

import numpy as np
import pytest
import tensorflow as tf
from table_forms import write_clean

import keras_constraints as kc
from keras_constraints.cli.main import main
from keras_constraints.sklearn import ConstrainedClassifier

RULES = "first,second,relation\nsparrow,bird,entails\nbird,animal,entails\n"
RULES += "trout,animal,Entails\nbird,trout,excludes\n"


def command(capsys, *arguments, status=0):
    capsys.readouterr()
    assert main([str(argument) for argument in arguments]) == status
    return capsys.readouterr()


def predictions(capsys, *arguments):
    printed = command(capsys, "predict", *arguments).out
    return list(csv.DictReader(io.StringIO(printed)))


def generated_texts(count):
    """Each of four classes has its own words, and borrows many from the others."""
    rng, y = np.random.default_rng(0), np.arange(count) % 4
    words = ["".join(rng.choice([*"abcdefgh"], 5)) for _ in range(40)]
    topics = np.where(rng.random((count, 5)) < 0.5, y[:, None], rng.integers(0, 4, 5))
    picks = 10 * topics + rng.integers(0, 10, (count, 5))
    return np.array([" ".join(words[n] for n in row) for row in picks]), y.astype(str)


@pytest.mark.parametrize("names_validation", [False, True])
def test_the_command_and_the_estimator_agree(names_validation, tmp_path, capsys):
    texts, truth = generated_texts(400)
    place = np.arange(400)
    split = np.where((place >= 180) & names_validation, "validation", "train")
    split[300:] = "test"
    labels = np.where((place >= 60) & (place < 180), "", truth)
    groups = np.where(place < 180, (place % 80).astype(str), "")
    header = ["text", "label", "group", "split"]
    rows = np.column_stack([texts, labels, groups, split]).tolist()
    table, out = write_clean(tmp_path, [header, *rows]), tmp_path / "run"
    assert (
        "by the solver" in command(capsys, "fit", table, "--out", out, "--seed=3").err
    )
    model = ConstrainedClassifier(random_state=3)
    given = texts[:300], labels[:300], groups[:300]
    model.fit(*given, validation=split[:300] == "validation")

    asked = [*texts[300:], "zzz qqq", "xy"]
    model = pickle.loads(pickle.dumps(model))
    loaded = tf.saved_model.load(out / "saved_model")
    served = loaded.serve(tf.constant(asked))
    np.testing.assert_allclose(served["scores"], model.predict_proba(asked), atol=1e-3)
    np.testing.assert_allclose(served["familiarity"], model.familiarity(asked), 1e-2)
    np.testing.assert_array_equal(served["abstain"], model.abstains(asked))
    assert model.abstains(asked)[:100].mean() < 0.12

    # Validation rows that were trained on are scored as if they had not been.
    metrics = json.loads((out / "metrics.json").read_bytes())
    assert metrics["validation"]["accuracy"] < 0.98
    assert sum(metrics["reliability"]["bin_rows"]) == 100
    f1 = [one["f1"] for one in metrics["mistakes"]["classes"]]
    assert f1 == sorted(f1)
    page = (out / "report.html").read_text("utf-8")
    assert page.rindex("<img") < page.index("<table")
    assert "learning_rate" not in page and "epochs" not in page
    command(capsys, "fit", table, "--out", out, "--seed=3", "--resume")


@pytest.mark.parametrize("options", [[], ["--epochs=3"]])
def test_rows_unlike_the_training_rows_get_no_answer(options, tmp_path, capsys):
    y = np.arange(200) % 4
    vectors = 5 * np.eye(8)[y] + np.random.default_rng(0).normal(size=(200, 8))
    rows = [[f"row {n}", "abcd"[label]] for n, label in enumerate(y)]
    table, path = write_clean(tmp_path, [["text", "label"], *rows]), tmp_path / "v.npy"
    np.save(path, vectors)
    words = tmp_path / "run", table, "--vectors", path
    command(capsys, "fit", "--out", *words, *options)
    vectors[:20] += 30 * np.eye(8)[4 + y[:20]]
    np.save(path, vectors)
    plain = predictions(capsys, *words)
    assert all(row["prediction"] for row in plain)
    found = predictions(capsys, *words, "--abstain")
    refused = np.array([not row["prediction"] for row in found])
    assert refused[:20].all() and refused[20:].mean() < 0.1
    assert all(a == b for a, b in zip(found, plain, strict=True) if a["prediction"])
    with pytest.warns(UserWarning, match="--reconcile changes nothing"):
        assert predictions(capsys, *words, "--abstain", "--reconcile") == found


@pytest.fixture
def animals(tmp_path):
    kinds = {"chirp": "sparrow", "wing": "bird|animal", "fin": "trout", "ore": "rock"}
    rows = [
        [f"{word} {'xyz'[n % 3]}{n}", label * (n < 8)]
        for word, label in kinds.items()
        for n in range(10)
    ]
    rows.append(["wing fin", "bird|trout|animal"])
    (tmp_path / "rules.csv").write_text(RULES)
    table = write_clean(tmp_path, [["text", "label"], *rows])
    return table, "--label-rules", tmp_path / "rules.csv"


def test_check_lists_the_labels_that_break_rules(animals, capsys):
    found = json.loads(command(capsys, "check", *animals, "--json").out)
    assert found["labels"]["animal"] == 25
    assert found["broken_label_rules"]["count"] == 17
    printed = command(capsys, "check", *animals).out
    assert "id '1': 'sparrow' entails 'bird', in row 2 of the rules" in printed
    for rule, message in {
        "sparrow,trout,entails": "rules.csv: The label 'sparrow' can never apply",
        "sparrow,bird,equivalent": "row 6: the relation is 'equivalent'",
        "sparrow,,entails": "row 6: '' is no label",
    }.items():
        animals[2].write_text(RULES + rule)
        assert message in command(capsys, "check", *animals, status=1).err
    animals[2].write_text(RULES + "owl,bird,entails")
    assert "No row has the label(s) 'owl'" in command(capsys, "check", *animals).out


# With gradient steps, unlabelled rows in a multi-label table once crashed phase 2.
@pytest.mark.parametrize("options", [[], ["--epochs=3"]])
def test_served_scores_obey_rules_between_labels(options, animals, tmp_path, capsys):
    out, pairs = tmp_path / "run", tmp_path / "pairs.csv"
    pairs.write_text("first,second,relation\n1,9,equivalent\n11,19,equivalent\n")
    done = command(capsys, "fit", *animals, "--pairs", pairs, "--out", out, *options)
    assert "The labels break --label-rules 17 time(s)" in done.err
    rng, words = np.random.default_rng(0), ["chirp", "wing", "fin", "ore", "x1", ""]
    texts = [" ".join(rng.choice(words, 3)) for _ in range(200)]
    model, groups = tf.saved_model.load(out / "saved_model"), np.arange(200) // 3
    for served in model.serve(texts), model.serve_groups(texts, groups.astype(str)):
        animal, bird, _, sparrow, trout = served["scores"].numpy().astype(float).T
        assert (sparrow <= bird).all() and (np.maximum(bird, trout) <= animal).all()
        assert (bird + trout <= 1).all()
    for flags in [], ["--reconcile", "--pairs", pairs]:
        found = predictions(capsys, out, animals[0], *flags)
        assert found[9]["prediction"] == "animal|bird|sparrow"


def test_the_estimator_obeys_rules_between_labels():
    rng = np.random.default_rng(0)
    x, asked = rng.normal(size=(2, 200, 4))
    y = np.c_[x[:, 0] > 0.5, x[:, 0] > 0, x[:, 0] < -0.2].astype(int)
    rules = kc.Relations(200, label_rules={"entails": [(0, 1)], "excludes": [(1, 2)]})
    found = ConstrainedClassifier().fit(x, y, relations=rules).predict_proba(3 * asked)
    assert (found[:, 0] <= found[:, 1]).all() and (found[:, 1:].sum(1) <= 1).all()
