import dataclasses
import json
import re
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import toys
from scipy import stats
from toys import UNCHECKED, toy_task

from keras_constraints import experiments, storage
from keras_constraints.experiments import statistics


def test_a_comparison(tmp_path):
    task, methods = toy_task(), ["baseline", UNCHECKED]
    arguments = {"weights": [300, 0.1], "verbose": False}
    experiments.compare(task, tmp_path, methods, seeds=1, **arguments)
    first = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/*/model.keras")}
    unfinished = tmp_path / "baseline" / "seed-1"
    unfinished.mkdir()
    settings = json.loads((tmp_path / "baseline/seed-0/settings.json").read_text())
    (unfinished / "settings.json").write_text(json.dumps({**settings, "seed": 1}))
    result = experiments.compare(task, tmp_path, methods, seeds=2, **arguments)
    assert len(first) == 3
    assert first == {path: path.stat().st_mtime_ns for path in first}

    full = result["methods"]["full"]
    assert full["weight"] == 0.1
    assert full["tried"][0]["accuracy"] < full["tried"][1]["accuracy"]
    for method in result["methods"].values():
        runs = [tmp_path / folder for folder in method["runs"]]
        scores = [
            keras.saving.load_model(run / "model.keras")(task.test.x) for run in runs
        ]
        right = np.argmax(scores, -1) == task.test.y
        assert method["test"]["accuracy"]["mean"] == pytest.approx(right.mean())
        assert method["test"]["accuracy"]["std"] == pytest.approx(
            right.mean(1).std(ddof=1)
        )
        assert method["test"]["accuracy_early"]["mean"] == right[:, :8].mean()
        together = np.mean(scores, 0).argmax(1) == task.test.y
        assert method["ensemble"]["test"]["accuracy"] == together.mean()
        phases = json.loads((runs[0] / "metrics.json").read_text())["phases"]
        assert [epoch for phase in phases for epoch in phase["epochs"]] == [1, 2, 3, 4]

    for report in tmp_path.rglob("report.html"):
        page = report.read_text("utf-8")
        assert "<script" not in page
        assert "&lt;script&gt;" in page
        assert re.findall(r'(?:src|href)="(.{5})', page) == ["data:"] * 2
    with pytest.raises(ValueError, match=r"other data or settings \(epochs\)"):
        experiments.compare(toy_task(epochs=5), tmp_path, methods)
    train = toy_task().train
    with pytest.raises(ValueError, match=r"other data or settings \(data_sha256\)"):
        moved = dataclasses.replace(train, x=train.x + 1)
        experiments.compare(toy_task(train=moved), tmp_path, methods)


def test_a_run_is_replaced_only_when_asked_and_only_by_one_that_finishes(tmp_path):
    task = toy_task(test=None, epochs=2)
    metrics = experiments.run(task, tmp_path, "distill-scratch", verbose=False)
    assert (metrics["kept"], "test" in metrics) == ("phase 2", False)
    assert "output_match_loss" not in metrics["phases"][1]["history"]
    notes = [tmp_path / place / "notes.txt" for place in (".", "logs", "saved_model")]
    for path in notes:
        path.write_text("mine")

    def contents():
        return {p: p.read_bytes() for p in tmp_path.rglob("*") if p.is_file()}

    def interrupt(model, steps):
        raise KeyboardInterrupt

    before = contents()
    with pytest.raises(FileExistsError, match="--overwrite"):
        experiments.run(task, tmp_path)
    with pytest.raises(KeyboardInterrupt):
        experiments.run(toy_task(compile=interrupt), tmp_path, overwrite=True)
    assert contents() == before

    experiments.run(task, tmp_path, "augment", 5, overwrite=True, verbose=False)
    settings = json.loads((tmp_path / "settings.json").read_text())
    assert (settings["method"]["name"], settings["seed"]) == ("augment", 5)
    assert settings["versions"]["keras"] == keras.__version__
    assert [path.read_text() for path in notes] == ["mine"] * 3
    assert len(list((tmp_path / "logs" / "train").iterdir())) == 1
    # Whatever training writes must be recorded, or it would outlast an overwrite.
    recorded = json.loads((tmp_path / "written-files.json").read_text())["files"]
    others = {*contents()} - {tmp_path / name for name in recorded}
    assert others == {*notes, tmp_path / "written-files.json"}


def test_other_folders_and_newer_formats_are_refused(tmp_path):
    path = tmp_path / "settings.json"
    path.write_text("{}")
    with pytest.raises(FileExistsError, match="not a keras-constraints run"):
        experiments.run(toy_task(), tmp_path, overwrite=True)
    path.write_text('{"format": "keras-constraints run", "format_version": 2}')
    with pytest.raises(ValueError, match=r"format 2.*Upgrade"):
        experiments.run(toy_task(), tmp_path, overwrite=True)


def test_distill_arguments_are_compared_if_the_folder_has_them(tmp_path):
    def resume(rate, **more):
        arguments = {"optimizer": keras.optimizers.Adam(rate), **more}
        task = toy_task(test=None, epochs=2, distill_arguments=arguments)
        return experiments.run(task, tmp_path, UNCHECKED, resume=True, verbose=False)

    metrics = resume(0.01)
    assert resume(0.01) == metrics
    for rate, more in (0.02, {}), (0.01, {"output_weight": 2.0}):
        with pytest.raises(ValueError, match=r"settings \(distill_arguments\)"):
            resume(rate, **more)
    settings = json.loads((tmp_path / "settings.json").read_text())
    del settings["distill_arguments"]
    (tmp_path / "settings.json").write_text(json.dumps(settings))
    assert resume(0.02) == metrics


def test_a_folder_in_use_is_refused(tmp_path):
    with storage.lock_folder(tmp_path), ThreadPoolExecutor(1) as other:
        for call in experiments.run, experiments.compare:
            with pytest.raises(FileExistsError, match="in use"):
                other.submit(call, toy_task(), tmp_path).result()


def test_the_noise_of_seeds_alone_is_welchs_interval():
    a, b = np.array([0.9, 0.8, 0.86]), np.array([0.7, 0.75, 0.6])
    gain = statistics.gain(
        np.tile(a[:, None], 10), np.tile(b[:, None], 10), np.arange(10)
    )
    low, high = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert (gain["difference"], gain["margin"]) == pytest.approx(
        ((low + high) / 2, (high - low) / 2)
    )


def test_a_gain_on_one_group_is_noise_even_if_the_seeds_agree():
    better, worse = (
        np.ones((3, 100)),
        np.tile(np.arange(100) >= 10, (3, 1)).astype(float),
    )
    assert statistics.gain(better, worse, np.arange(100))["exceeds_noise"]
    assert (
        statistics.gain(better, worse, np.arange(100) // 10)["exceeds_noise"] is False
    )
    assert statistics.gain(better[:1], worse[:1], np.arange(100))["margin"] is None


def test_an_interrupted_run_resumes_even_if_it_was_replacing_another(tmp_path):
    def run(folder, task, seed=1, **arguments):
        return experiments.run(
            task, folder, UNCHECKED, seed, verbose=False, **arguments
        )

    def interrupt(outputs, split):
        raise KeyboardInterrupt

    def untimed(metrics):
        return {**metrics, "seconds": None}

    task, folder = toy_task(), tmp_path / "run"
    expected = run(tmp_path / "unbroken", task, resume=True)
    earlier = run(folder, task, seed=0)
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(KeyboardInterrupt):
        run(folder, toy_task(measure=interrupt), overwrite=True)
    assert run(folder, task, seed=0, resume=True) == earlier
    with pytest.raises(ValueError, match=r"other data or settings \(seed\)"):
        run(folder, task, seed=2, resume=True)

    # Phase 1 had finished, so the weights that it began with no longer matter.
    other_start = toy_task(build=lambda: toys.parts(seed=1000))
    assert untimed(run(folder, other_start, resume=True)) == untimed(expected)
    assert (folder / "notes.txt").read_text() == "mine"
    names = {path.name for path in (tmp_path / "unbroken").iterdir()}
    assert {path.name for path in folder.iterdir()} == {*names, "notes.txt"}
    assert "checkpoint" not in names
