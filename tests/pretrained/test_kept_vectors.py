"""The kept vectors only ever save time."""

import contextlib
import sqlite3

import numpy as np
import pytest
from huggingface_hub import constants

from keras_constraints.pretrained.cache import cached_vectors

TEXTS = [f"text {number}" for number in range(40)]
EXPECTED = np.random.default_rng(0).normal(size=(40, 384)).astype("float32")


def num_encoded():
    """Checks the vectors, and returns how many of them were computed."""
    asked = []

    def encode(texts):
        asked.extend(texts)
        return EXPECTED[[TEXTS.index(text) for text in texts]]

    np.testing.assert_array_equal(cached_vectors("a", TEXTS, encode), EXPECTED)
    return len(asked)


@pytest.fixture
def path(tmp_path):
    assert num_encoded() == 40
    [path] = tmp_path.glob("assets/keras-constraints/vectors/default/a-v1.sqlite")
    return path


DAMAGE = {
    "cut": lambda data: data[:-1000],
    "cut by a page": lambda data: data[:-4096],
    "zeroed": lambda data: data[:-1000] + bytes(1000),
    "one value": lambda data: data.replace(EXPECTED[7, :4].tobytes(), bytes(16)),
    "no database": lambda data: b"nothing" * 100,
}


@pytest.mark.parametrize("name", DAMAGE)
def test_damaged_vectors_are_computed_again_and_kept(path, name):
    path.write_bytes(DAMAGE[name](path.read_bytes()))
    assert num_encoded() > 0
    assert num_encoded() == 0


def test_a_file_without_checksums_is_used_unless_it_is_cut_short(path):
    with contextlib.closing(sqlite3.connect(path)) as store:
        store.executescript("DROP TABLE checksums; VACUUM")
    data = path.read_bytes()
    assert num_encoded() == 0
    path.write_bytes(data[:-1000])
    assert num_encoded() == 40


def test_without_a_place_to_keep_them_they_are_computed(path, monkeypatch):
    # Not even root can make a folder in a file, or a database of a folder.
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_ASSETS_CACHE", str(path))
        assert num_encoded() == 40
    path.unlink()
    path.mkdir()
    assert num_encoded() == 40
