import os
from pathlib import Path

import pytest

# Tests run in parallel processes on tiny models, where thread pools only cost time.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def advising():
    folder = Path(os.environ.get("KERAS_CONSTRAINTS_DATA", ""), "advising")
    if not (folder / "questions.csv").exists():
        pytest.skip("set KERAS_CONSTRAINTS_DATA to the folder that holds advising/")
    return folder


@pytest.fixture
def mixed_float16():
    import keras

    keras.config.set_dtype_policy("mixed_float16")
    yield
    keras.config.set_dtype_policy("float32")
