"""`gqa train` on several workers, killed and resumed."""

import json
import os
import signal
import sys

import jobs
import numpy as np
import pytest
from processes import as_workers, together

from gqa.command.main import main

SMALL = (
    "--width 8 --word-size 4 --epochs 2 --steps-per-epoch 3 --batch-size 15 "
    "--method distill --relations equivalence --group-by-image"
)


def with_a_master(function, *arguments):
    """Names the first worker as older schedulers do."""
    config = json.loads(os.environ["TF_CONFIG"])
    first, second = config["cluster"]["worker"]
    config["cluster"] = {"master": [first], "worker": [second]}
    job = "worker" if config["task"]["index"] else "master"
    os.environ["TF_CONFIG"] = json.dumps({**config, "task": {"type": job, "index": 0}})
    function(*arguments)


def without_export(words):
    import tensorflow as tf

    from gqa.network import serving

    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    serving.export = lambda *arguments: None
    sys.exit(main([str(word) for word in words]))


def test_two_workers_train_what_one_process_does(gqa, tmp_path, no_export):
    prepared = tmp_path / "prepared.h5"
    gqa.succeeds("synth", "--out", tmp_path / "data", "--images", 3)
    gqa.succeeds("prepare", tmp_path / "data", "--out", prepared)

    def words(name):
        short = "--width 4 --word-size 4 --epochs 2 --steps-per-epoch 2 --method soft"
        more = "--blind", "--relations", "equivalence", "--out", tmp_path / name
        return "train", prepared, *short.split(), *more

    workers = [(with_a_master, without_export, words(n)) for n in ("chief", "other")]
    assert as_workers(*workers) == [0, 0]
    assert not (tmp_path / "other").exists()
    gqa.succeeds(*words("alone"))
    runs = tmp_path / "chief", tmp_path / "alone"
    found, expected = (np.load(run / "outputs.npz")["test"] for run in runs)
    np.testing.assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.slow
def test_two_workers_resume_and_match_two_devices(prepared, stand_in, tmp_path):
    def train(name, *more, kill=()):
        data = prepared, "--features", stand_in / "objects"
        words = "train", *data, "--out", tmp_path / name, *SMALL.split(), *more
        return jobs.command, main, words, tmp_path, kill

    codes = as_workers(train("chief"), train("other", kill=(2, 1)))
    assert codes == [1, -signal.SIGKILL]
    assert (tmp_path / "chief/checkpoint/phase-1.npz").exists()
    again = [(with_a_master, *train(name, "--resume")) for name in ("chief", "other")]
    assert as_workers(*again) == [0, 0]
    assert jobs.starts(tmp_path) == [(1, 1), (1, 1), (2, 1), (2, 1)]
    assert not (tmp_path / "other").exists()
    assert together(train("devices", "--devices", 2)) == [0]

    runs = [tmp_path / "chief", tmp_path / "devices"]
    found, expected = (np.load(run / "outputs.npz")["test"] for run in runs)
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    for run in runs:
        phases = json.loads((run / "metrics.json").read_text())["phases"]
        assert [phase["epochs"] for phase in phases] == [[1], [2]]
        assert (run / "saved_model/saved_model.pb").exists()
        assert not (run / "checkpoint").exists()


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("{'cluster': {}}", "TF_CONFIG does not name a cluster"),
        ('{"cluster": {"worker": ["127.0.0.1:1"]}}', "a task in it"),
        (
            '{"cluster": {"ps": ["127.0.0.1:1"]}, "task": {"type": "ps", "index": 0}}',
            "the jobs ['ps']",
        ),
    ],
)
def test_a_cluster_that_cannot_run_is_refused(
    gqa, prepared, tmp_path, monkeypatch, config, cause
):
    monkeypatch.setenv("TF_CONFIG", config)
    assert cause in gqa.fails("train", prepared, "--blind", "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()
