"""Any legal name works, or is refused before training starts."""

import os
import re

import pytest

from keras_constraints import experiments, storage

NOT_UTF8 = os.fsdecode(b"caf\xe9")


def test_the_longest_name_can_be_written(tmp_path):
    file, folder = tmp_path / ("f" * 255), tmp_path / ("ü" * 127)
    with storage.lock_file(file), storage.staged_file(file) as scratch:
        scratch.write_text("whole")
    with storage.staged_folder(folder) as scratch:
        (scratch / "inner").touch()
    assert file.read_text() == "whole"
    assert {*tmp_path.rglob("*")} == {file, folder, folder / "inner"}


def test_a_run_folder_that_tensorflow_cannot_name_is_refused(tmp_path):
    with (
        pytest.raises(ValueError, match=re.escape(r"caf\udce9/run' is not UTF-8")),
        experiments.RunFolder(tmp_path / NOT_UTF8 / "run"),
    ):
        pass
    assert not any(tmp_path.iterdir())


def test_the_emulation_of_windows_refuses_a_file_in_use(tmp_path, like_windows):
    path = tmp_path / "file"
    with path.open("w"), pytest.raises(PermissionError):
        tmp_path.rename(tmp_path.with_name("moved"))
    path.unlink()
    assert like_windows.pop() == str(path)
