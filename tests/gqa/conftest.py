import json
import os
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import pytest

from gqa.command.main import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def show_warning(*details):
    """Prints a warning as Python does when pytest is not recording it."""
    sys.stderr.write(warnings.formatwarning(*details[:4]))


class Command:
    """Runs `python -m gqa` in this process."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *words):
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            status = main([str(word) for word in words])
        return Outcome(status, *self._capsys.readouterr())

    def succeeds(self, *words):
        outcome = self(*words)
        assert outcome.status == 0, outcome.err
        return outcome

    def fails(self, *words):
        """Returns the one line of the error."""
        outcome = self(*words)
        assert (outcome.status, outcome.out) == (1, "")
        [line] = [line for line in outcome.err.splitlines() if "warning:" not in line]
        return line

    def scores(self, *words):
        return json.loads(self.succeeds("evaluate", "--json", *words).out)


@pytest.fixture
def gqa(capsys):
    return Command(capsys)


@pytest.fixture
def no_export(monkeypatch):
    """Exporting takes much of a tiny run, and other tests cover it."""
    monkeypatch.setattr("gqa.network.serving.export", lambda *arguments: None)


@pytest.fixture
def write(tmp_path):
    def write_json(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content))
        return path

    return write_json


@pytest.fixture(scope="session")
def real():
    folder = Path(os.environ.get("KERAS_CONSTRAINTS_DATA", ""), "gqa")
    if not (folder / "testdev_sample_a.json").exists():
        pytest.skip("set KERAS_CONSTRAINTS_DATA to the folder that holds gqa/")
    return folder


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gqa") / "data"
    sizes = ["--images", "60", "--feature-size", "32", "--regions", "9", "--spatial"]
    assert main(["synth", "--out", str(folder), *sizes]) == 0
    return folder


@pytest.fixture(scope="session")
def prepared(stand_in):
    path = stand_in.with_name("prepared.h5")
    words = [
        "prepare",
        str(stand_in),
        "--out",
        str(path),
        "--min-operation-count",
        "20",
    ]
    assert main(words) == 0
    return path
