import json
import os
import subprocess
import sys

import pytest

from keras_constraints import __version__
from keras_constraints.cli import check
from keras_constraints.cli.main import main

TABLE = """key,text,label,group,operations,split
a,one,x,g,p|q,train
b,two,y,g,,test
c,three,,g,,train
d,four,x,,,train
e,five,X,,,dev
f,six,x,,,train
"""
PAIRS = "first,second,relation\nd,f,equivalent\nd,e,entails\ne,f,entails\na,d,entails\n"


@pytest.fixture
def arguments(tmp_path):
    table, pairs = tmp_path / "t.csv", tmp_path / "p.csv"
    table.write_text(TABLE)
    pairs.write_text(PAIRS)
    return ["check", str(table), "--pairs", str(pairs), "--id-column", "KEY"]


def test_json_report(arguments, capsys):
    assert main([*arguments, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    counts = [report[name] for name in ["rows", "labelled", "classes", "groups"]]
    assert counts == [6, 5, 3, 2]
    assert report["labels"] == {"x": 3, "X": 1, "y": 1}
    assert report["coverage"] == pytest.approx(
        {"equivalent": 5 / 6, "entails": 4 / 6, "operations": 1 / 6}
    )
    assert report["largest_groups"] == [
        {"rows": 3, "ids": ["a", "b", "c"]},
        {"rows": 2, "ids": ["d", "f"]},
    ]
    assert report["cycles"]["examples"] == [{"rows": 3, "ids": ["d", "e", "f"]}]
    assert report["label_conflicts"] == {
        "count": 1,
        "examples": [{"ids": ["a", "b"], "labels": [["x"], ["y"]]}],
    }
    assert report["groups_spanning_splits"] == {
        "count": 1,
        "examples": [{"ids": ["a", "b"], "splits": ["train", "test"]}],
    }
    assert report["splits"]["train"] == {"rows": 4, "labelled": 3}


def test_text_report(arguments, capsys):
    assert main(arguments) == 0
    report = capsys.readouterr().out
    assert "rows: 6 (5 labelled)" in report
    assert "cycles of entailment: 1\n  3 rows: ids 'd', 'e', 'f'" in report
    assert "id 'a' is 'x', id 'b' is 'y'" in report
    assert "id 'a' is train, id 'b' is test" in report
    assert "The labels 'x', 'X' count as different classes" in report
    assert "No training row has the label(s) 'X', 'y'" in report


def test_a_placeholder_group_is_reported_without_failing(tmp_path, capsys):
    path = tmp_path / "t.csv"
    path.write_text("text,label,group\n" + "".join(f"t{n},x,0\n" for n in range(60)))
    assert main(["check", str(path)]) == 0
    report = capsys.readouterr().out
    assert "One group holds 60 of the 60 rows" in report
    assert "cannot be split for training" in report


def test_unknown_ids_fail_in_one_line(arguments, capsys):
    assert main(arguments[:4]) == 1
    output = capsys.readouterr()
    assert not output.out
    (line,) = output.err.splitlines()
    assert "p.csv, row 2: the id 'd' is not among" in line
    assert "no id column" in line


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (KeyboardInterrupt(), 130, "interrupted"),
        (PermissionError(13, "Denied", "t.csv"), 1, "error: t.csv: Denied."),
        (ValueError("two\n  lines"), 1, "error: two lines"),
    ],
)
def test_failures_have_no_traceback(
    arguments, capsys, monkeypatch, error, status, message
):
    def fail(table):
        raise error

    monkeypatch.setattr(check, "check_table", fail)
    assert main(arguments) == status
    assert capsys.readouterr().err == f"keras-constraints: {message}\n"


def test_version(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"keras-constraints {__version__}\n"


def test_a_closed_pipe_is_silent(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "keras_constraints", *arguments]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.parametrize("ask_for_help", [False, True])
def test_tensorflow_is_not_imported(arguments, ask_for_help):
    command = [sys.executable, "-X", "importtime", "-m", "keras_constraints"]
    command += ["--help"] if ask_for_help else arguments
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.split("|")[-1].strip().split(".")[0] for line in log.splitlines()}
    assert "keras_constraints" in imported
    assert not imported & {"tensorflow", "keras"}
