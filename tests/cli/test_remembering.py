"""A run remembers how its table was read, and outlives the release that began it."""

import csv
import io
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from keras_constraints.cli.main import main
from keras_constraints.experiments import inspection, reports

CLASSES = np.arange(60) % 3
NAMES = np.array(["x", "y", "z"])[CLASSES].tolist()
ROWS = [["id", "text", "group", "set"]] + [
    [f"№{row}", f"текст {row}", name, "unknown"] for row, name in enumerate(NAMES)
]
RANDOM = np.random.default_rng(0)
# The first column holds Unix times, and would drown the others.
VECTORS = np.c_[
    1.7e9 + RANDOM.uniform(0, 3600, 60),
    3 * np.eye(3)[CLASSES] + RANDOM.normal(0, 0.3, (60, 3)),
]


def write(path, encoding="utf-8"):
    if path.suffix == ".csv":
        path.write_text("\n".join(map(",".join, ROWS)), encoding)
        return path
    book = openpyxl.Workbook()
    book.active.append(ROWS[0])
    book.active.append(ROWS[1])
    sheet = book.create_sheet("Now")
    for row in ROWS:
        sheet.append(row)
    book.save(path)
    return path


def command(name, *words, vectors):
    return main([name, *map(str, words), "--vectors", str(vectors)])


def fit(folder, out, *more, name="fit"):
    flags = "--label-column=group", "--group-column=set", "--na-value=unknown"
    flags += "--encoding=cp1251", "--sheet=Now", "--out", out
    return command(name, folder / "t.xlsx", *flags, *more, vectors=folder / "v.npy")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("remembering")
    np.save(folder / "v.npy", VECTORS)
    write(folder / "t.xlsx")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reports, "render", lambda *_, **__: "")
        patch.setattr(inspection, "embedding_map", lambda *_: {})
        assert fit(folder, folder / "run") == 0
        yield folder


def predicted(capsys, folder, run, table, *flags):
    capsys.readouterr()
    assert command("predict", run, table, *flags, vectors=folder / "v.npy") == 0
    lines = list(csv.reader(io.StringIO(capsys.readouterr().out)))[1:]
    assert [line[0] for line in lines] == [row[0] for row in ROWS[1:]]
    return [line[1] for line in lines]


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("t.xlsx", None), ("t.csv", "cp1251"), ("t.csv", "utf-8"), ("t.csv", "utf-16")],
)
def test_predict_reads_as_fit_did(folder, tmp_path, capsys, name, encoding):
    table = write(tmp_path / name, encoding)
    with pytest.warns(UserWarning, match="No rows .* are related"):
        assert predicted(capsys, folder, folder / "run", table, "--reconcile") == NAMES


def test_a_flag_takes_the_place_of_what_was_remembered(folder, capsys):
    flags = folder / "t.xlsx", "--reconcile", "--na-value="
    assert len({*predicted(capsys, folder, folder / "run", *flags)}) == 1


def test_the_column_of_the_labels_gives_no_groups(folder, tmp_path, capsys):
    rows = [[*row[:2], "same"] for row in ROWS[1:]]
    table = tmp_path / "t.csv"
    table.write_text("\n".join(map(",".join, [ROWS[0][:3], *rows])), "utf-8")
    with pytest.warns(UserWarning, match="No rows .* are related"):
        assert predicted(capsys, folder, folder / "run", table, "--reconcile") == NAMES


def test_gradient_steps_scale_the_columns_and_restart(folder, tmp_path, capsys):
    assert fit(folder, tmp_path, "--epochs=2") == 0
    assert predicted(capsys, folder, tmp_path, folder / "t.xlsx") == NAMES
    # Left unfinished by the first release, it starts again.
    make_older(tmp_path, recipe=1)
    for name in "metrics.json", "written-files.json":
        (tmp_path / name).unlink()
    (tmp_path / "checkpoint").mkdir()
    (tmp_path / "checkpoint" / "phase-1.npz").write_text("made with another loss")
    assert fit(folder, tmp_path, "--epochs=2", "--resume") == 0
    assert predicted(capsys, folder, tmp_path, folder / "t.xlsx") == NAMES


def make_older(run, recipe=3, **changes):
    """Gives it the settings that an earlier release wrote."""
    path = run / "settings.json"
    settings = json.loads(path.read_text()) | changes
    del settings["task_settings"]["reading"]
    settings["task_settings"]["columns"] = {"group": "set"}
    if recipe > 1:
        settings["task_settings"]["recipe"] = recipe
    path.write_text(json.dumps(settings))


def test_an_older_run_with_another_split(folder, tmp_path, capsys):
    run = shutil.copytree(folder / "run", tmp_path / "run")
    make_older(run, data_sha256="other")
    before = (run / "metrics.json").read_text()
    assert fit(folder, run, "--resume") == 1
    assert (run / "metrics.json").read_text() == before
    (run / "metrics.json").unlink()
    assert fit(folder, run, "--resume", "--seed=1") == 1
    assert fit(folder, run, "--resume") == 0
    assert predicted(capsys, folder, run, folder / "t.xlsx") == NAMES


def test_an_older_comparison_with_another_split_keeps_its_runs(folder, tmp_path):
    def compare():
        return fit(folder, tmp_path, "--seeds=1", name="compare")

    shutil.copytree(folder / "run", tmp_path / "baseline" / "seed-0")
    settings = json.loads((folder / "run" / "settings.json").read_text())
    for key in "method", "check", "seed", "weight", "agreement_weight":
        del settings[key]
    settings["format"] = "keras-constraints comparison"
    (tmp_path / "settings.json").write_text(json.dumps(settings))
    make_older(tmp_path, data_sha256="other")
    (tmp_path / "metrics.json").write_text("{}")
    assert compare() == 1
    (tmp_path / "metrics.json").unlink()
    assert compare() == 0
    for place in tmp_path, tmp_path / "earlier-split":
        assert (place / "baseline" / "seed-0" / "model.keras").exists()


def test_a_finished_run_of_the_last_release_is_never_lost(tmp_path, monkeypatch):
    with tarfile.open(
        Path(__file__).parents[1] / "released/pretrained/067ddd7.tar.xz"
    ) as tar:
        tar.extractall(tmp_path, filter="data")
    run, table = tmp_path / "solved-vectors", tmp_path / "labels.csv"

    def files():
        paths = (path for path in run.rglob("*") if path.is_file())
        kept = (path for path in paths if path.name != "written-files.json")
        return {path: path.read_bytes() for path in kept}

    def again(flag):
        return command(
            "fit", table, "--out", run, flag, vectors=tmp_path / "vectors.npy"
        )

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    before = files()
    monkeypatch.setattr(
        "keras_constraints.classification.solver.Solver.__init__", interrupt
    )
    assert again("--overwrite") == 130
    assert files() == before
    table.write_text(table.read_text().replace("track", "pay", 1))
    assert again("--resume") == 1
    assert files() == before
