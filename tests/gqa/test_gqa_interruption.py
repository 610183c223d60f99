import base64
import errno
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from gqa.features import converted, open_features
from gqa.preparation.prepared import read_prepared
from keras_constraints.storage import staged_file

# A limit on the size of files makes real writes fail part way, as a full disk does.
# It runs apart, since HDF5 crashes only as its process ends.
WITH_LIMITS = """
import resource, sys
from gqa.command.main import main
for limit in sys.argv[1].split():
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(limit), resource.RLIM_INFINITY))
    print(main(sys.argv[2:]))
"""
KILLED_BEFORE_RENAMING = """
import os, signal, sys
from gqa.command.main import main
os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
main(sys.argv[1:])
"""
READERS = {"prepare": read_prepared, "convert": open_features}


def python(*words):
    command = [sys.executable, "-B", "-c", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def tsv(tmp_path):
    arrays = np.ones((36, 4), "float32"), np.ones((36, 64), "float32")
    cells = "\t".join(base64.b64encode(array.tobytes()).decode() for array in arrays)
    path = tmp_path / "features.tsv"
    path.write_text("".join(f"{image}\t9\t9\t36\t{cells}\n" for image in range(20)))
    return path


@pytest.fixture(params=READERS)
def written(request, gqa, stand_in, tsv, tmp_path):
    """A command's words, and the good output that it has written once."""
    out = tmp_path / "out" / "data.h5"
    sources = {"prepare": [stand_in, "--min-operation-count", 20], "convert": [tsv]}
    words = request.param, *sources[request.param], "--out", out, "--overwrite"
    gqa.succeeds(*words)
    return words, out


def test_a_full_disk_is_explained_and_the_last_output_stays(written):
    words, out = written
    good = out.read_bytes()
    limits = [0, 1000, len(good) // 2, len(good) - 1]
    result = python(WITH_LIMITS, " ".join(map(str, limits)), *words)
    assert (result.returncode, result.stdout.split()) == (0, ["1"] * len(limits))
    assert result.stderr.splitlines() == len(limits) * [
        f"gqa: error: {out}: File too large. Any earlier version is intact. Make room "
        "or choose another place, and run again."
    ]
    assert out.read_bytes() == good and list(out.parent.iterdir()) == [out]


def test_a_disk_that_is_found_full_only_on_syncing(written, gqa, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    words, out = written
    out.write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    assert f"{out}: No space left on device" in gqa.fails(*words)
    assert out.read_text() == "earlier" and list(out.parent.iterdir()) == [out]


def test_a_killed_command_leaves_the_last_output(written):
    words, out = written
    out.write_text("earlier")
    assert python(KILLED_BEFORE_RENAMING, *words).returncode == -signal.SIGKILL
    assert out.read_text() == "earlier"


def test_a_truncated_output_is_refused(written):
    (command, *_), out = written
    good = out.read_bytes()
    for size in (0, 100, len(good) // 2, len(good) - 1):
        out.write_bytes(good[:size])
        with pytest.raises(ValueError, match=f"data.h5 is damaged.* gqa {command}"):
            READERS[command](out)


def test_a_changed_byte_in_converted_features_is_refused(gqa, tsv, tmp_path):
    out = tmp_path / "data.h5"
    gqa.succeeds("convert", tsv, "--out", out)
    data = bytearray(out.read_bytes())
    data[data.index(np.ones((36, 64), "float32").tobytes()) + 100] ^= 1
    out.write_bytes(data)
    with open_features(out) as features:
        assert (features.read(["1"], 36) == 1).all()
        with pytest.raises(ValueError, match=r"data\.h5 is damaged.* gqa convert"):
            features.read(["0"], 36)


def test_a_truncated_input_leaves_the_last_output(gqa, stand_in, tsv, tmp_path):
    questions, out = tmp_path / "questions.json", tmp_path / "data.h5"
    questions.write_bytes((stand_in / "val_all_questions.json").read_bytes()[:-50])
    tsv.write_bytes(tsv.read_bytes()[:-50])
    out.write_text("earlier")
    to_out = "--out", out, "--overwrite"
    message = gqa.fails("prepare", "--train", questions, *to_out)
    assert f"{questions}: Input data was truncated" in message
    assert "line 20 is damaged or cut short" in gqa.fails("convert", tsv, *to_out)
    assert out.read_text() == "earlier"


def test_ctrl_c_stops_converting_at_the_next_image(gqa, tsv, tmp_path, monkeypatch):
    read_tsv, read = converted.read_tsv, []

    def interrupted(path):
        for detections in read_tsv(path):
            read.append(detections.image)
            if len(read) == 3:
                signal.raise_signal(signal.SIGINT)
            yield detections

    monkeypatch.setattr(converted, "read_tsv", interrupted)
    # The first lines are read ahead, to find the features' size.
    monkeypatch.setattr(converted, "_LINES_FOR_DEPTH", 2)
    # A test run in the background starts with Ctrl-C ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    outcome = gqa("convert", tsv, "--out", tmp_path / "data.h5")
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler
    assert (outcome.err, len(read)) == ("gqa: interrupted\n", 3)
    assert list(tmp_path.iterdir()) == [tsv]


def test_the_data_is_synced_before_it_is_named(tmp_path, monkeypatch):
    out, synced = tmp_path / "out", []
    monkeypatch.setattr(
        os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, out.exists()))
    )
    with staged_file(out) as scratch:
        scratch.write_text("new")
    assert synced == [(out.stat().st_ino, False), (tmp_path.stat().st_ino, True)]
