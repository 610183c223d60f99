"""A second writer is refused at once, and a killed one blocks nobody."""

import contextlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from arith.__main__ import build_parser
from gqa.command.main import main as gqa
from keras_constraints import experiments, storage
from keras_constraints.cli.main import main as tables
from nmn.command.main import main as nmn

HOLDER = """
import pathlib, sys
from keras_constraints import storage
with storage.lock_folder(pathlib.Path(sys.argv[1])):
    print("held", flush=True)
    sys.stdin.read()
"""


def arith(words):
    return experiments.run_command(build_parser(), words)


@contextlib.contextmanager
def held_by_another_thread(lock):
    with ThreadPoolExecutor(1) as other:
        other.submit(lock.__enter__).result()
        try:
            yield
        finally:
            other.submit(lock.__exit__, None, None, None).result()


def test_a_killed_process_leaves_no_lock(tmp_path):
    command = [sys.executable, "-c", HOLDER, tmp_path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as holder:
        assert holder.stdout.readline() == "held\n"
        # A refusal must not delete the holder's lock file, so it is tried twice.
        for _ in range(2):
            refused = pytest.raises(FileExistsError, match="in use by another command")
            with refused, storage.lock_folder(tmp_path):
                pass
        holder.kill()
    with experiments.RunFolder(tmp_path):
        pass
    assert list(tmp_path.iterdir()) == []


def test_the_holder_may_lock_again_and_still_holds_afterwards(tmp_path):
    folder = tmp_path / "runs" / "first"
    with storage.lock_folder(folder), ThreadPoolExecutor(1) as other:
        with storage.lock_folder(folder / ".." / "first"):
            pass
        with pytest.raises(FileExistsError):
            other.submit(storage.lock_folder(folder).__enter__).result()
    assert list(tmp_path.iterdir()) == []


# No input exists, so each refusal comes before any is read.
@pytest.mark.parametrize(
    ("main", "words", "lock"),
    [
        (tables, "fit a.csv", storage.lock_folder),
        (tables, "fit a.csv --overwrite", storage.lock_folder),
        (tables, "compare a.csv", storage.lock_folder),
        (arith, "train --resume", storage.lock_folder),
        (arith, "study", storage.lock_folder),
        (gqa, "train a.h5 --blind", storage.lock_folder),
        (gqa, "ablate a.h5 --blind", storage.lock_folder),
        (gqa, "synth --images=10", storage.lock_file),
        (gqa, "prepare --train a.json", storage.lock_file),
        (gqa, "convert a.tsv", storage.lock_file),
        (gqa, "predict run --questions a.json", storage.lock_file),
        (nmn, "geoqa a", storage.lock_folder),
        (nmn, "shapes a", storage.lock_folder),
        (nmn, "gqa a.h5 --features=a", storage.lock_folder),
    ],
)
def test_a_second_command_is_refused(main, words, lock, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with held_by_another_thread(lock(tmp_path / "out")):
        assert main([*words.split(), "--out=out"]) == 1
    assert "out is in use by another command" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []
