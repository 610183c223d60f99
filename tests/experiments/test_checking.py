"""The check that `full` makes on validation data, and what a run then reports."""

import csv
import dataclasses
import json
import shutil
from functools import partial

import keras
import numpy as np
import pytest
import toys
from toys import MARKUP, UNCHECKED, toy_task

import keras_constraints as kc
from keras_constraints import experiments
from keras_constraints.experiments import checking, folders, scoring, statistics
from keras_constraints.experiments.outputs_file import ScratchArray
from keras_constraints.experiments.settings import task_settings
from keras_constraints.storage import write_json

GROUPS = np.arange(toys.ROWS) // 4


def with_relations(task, relations, **changes):
    train = dataclasses.replace(task.train, relations=relations, **changes)
    return dataclasses.replace(task, train=train)


def run(task, folder, method="full", **more):
    return experiments.run(task, folder, method, verbose=False, **more)


class Saboteur(kc.Constraint):
    """Shrinks the embeddings until the head can tell nothing from them."""

    def __init__(self):
        super().__init__(1e4, relation="harmful", project=False)

    def penalty(self, first, second):
        return keras.ops.sum(keras.ops.square(first - 1), -1)

    def violation(self, first, second):
        return self.penalty(first, second)


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    """A run in which rows 1 and 18 were put into groups of another class."""
    groups = GROUPS.copy()
    groups[[1, 18]] = 1, 5
    ids = [f"=id{row}" for row in range(toys.ROWS)]
    task = toy_task(epochs=8, export=lambda model, folder: None)
    task = with_relations(task, kc.Relations(toys.ROWS, groups), ids=ids)
    folder = tmp_path_factory.mktemp("moved")
    return task, folder, run(task, folder)


def test_wrong_rows_are_left_out_and_listed(moved):
    _, folder, metrics = moved
    with (folder / "suspects.csv").open(encoding="utf-8", newline="") as file:
        lines = list(csv.DictReader(file))
    assert {line["id"] for line in lines} == {"'=id1", "'=id18"}
    for line in lines:
        assert line["label"] != line["other_label"]
        assert float(line["doubt"]) > 0.9
    assert "2 of 48 group members, pairs and rules looked wrong" in metrics["verdict"]
    page = (folder / "report.html").read_text("utf-8")
    assert "=id18" in page
    assert MARKUP not in page
    assert page.index(metrics["verdict"]) < page.index("Scores by class")


def test_a_comparison_counts_the_steps_of_the_check(moved, tmp_path):
    task, folder, metrics = moved
    shutil.copytree(folder, tmp_path / "full" / "weight-0.1-seed-0")
    write_json(tmp_path / "settings.json", task_settings(task), folders.COMPARISON)
    found = experiments.compare(task, tmp_path, ["baseline", "full"], 1, verbose=False)
    full, check = found["methods"]["full"], metrics["check"]
    assert full["steps"] == full["equal_steps"]["steps"] == 48
    assert found["methods"]["baseline"]["steps"] == 24
    longer = tmp_path / full["equal_steps"]["runs"][0] / "metrics.json"
    assert json.loads(longer.read_text())["phases"][0]["epochs"][-1] == 16
    assert "at equal cost" in (tmp_path / "report.html").read_text("utf-8")

    # The check's own baseline is the one that the method "baseline" trains.
    baseline = json.loads((tmp_path / "baseline/seed-0/metrics.json").read_text())
    assert check["attempts"][0]["test"] == baseline["test"]
    own, other = metrics["test"]["accuracy"], baseline["test"]["accuracy"]
    assert check["gain"]["difference"] == pytest.approx(own - other)
    assert f"{other:.1%} without" in metrics["verdict"]


def test_every_file_of_a_check_is_recorded(moved):
    _, folder, _ = moved
    recorded = json.loads((folder / "written-files.json").read_text())["files"]
    files = {path for path in folder.rglob("*") if path.is_file()}
    assert files - {folder / name for name in recorded} == {
        folder / "written-files.json"
    }
    assert list(folder.glob("logs/check-baseline/train/events*"))
    assert not (folder / "checkpoint").exists()


def harmful_task(**relations):
    optimizer = keras.optimizers.Adam(0.03)
    chain = [(row, row + 1) for row in range(toys.ROWS - 1)]
    task = toy_task(
        constraints=lambda weight, project: [kc.Equivalence(weight), Saboteur()],
        # One for all models, as a script may well have it.
        compile=lambda model, steps: toys.compiled(model, optimizer=optimizer),
        distill_arguments={"optimizer": keras.optimizers.Adam(0.003)},
        epochs=3,
        steps_per_epoch=100,
        export=lambda model, folder: None,
    )
    stated = kc.Relations(toys.ROWS, pairs={"harmful": chain}, **relations)
    return with_relations(task, stated)


