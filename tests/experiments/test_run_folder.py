"""Overwriting, failing and being killed, with a stand-in for training."""

import contextlib
import json
import os
import shutil
from pathlib import Path

import pytest

from keras_constraints.experiments import RunFolder

MANIFEST = "written-files.json"
USERS_FILES = [
    "table.csv",
    "logs/notes.txt",
    "logs/train/notes.txt",
    "saved_model/README",
    "saved_model/variables/notes.txt",
    "checkpoint/mine.npz",
]
SAVED = "model.keras", "saved_model/saved_model.pb", "vocabulary.json"


def write(folder, names, text):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def run(folder, name, meanwhile=lambda: None, saved=SAVED, **again):
    """Every file that it writes holds `name`."""
    with RunFolder(folder, **again) as own:
        if finished := own.start({"task": "toy", "name": name}):
            return finished
        metrics = {"name": name, "resumed": (own.checkpoint / "phase-1.npz").exists()}
        events = f"logs/train/events.out.tfevents.{name}.host.{os.getpid()}.0.v2"
        write(folder, [events, "checkpoint/phase-1.npz"], name)
        meanwhile()
        own.finish(metrics, lambda staging: write(staging, saved, name))
    return metrics


def interrupt():
    raise InterruptedError


def assert_holds_only(folder, name):
    """The whole of that run, the user's files, and nothing else."""
    found = contents(folder)
    assert {found.pop(file) for file in USERS_FILES} == {"mine"}
    for file in "settings.json", "metrics.json":
        assert json.loads(found.pop(file))["name"] == name
    found.pop(MANIFEST, None)
    assert list(found.values()) == [name] * (len(SAVED) + 1), found


@pytest.fixture(params=["with a manifest", "from before manifests"])
def folder(request, tmp_path):
    """A finished run, among the user's own files."""
    run(tmp_path / "run", "old")
    if request.param == "from before manifests":
        (tmp_path / "run" / MANIFEST).unlink()
    write(tmp_path / "run", USERS_FILES, "mine")
    return tmp_path / "run"


def test_overwriting_replaces_only_the_runs_own_files(folder):
    def check_in_place():
        assert {contents(folder)[name] for name in USERS_FILES} == {"mine"}

    run(folder, "new", check_in_place, overwrite=True)
    assert_holds_only(folder, "new")


def test_a_failed_overwrite_keeps_files_added_meanwhile(folder):
    before, added = contents(folder), ["added.txt", "logs/train/added.txt"]

    def fail():
        write(folder, added, "mine")
        interrupt()

    with pytest.raises(InterruptedError):
        run(folder, "new", fail, overwrite=True)
    shown = {k: v for k, v in contents(folder).items() if ".interrupted/" not in k}
    # A run from before manifests has got one, which lists its files and no others.
    recorded = json.loads(shown.pop(MANIFEST))["files"]
    assert {*recorded} - {"logs/"} <= before.keys() - {
        *USERS_FILES
    } and "model.keras" in recorded
    before.pop(MANIFEST, None)
    assert shown == before | dict.fromkeys(added, "mine")
    assert run(folder, "new", resume=True) == {"name": "new", "resumed": True}
    assert all((folder / name).exists() for name in added)


@pytest.mark.parametrize("fails", [False, True])
def test_a_kill_at_any_step_loses_and_hides_nothing(folder, fails, monkeypatch):
    states = {}

    def copying_first(change):
        def changed(*arguments, **options):
            # What a kill at this moment would leave.
            states[json.dumps(contents(folder), sort_keys=True)] = None
            return change(*arguments, **options)

        return changed

    with monkeypatch.context() as patch, contextlib.suppress(InterruptedError):
        for name in "rename", "replace", "unlink":
            patch.setattr(os, name, copying_first(getattr(os, name)))
        run(folder, "new", interrupt if fails else lambda: None, overwrite=True)
    assert len(states) > 20

    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    for state in map(json.loads, states):
        assert {state[name] for name in USERS_FILES} == {"mine"}
        shown = json.loads(state.get("metrics.json", "{}")).get("name")
        assert not shown or {state[name] for name in SAVED} == {shown}
        shutil.rmtree(folder)
        for name, text in state.items():
            write(folder, [name], text)

        survivor = "new" if shown == "new" else "old"
        assert run(folder, survivor, interrupt, resume=True)["name"] == survivor
        assert {contents(folder)[name] for name in SAVED} == {survivor}
        run(folder, "last", overwrite=True)
        assert_holds_only(folder, "last")


def test_a_half_written_marker_does_not_finish_a_run(tmp_path, monkeypatch):
    write_text = Path.write_text

    def stop_halfway(path, text, *more):
        if "metrics.json" not in path.name:
            return write_text(path, text, *more)
        write_text(path, text[: len(text) // 2])
        assert not (tmp_path / "metrics.json").exists()
        return interrupt()

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_text", stop_halfway)
        with pytest.raises(InterruptedError):
            run(tmp_path, "new")
    assert run(tmp_path, "new", resume=True) == {"name": "new", "resumed": True}


def test_a_users_file_with_a_name_that_the_run_needs_stops_it(tmp_path):
    run(tmp_path, "old", saved=["model.keras"])
    write(tmp_path, ["vocabulary.json"], "mine")
    with pytest.raises(FileExistsError, match=r"vocabulary\.json was not written by"):
        run(tmp_path, "new", overwrite=True)
    found = contents(tmp_path)
    assert (found["vocabulary.json"], found["model.keras"]) == ("mine", "old")
    (tmp_path / "vocabulary.json").unlink()
    assert run(tmp_path, "new", resume=True)["resumed"]


def test_files_hidden_by_a_killed_overwrite_from_before_manifests_return(tmp_path):
    aside = tmp_path / ".replaced-abc"
    run(aside, "old")
    (aside / MANIFEST).unlink()
    write(aside, USERS_FILES, "mine")
    settings = (aside / "settings.json").read_text().replace('"old"', '"new"')
    write(tmp_path, ["settings.json"], settings)
    write(tmp_path, ["checkpoint/phase-1.npz"], "new")
    with RunFolder(tmp_path, resume=True):
        # A command reads its table here, before it starts the run.
        assert (tmp_path / "table.csv").exists()
    assert run(tmp_path, "new", resume=True)["resumed"]
    assert_holds_only(tmp_path, "new")


def test_a_run_that_was_killed_while_saving_resumes(folder):
    (folder / "metrics.json").unlink()
    run(folder, "old", resume=True)
    assert_holds_only(folder, "old")


def test_a_linked_log_folder_stays_a_link(tmp_path):
    folder, elsewhere = tmp_path / "run", tmp_path / "elsewhere"
    run(folder, "old")
    (folder / "logs").rename(elsewhere)
    (folder / "logs").symlink_to(elsewhere)
    write(elsewhere, ["notes.txt"], "mine")
    run(folder, "new", overwrite=True)
    assert (folder / "logs").is_symlink()
    assert sorted(contents(elsewhere).values()) == ["mine", "new"]


def test_a_run_that_an_early_release_had_half_set_aside_is_made_whole(tmp_path):
    run(tmp_path, "old")
    (tmp_path / MANIFEST).unlink()
    write(tmp_path, USERS_FILES, "mine")
    before, aside = contents(tmp_path), tmp_path / ".replaced-abc"
    aside.mkdir()
    for name in "settings.json", "logs", "table.csv":
        (tmp_path / name).rename(aside / name)
    assert run(tmp_path, "old", resume=True)["name"] == "old"
    assert contents(tmp_path) == before
