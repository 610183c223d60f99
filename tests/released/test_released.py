"""What release acf5802 stored must open in every later one, and answer as it did.

On the machine that wrote the files, RELEASED_TOLERANCE=0 compares bit for bit.
"""

import gc
import json
import os
import tarfile
from pathlib import Path
from unittest import mock

import processes
import pytest
from released import interface, uses

import keras_constraints as kc

HERE = Path(__file__).parent
# Another CPU rounds differently.
TOLERANCE = float(os.environ.get("RELEASED_TOLERANCE", 2e-4))

pytestmark = pytest.mark.filterwarnings("ignore:After projection")

with tarfile.open(HERE / "files.tar.xz") as archive:
    EXPECTED = json.load(archive.extractfile("expected.json"))
# What is trained on or anew, under today's method, need not end as it did.
del EXPECTED["checkpoint_in_phase_1"]["trained"]
for losses, finished in [
    (EXPECTED["checkpoint_in_phase_1"]["loss"][0], 3),
    (EXPECTED["checkpoint_in_phase_1"]["loss"][1], 0),
]:
    losses[finished:] = [mock.ANY] * len(losses[finished:])
# Today's model has more metrics, so those of the interrupted epoch begin again.
EXPECTED["checkpoint_in_phase_2"]["loss"][1][1] = mock.ANY
for run in "baseline/seed-1", "soft/weight-0.1-seed-1":
    del EXPECTED["comparison"]["outputs"][run]

# Each step imports no more than a user is told to.
FRESH_PROCESS = """
import runpy, sys
sys.path.insert(0, sys.argv[1])
import keras, keras_constraints
for name in "text", "pinned", "side-input":
    keras.saving.load_model(f"{name}.keras")
import nmn.layers
for name in "nmn-geoqa", "nmn-gqa":
    keras.saving.load_model(f"{name}/model.keras")
sys.argv[1:] = sys.argv[2:]
runpy.run_module("gqa", run_name="__main__")
"""


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """Skips what takes much of a tiny run's time: plots, and sweeps of old objects."""
    monkeypatch.setattr("matplotlib.figure.Figure.draw", lambda self, renderer: None)
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def files(tmp_path, monkeypatch):
    with tarfile.open(HERE / "files.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def assert_holds(found, released, where):
    """A dict may have gained keys, and an empty one stands for any value."""
    if isinstance(released, dict):
        for key, part in released.items():
            assert key in (found or ()), f"{where} has lost its field {key!r}."
            assert_holds(found[key], part, f"{where}.{key}")
    elif isinstance(released, list):
        sizes = f"{len(found)} entries, and had {len(released)} when released"
        assert len(found) == len(released), f"{where} has {sizes}."
        for place, part in enumerate(released):
            assert_holds(found[place], part, f"{where}[{place}]")
    else:
        if isinstance(released, float):
            released = pytest.approx(released, rel=TOLERANCE, abs=TOLERANCE)
        assert found == released, f"{where} is {found!r}, and was {released!r}."


@pytest.mark.parametrize("name", uses.USES)
def test_stored_files_work_as_they_did(name, files):
    if name.startswith("nmn"):
        pytest.importorskip("en_core_web_sm")
    assert_holds(uses.as_json(uses.USES[name]()), EXPECTED[name], name)


def test_models_load_in_a_fresh_process(files):
    words = "gqa-run --questions questions.json --features features.h5 --out out.json"
    root = Path(kc.__file__).parents[1]
    processes.python("-c", FRESH_PROCESS, root, "predict", *words.split())
    assert uses.read_json("out.json") == EXPECTED["gqa_run"]["answers"]


def test_the_names_and_flags_that_the_docs_showed_remain():
    documented = set(interface.DOCUMENTED.read_text().splitlines())
    assert "keras_constraints ConstrainedModel fit labelled=" in documented
    assert documented - set(interface.listing()) == set()
