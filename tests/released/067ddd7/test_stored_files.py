"""The files that release 067ddd7 wrote must open, and answer as they did."""

import importlib
import json
import tarfile
from pathlib import Path

import keras
import pytest

uses = importlib.import_module("released.067ddd7.uses")
NEED_A_PARSER = "extracted_features", "logic_network", "unfinished_module_network"
# Another CPU rounds differently, and features are stored in half precision.
TOLERANCE = 1e-3


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("files.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("matplotlib.figure.Figure.draw", lambda self, renderer: None)
    with uses.vectors_in("new-vectors"):
        yield


def leaves(value, path=""):
    if not isinstance(value, dict | list) or not value:
        return {path: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    found = {} if isinstance(value, dict) else {f"len({path})": len(value)}
    for key, part in parts:
        found |= leaves(part, f"{path}/{key}")
    return found


@pytest.mark.parametrize("name", uses.USES)
def test_a_stored_file_answers_as_it_did(name, request):
    if name in NEED_A_PARSER:
        request.getfixturevalue("parser")
    released = leaves(json.loads(Path("expected.json").read_bytes())[name])
    found = leaves(uses.as_json(uses.USES[name]()))
    # A result may have gained fields.
    for path, value in released.items():
        if isinstance(value, float):
            value = pytest.approx(value, rel=TOLERANCE, abs=TOLERANCE)
        assert found[path] == value, path


def test_a_checkpoint_in_a_phase_2_that_teaches_goes_on_from_its_epoch():
    begun = []
    watch = keras.callbacks.LambdaCallback(lambda epoch, logs: begun.append(epoch))
    # With another seed, only the checkpoint holds a trained model.
    first, second, accuracy = uses.teach(9, watch)
    assert begun == [8, 9]
    assert (first.epoch, second.epoch) == ([0, 1, 2, 3, 4, 5], [6, 7, 8, 9])
    assert accuracy > 0.9
