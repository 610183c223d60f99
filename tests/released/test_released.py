"""What release acf5802 stored, offered and computed must hold in every later one.

On the machine that wrote the files, RELEASED_TOLERANCE=0 compares bit for bit.
"""

import gc
import itertools
import json
import os
import tarfile
from pathlib import Path

import numpy as np
import processes
import pytest
from released import interface, problems, uses

import keras_constraints as kc

HERE = Path(__file__).parent
# Another CPU rounds differently.
TOLERANCE = float(os.environ.get("RELEASED_TOLERANCE", 2e-4))

pytestmark = pytest.mark.filterwarnings("ignore:After projection")

with tarfile.open(HERE / "files.tar.xz") as archive:
    EXPECTED = json.load(archive.extractfile("expected.json"))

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


@pytest.mark.parametrize("method", EXPECTED["methods"])
def test_a_method_gives_the_weights_that_it_gave(method, tmp_path):
    weights = uses.as_json(problems.method_weights(method, tmp_path))
    assert_holds(weights, EXPECTED["methods"][method], method)


def test_the_stored_weights_tell_the_methods_apart():
    kernels = [np.array(one["encoder"][0]) for one in EXPECTED["methods"].values()]
    for first, second in itertools.combinations(kernels, 2):
        assert abs(first - second).max() > 5 * TOLERANCE


# Each is explained in docs/compatibility.md.
CHANGED_DEFAULTS = {
    "`arith train` defaults to --recipe adam",
    "`arith study` defaults to --recipe adam",
}


def test_released_names_arguments_and_flags_remain(files):
    released = (HERE / "interface.txt").read_text().splitlines()
    released = [line for line in released if line not in CHANGED_DEFAULTS]
    broken = interface.broken_promises(released, interface.listing())
    assert not broken, "\n".join(["This breaks programs written for acf5802:", *broken])


def test_only_additions_to_the_interface_pass():
    def broken(function):
        released = [*interface.describe("f", lambda a, b=1, *, c=None: 0)]
        return interface.broken_promises(released, [*interface.describe("f", function)])

    assert not broken(lambda a=0, b=1, c=None, d=2: 0)
    assert "no longer true: f takes c by keyword" in broken(lambda a, b=1: 0)
    assert broken(lambda a, b=2, *, c=None: 0) == ["no longer true: f defaults to b=1"]
    assert broken(lambda a, c=None, b=1: 0) == [
        "no longer true: f takes b as argument 2"
    ]
    assert broken(lambda a, b=1, *, c=None, d: 0) == ["newly true: f requires d"]