def test_the_kind_that_hurts_is_dropped_and_the_other_kept(tmp_path):
    task = harmful_task(groups=GROUPS, entails=[(0, 4)])
    # On the training rows both good models are right throughout, and so they tie.
    metrics = run(dataclasses.replace(task, validation=task.train), tmp_path)
    check = metrics["check"]
    tried = [one["relations"] for one in check["attempts"]]
    assert tried == [[], ["equivalent", "harmful"], ["equivalent"], ["harmful"]]
    assert (check["used"], check["dropped"]) == (["equivalent"], ["harmful"])
    assert "Dropped, as no help: harmful." in metrics["verdict"]


def test_the_baseline_is_delivered_if_the_relations_hurt(tmp_path):
    task = harmful_task()
    metrics = run(task, tmp_path / "checked")
    without, harmed = metrics["check"]["attempts"]
    assert harmed["test"]["accuracy"] < without["test"]["accuracy"] - 0.1
    assert "trained without them is kept" in metrics["verdict"]
    model = keras.saving.load_model(tmp_path / "checked" / "model.keras")
    right = np.argmax(model(task.test.x), -1) == task.test.y
    assert right.mean() == metrics["test"]["accuracy"] == without["test"]["accuracy"]


@pytest.mark.parametrize(
    ("accuracy", "guessed", "wins"),
    [(0.9, False, True), (0.91, True, False), (0.92, True, True)],
)
def test_doubtful_relations_must_win_by_more_than_luck(accuracy, guessed, wins):
    stated = kc.Relations(4, groups=[0, 0, 1, 1], confidence=0.9 if guessed else None)
    margin = partial(checking.margin_of_luck, stated, 100)
    # Each model is its own score.
    best, used = checking.choose_relations(
        0.9, stated, ["equivalent"], lambda *_: accuracy, float, margin
    )
    assert (best, used is stated) == (accuracy if wins else 0.9, wins)


def test_a_check_resumes_to_the_same_result(moved, tmp_path):
    task, _, expected = moved
    compiled = []

    def stop_at_the_second(model, steps):
        compiled.append(model)
        if len(compiled) == 2:
            raise KeyboardInterrupt
        task.compile(model, steps)

    with pytest.raises(KeyboardInterrupt):
        run(dataclasses.replace(task, compile=stop_at_the_second), tmp_path)
    with pytest.raises(ValueError, match=r"settings \(check\)"):
        run(task, tmp_path, UNCHECKED, resume=True)
    metrics = run(task, tmp_path, resume=True)
    assert (metrics["check"], metrics["test"]) == (expected["check"], expected["test"])


def test_mistakes_by_class(tmp_path):
    y = np.array([0, 0, 0, 1, 1, -1])
    split = experiments.Split(None, y, kc.Relations(6), y > -2, ids=list("abcdef"))
    outputs = ScratchArray((6, 2), "float32", tmp_path, "argmax")
    outputs[:] = [[0.9, 0.1], [0.4, 0.6], [0.1, 0.9], [0, 1], [0, 1], [0.6, 0.4]]
    found = scoring.find_mistakes(toy_task(label_names=["x", "y"]), split, outputs)
    # The worst come first.
    assert found["classes"][0]["label"] == "other"
    assert found["classes"][1:] == [
        {"label": "x", "rows": 3, "precision": 1 / 2, "recall": 1 / 3, "f1": 2 / 5},
        {"label": "y", "rows": 2, "precision": 1 / 2, "recall": 1, "f1": 2 / 3},
    ]
    assert found["confusions"] == [
        {"label": "x", "prediction": "y", "rows": 2},
        {"label": "other", "prediction": "x", "rows": 1},
    ]
    assert [case["id"] for case in found["worst"]] == ["c", "b", "f"]


def test_mistakes_with_labels_that_are_strings(tmp_path):
    names = np.array(["no", "yes"])
    split = experiments.Split(None, names[[0, 0, 1]], kc.Relations(3))
    outputs = ScratchArray((3, 2), "float32", tmp_path, "argmax")
    outputs[:] = [[0.9, 0.1], [0.4, 0.6], [0.1, 0.9]]
    task = toy_task(decide=lambda scores: names[scores.argmax(-1)])
    found = scoring.find_mistakes(task, split, outputs)
    assert found["confusions"] == [{"label": "no", "prediction": "yes", "rows": 1}]


def test_the_noise_of_one_seed_is_the_paired_interval():
    from scipy import stats

    right, other = np.random.default_rng(0).random((2, 200)) < [[0.8], [0.7]]
    right, other = right.astype(float), other.astype(float)
    gain = statistics.gain_of_one_seed(right, other, np.arange(200))
    low, high = stats.ttest_rel(right, other).confidence_interval()
    assert gain["margin"] == pytest.approx((high - low) / 2)
