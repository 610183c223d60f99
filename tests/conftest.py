import gc
import os
import sys
from pathlib import Path

import processes
import pytest

# Tests run in parallel processes on tiny models, where thread pools only cost time.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def quick_graphs():
    if "tensorflow" in sys.modules:
        processes.make_graphs_quickly()


@pytest.fixture(scope="session")
def advising():
    folder = Path(os.environ.get("KERAS_CONSTRAINTS_DATA", ""), "advising")
    if not (folder / "questions.csv").exists():
        pytest.skip("set KERAS_CONSTRAINTS_DATA to the folder that holds advising/")
    return folder


@pytest.fixture
def like_windows(monkeypatch):
    """Fails a test that moves or deletes a file in use, even if it hides the error."""
    import windows

    if not Path("/proc/self/maps").exists():
        yield []
        return
    # A file must not be closed by the luck of a collection.
    gc.disable()
    refused = windows.emulate(monkeypatch)
    yield refused
    gc.enable()
    assert refused == []


@pytest.fixture
def awkward_name():
    """Special to patterns, format strings and shells."""
    return "run[1] *? ü日本 %s {x} \\ $HOME"


@pytest.fixture
def mixed_float16():
    import keras

    keras.config.set_dtype_policy("mixed_float16")
    yield
    keras.config.set_dtype_policy("float32")


@pytest.fixture(scope="session")
def parser():
    pytest.importorskip(
        "en_core_web_sm", reason="run `python -m spacy download en_core_web_sm`"
    )
