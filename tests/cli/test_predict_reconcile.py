"""`predict --reconcile` and `serve_groups`, on a model whose input is its answer."""

import csv
import io
import shutil
import tarfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from table_forms import write_clean

import keras_constraints as kc
from keras_constraints.classification import predicting
from keras_constraints.classification.serving import export_classifier
from keras_constraints.cli.main import main
from keras_constraints.experiments import folders
from keras_constraints.solvers.answers import count_breaks
from keras_constraints.storage import read_json, write_json

PAIRS = "first,second,relation,first_label,second_label\n"


def make_run(folder, labels, separator=None, **more):
    vector = keras.Input((len(labels),), name="vector")
    network = keras.Model(vector, [keras.layers.Identity()(vector) for _ in "ab"])
    export_classifier(network, folder / "saved_model", labels, separator)
    fitted = {
        "columns": {},
        "labels": labels,
        "multi_label": separator is not None,
        "vector_width": len(labels),
    }
    settings = {"task": "table", "task_settings": fitted | more}
    write_json(folder / folders.SETTINGS, settings, folders.RUN)
    write_json(folder / folders.METRICS, {}, folders.RUN)
    return folder


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    return make_run(tmp_path_factory.mktemp("two") / "run[1]", ["TRUE", "false"])


@pytest.fixture(scope="module")
def several(tmp_path_factory):
    return make_run(tmp_path_factory.mktemp("several"), ["x", "y", "z"], " ; ")


@pytest.fixture
def predict(tmp_path, capsys):
    """The rows have the ids a, b and so on, and a label that must be ignored."""

    def command(run, scores, *flags, groups=None, pairs=None, header="group"):
        groups = groups or [""] * len(scores)
        rows = [[chr(97 + n), "text", "false", name] for n, name in enumerate(groups)]
        table = write_clean(tmp_path, [["id", "text", "label", header], *rows])
        np.save(tmp_path / "v.npy", np.array(scores, "float32"))
        words = ["predict", run, table, "--vectors", tmp_path / "v.npy", *flags]
        if pairs:
            (tmp_path / "pairs.csv").write_text(PAIRS + "\n".join(pairs))
            words += ["--pairs", tmp_path / "pairs.csv"]
        status = main([str(word) for word in words])
        out, err = capsys.readouterr()
        assert bool(status) == (not out)
        lines = list(csv.reader(io.StringIO(out)))
        assert status or lines[0] == ["id", "prediction", "score"]
        return [(label, round(float(score), 4)) for _, label, score in lines[1:]], err

    return command


def yes_first(*probabilities):
    return [[yes, 1 - yes] for yes in probabilities]


@pytest.mark.parametrize("cells", [2, 1000])
def test_groups_and_pairs_hold_in_batches_of_any_size(two, predict, monkeypatch, cells):
    monkeypatch.setattr(predicting, "BATCH_CELLS", cells)
    found, err = predict(
        two,
        yes_first(0.9, 0.2, 0.4, 0.3, 0.65, 0.6),
        "--reconcile",
        groups=["", "g", "", "", "", "g"],
        pairs=["a,c,entails,,", "c,e,excludes,,"],
    )
    assert found == [
        *[("TRUE", 0.55), ("false", 0.6), ("TRUE", 0.55)],
        *[("false", 0.7), ("false", 0.55), ("false", 0.6)],
    ]
    assert "Rules broken: 2 of 3 before reconciling, 0 after." in err


def test_a_table_without_relations_is_answered_as_usual(several, predict):
    scores = [[0.9, 0.1, 0.7], [0.2, 0.3, 0.1], [0.2, 0.1, 0.2]]
    with pytest.warns(UserWarning, match="No rows .* are related"):
        found, _ = predict(several, scores, "--reconcile")
    assert found == [("x ; z", 0.7), ("y", 0.3), ("x ; z", 0.2)]
    assert found == predict(several, scores)[0]


def test_the_yes_label_and_group_column_of_fit_are_remembered(two, predict, tmp_path):
    run = shutil.copytree(two, tmp_path / "run")
    settings = read_json(run / folders.SETTINGS, folders.RUN)
    settings["task_settings"] |= {"yes_label": "false", "columns": {"group": "Set"}}
    write_json(run / folders.SETTINGS, settings, folders.RUN)

    def labels(*flags, header):
        scores, groups = yes_first(0.9, 0.3, 0.8, 0.1), ["", "", "g", "g"]
        options = {"groups": groups, "pairs": ["a,b,entails,,"], "header": header}
        found, _ = predict(run, scores, "--reconcile", *flags, **options)
        return "".join(label[0] for label, _ in found)

    assert labels(header="Set") == labels(header="group") == "Tfff"
    assert labels("--yes-label=TRUE", header="other") == "TTTf"


