import json
import signal

import jobs
import numpy as np
import pytest
from processes import as_workers, together


def result(folder):
    return json.loads((folder / "result.json").read_text())


def assert_matches(found, expected):
    for name in ("weights", "outputs"):
        np.testing.assert_allclose(found[name], expected[name], atol=1e-5)
    for history, wanted in zip(found["histories"], expected["histories"], strict=True):
        assert history.keys() == wanted.keys()
        # Each replica measures the spread among its own rows.
        for name in history.keys() - {"embedding_spread"}:
            assert history[name] == pytest.approx(wanted[name], abs=1e-4), name


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    assert together((jobs.shared_job, folder, "alone")) == [0]
    return result(folder)


def test_two_devices_match_one(alone, tmp_path):
    assert together((jobs.shared_job, tmp_path, "mirrored")) == [0]
    assert_matches(result(tmp_path), alone)


def test_two_workers_match_one_process_even_if_one_is_killed_in_each_phase(
    alone, tmp_path
):
    chief, other = tmp_path / "chief", tmp_path / "other"

    def start(kill_chief=(), kill_other=()):
        return as_workers(
            (jobs.shared_job, chief, "worker", kill_chief),
            (jobs.shared_job, other, "worker", kill_other),
        )

    assert start(kill_other=(1, 4)) == [3, -signal.SIGKILL]
    assert start(kill_chief=(2, 4)) == [-signal.SIGKILL, 3]
    assert start() == [0, 0]
    assert jobs.starts(chief) == jobs.starts(other) == [(1, 1), (1, 4), (2, 4)]
    assert result(chief)["weights"] == result(other)["weights"]
    for folder, share in {chief: 24, other: 23}.items():
        assert_matches(result(folder), alone)
        assert result(folder)["most_rows_read"] == share
    assert alone["most_rows_read"] == jobs.UNEVEN
    assert {"logs", "model.keras", "checkpoint"} < {p.name for p in chief.iterdir()}
    assert {path.name for path in other.iterdir()} == {"result.json", "starts.txt"}


def test_plain_fit_on_two_devices_and_what_keras_cannot_run_there(tmp_path):
    assert together((jobs.without_relations, tmp_path)) == [0]
    found = result(tmp_path)
    assert found["two"] == pytest.approx(found["one"], abs=1e-5)
    validated, served = found["normalized"]
    assert validated == pytest.approx(served, abs=1e-5)
    assert "its layers were not made under the same strategy" in found["outside"]
    assert "its optimizer were not made" in found["inside"]
    for name in ("steps_per_execution", "gradient_accumulation_steps"):
        assert f"Keras cannot run `{name}`" in found[name]


def test_an_error_on_one_worker_reaches_the_other_with_its_type_and_traceback(tmp_path):
    folders = tmp_path / "chief", tmp_path / "other"
    assert as_workers(*((jobs.failing_on_chief, folder) for folder in folders)) == [
        0,
        0,
    ]
    chief, other = map(result, folders)
    assert other["error"] == chief["error"] == ["JSONDecodeError", 1]
    assert "in read_damaged_file" in other["traceback"]
