"""What a release stored must open in every later one, and answer as it did.

On the machine that wrote the files, RELEASED_TOLERANCE=0 compares bit for bit.
"""

import gc
import json
import math
import os
import pickle
import re
import tarfile
from pathlib import Path

import processes
import pytest
from released import interface
from released.problems import command, read_json, result_of

import keras_constraints as kc

HERE = Path(__file__).parent
ARCHIVES = sorted(HERE.glob("*/*.tar.xz"))
# Another CPU rounds differently, and extracted features are stored in half precision.
TOLERANCES = {"scratch": 2e-4, "pretrained": 1e-3}
NEED_A_PARSER = re.compile("nmn_|extracted_features|logic_network|module_network")

# By release, the paths of results that may differ, for the reasons given. They must
# still be there, as finite values of the same type. All others are compared.
CHANGED = {
    "acf5802": [
        r".*/seconds$",
        # It was a share of pairs, and is now a distance.
        r".*/equivalence_violation/",
        # What is trained on or anew, under today's method, need not end as it did.
        r"checkpoint_in_phase_1/(history/0/\w+/[3-9]|history/1|trained)",
        r"comparison/(outputs/.*seed-1|metrics/methods/\w+/phases)",
        # Today's model has more metrics, so those of the interrupted epoch begin again.
        r"checkpoint_in_phase_2/history/1/\w+/1$",
        # A resumed run writes today's format.
        r"gqa_interrupted_run/vocabulary/format_version",
    ],
    # The two epochs after the checkpoint are taught by today's method.
    "067ddd7": [r"teaching_checkpoint/1/[23]$"],
}

pytestmark = pytest.mark.filterwarnings("ignore:After projection")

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
def in_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """Skips what takes much of a tiny run's time: plots, and sweeps of old objects."""
    monkeypatch.setattr("matplotlib.figure.Figure.draw", lambda self, renderer: None)
    gc.freeze()
    yield
    gc.unfreeze()


def expected(archive):
    with tarfile.open(archive) as files:
        return json.load(files.extractfile("expected.json"))


def unpack(archive):
    with tarfile.open(archive) as files:
        files.extractall(filter="data")


def release_of(archive):
    return archive.name.removesuffix(".tar.xz")


def differences(found, released, path, tolerance, changed=()):
    """Yields a message for each value that differs. A dict may have gained keys."""
    has_changed = any(re.match(pattern, path) for pattern in changed)
    if isinstance(released, dict) and isinstance(found, dict):
        lost = released.keys() - found.keys()
        yield from (f"{path} has lost its field {key!r}" for key in lost)
        keys = [key for key in released if key in found]
    elif isinstance(released, list) and isinstance(found, list):
        if len(found) != len(released):
            yield f"{path} has {len(found)} entries, and had {len(released)}"
        keys = range(min(len(found), len(released)))
    else:
        keys, is_float = [], isinstance(released, float)
        if has_changed:
            same = type(found) is type(released)
            same = same and (not is_float or math.isfinite(found))
        elif is_float:
            same = found == pytest.approx(released, rel=tolerance, abs=tolerance)
        else:
            same = found == released
        if not same:
            yield f"{path} is {found!r}, and was {released!r}"
    for key in keys:
        parts = found[key], released[key], f"{path}/{key}"
        yield from differences(*parts, tolerance, changed)


@pytest.mark.parametrize(
    ("archive", "name"),
    [
        pytest.param(archive, name, id=f"{release_of(archive)}-{name}")
        for archive in ARCHIVES
        for name in expected(archive)
    ],
)
def test_stored_files_work_as_they_did(archive, name, request):
    if NEED_A_PARSER.search(name):
        request.getfixturevalue("parser")
    unpack(archive)
    suite, released = archive.parent.name, read_json("expected.json")[name]
    tolerance = float(os.environ.get("RELEASED_TOLERANCE", TOLERANCES[suite]))
    changed = CHANGED.get(release_of(archive), ())
    found = result_of(suite, name)
    assert [*differences(found, released, name, tolerance, changed)] == []


@pytest.mark.parametrize(
    "found",
    [
        {"same": 0.6, "moved": [1.0], "empty": {}},
        {"same": 0.5, "moved": [math.nan], "empty": {}},
        {"same": 0.5, "moved": [None], "empty": {}},
        {"same": 0.5, "moved": [], "empty": {}},
        {"same": 0.5, "moved": [1.0], "empty": 1},
        {"same": 0.5, "moved": [1.0]},
    ],
)
def test_the_comparison_notices_a_wrong_value(found):
    released = {"same": 0.5, "moved": [2.0], "empty": {}}
    assert len([*differences(found, released, "", 1e-3, ["/moved"])]) == 1


def test_models_load_in_a_fresh_process():
    unpack(HERE / "scratch/acf5802.tar.xz")
    words = "gqa-run --questions questions.json --features features.h5 --out out.json"
    root = Path(kc.__file__).parents[1]
    processes.python("-c", FRESH_PROCESS, root, "predict", *words.split())
    assert read_json("out.json") == read_json("expected.json")["gqa_run"]["answers"]


def test_earlier_classifiers_say_that_they_cannot_abstain():
    unpack(HERE / "pretrained/067ddd7.tar.xz")
    with pytest.raises(AssertionError, match=r"cannot abstain\. Fit the table again"):
        command("keras-constraints predict solved-texts table.csv --abstain")
    with pytest.raises(ValueError, match="Fit it again"):
        pickle.loads(Path("ngrams.pickle").read_bytes()).abstains(["any text"])


def test_the_names_and_flags_that_the_docs_showed_remain():
    documented = set(interface.DOCUMENTED.read_text().splitlines())
    assert "keras_constraints ConstrainedModel fit labelled=" in documented
    assert documented - set(interface.listing()) == set()