def test_pairs_that_name_no_label_get_a_warning(several, predict):
    scores, pairs = [[0.9, 0.1, 0.1], [0.3, 0.8, 0.1]], ["a,b,entails,,"]
    with pytest.warns(UserWarning, match="1 'entails' pair.* not applied"):
        found, _ = predict(several, scores, "--reconcile", pairs=pairs)
    assert found == [("x", 0.9), ("y", 0.8)]
    found, _ = predict(several, scores, "--reconcile", "--yes-label=x", pairs=pairs)
    assert found == [("x", 0.6), ("x ; y", 0.6)]


def test_the_best_label_is_added_only_if_it_breaks_no_rule(several, predict):
    found, err = predict(
        several,
        [[0.3, 0.2, 0.1], [0.4, 0.1, 0.2], [0.1, 0.1, 0.1], [0.3, 0.1, 0], [0.3, 0, 0]],
        "--reconcile",
        pairs=[
            *["a,b,excludes,x,x", "d,e,entails,x,x", "e,d,entails,x,x"],
            *(f"b,c,excludes,x,{label}" for label in "xyz"),
        ],
    )
    assert found == [("y", 0.2), ("x", 0.4), ("", 0.9), ("x", 0.3), ("x", 0.3)]
    assert "4 of 6 before reconciling, 0 after" in err


@pytest.fixture(scope="module")
def served(several):
    settings = {"labels": ["x", "y", "z"], "multi_label": True}
    return predicting.ServedClassifier(several / "saved_model", settings)


@pytest.mark.parametrize("seed", range(20))
def test_several_labels_never_break_random_rules(served, seed):
    rng = np.random.default_rng(seed)
    entails, excludes = rng.integers([12, 12, 3, 3], size=(2, 12, 4))
    groups = rng.integers(20, size=12)
    relations = kc.Relations(12, groups, entails=entails, excludes=excludes)
    scores = rng.integers(8, size=(12, 3)).astype("float32") / 10
    answers = sorted(served.reconcile(scores, relations, ids=""))
    chosen = np.array([[name in label for name in "xyz"] for _, label, _ in answers])
    breaks = count_breaks(chosen, relations, "multi_label")
    assert not any(kind.broken for kind in breaks.values())
    assert chosen[kc.reconcile(scores, relations, kind="multi_label") > 0.5].all()


def test_mistakes_are_named(two, predict, tmp_path, monkeypatch):
    monkeypatch.setattr(predicting, "BATCH_CELLS", 2)
    scores = yes_first(0.9, 0.2, 0.4)
    assert "Add --reconcile" in predict(two, scores, pairs=["a,b,entails,,"])[1]
    impossible = ["b,c,equivalent,,", "b,c,excludes,,", "b,c,excludes,false,false"]
    _, err = predict(two, scores, "--reconcile", pairs=impossible)
    assert "ids 'b', 'c' contradict" in err
    _, err = predict(two, scores, "--reconcile", pairs=["a,b,entails,TRUE,maybe"])
    assert "'maybe' is not among" in err
    run = shutil.copytree(two, tmp_path / "run")
    (run / "saved_model" / "saved_model.pb").write_bytes(b"")
    assert "missing or damaged" in predict(run, scores)[1]


def test_the_savedmodel_pools_groups_as_reconcile_does(several):
    scores = np.random.default_rng(0).random((6, 3), "float32")
    groups = ["a", "", "b", "a", "", "b"]
    served = tf.saved_model.load(several / "saved_model")
    pool = served.signatures["serve_groups"]
    found = pool(vector=tf.constant(scores), groups=tf.constant(groups))
    relations = kc.Relations(6, groups=groups)
    expected = served.serve(kc.reconcile(scores, relations, kind="multi_label"))
    assert found.keys() == expected.keys()
    assert found["label"].numpy().tolist() == expected["label"].numpy().tolist()
    for name in ("score", "scores"):
        np.testing.assert_allclose(found[name], expected[name], atol=1e-7)


def test_a_run_of_the_first_release_is_reconciled(tmp_path, capsys):
    with tarfile.open(
        Path(__file__).parents[1] / "released/scratch/acf5802.tar.xz"
    ) as archive:
        members = [one for one in archive if one.name.startswith("table-run")]
        archive.extractall(tmp_path, members, filter="data")
    table = write_clean(tmp_path, [["text", "group"], ["ab", "g"], ["cd cd", "g"]])
    assert (
        main(["predict", str(tmp_path / "table-run"), str(table), "--reconcile"]) == 0
    )
    out, err = capsys.readouterr()
    _, first, second = csv.reader(io.StringIO(out))
    assert first[1:] == second[1:]
    assert "1 of 1 before reconciling, 0 after" in err
