"""Records which files in a folder a run wrote, and moves or deletes only those.

A name is recorded before its file is written, so the record is right even after a
kill. Names are relative glob patterns; one that ends in "/" is an empty folder.
"""

import contextlib
import glob
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

from keras_constraints.experiments.folders import MANIFEST, METRICS, SETTINGS
from keras_constraints.storage import read_json, write_json

_KIND = "keras-constraints manifest"


class Manifest:
    """The files of the run in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def exists(self) -> bool:
        return bool(self._read())

    @property
    def is_finished(self) -> bool:
        return METRICS in self.files()

    @property
    def is_guessed(self) -> bool:
        """Whether `migrate` wrote it, which cannot know what a task exported."""
        return self._read().get("guessed", False)

    def migrate(self, patterns: Sequence[str]) -> None:
        """Writes the manifest of a run from before there were manifests."""
        if not self.exists and (self.folder / SETTINGS).exists():
            self.write(patterns, guessed=True)

    def files(self) -> list[str]:
        """Lists the recorded files that exist, metrics.json and settings.json first."""
        names = _matching(self.folder, self._read().get("files", ()))
        return sorted(names, key=lambda name: (name != METRICS, name != SETTINGS, name))

    def add(self, patterns: Sequence[str]) -> None:
        """Records files that are about to be written. Refuses if one is the user's."""
        self.refuse_others(patterns)
        self.adopt(patterns, guessed=False)

    def adopt(self, patterns: Sequence[str], **more: Any) -> None:
        """Records files as the run's, even if they exist already."""
        self.write([*self._read().get("files", ()), *patterns], **more)

    def delete(self, prefix: str = "") -> None:
        """Deletes the files whose names start with `prefix`, and records the rest."""
        names = self.files()
        self.write(map(glob.escape, names))
        for name in names:
            if name.startswith(prefix):
                if not name.endswith("/"):
                    (self.folder / name).unlink()
                remove_empty_folders(self.folder, name)
        self.write(map(glob.escape, self.files()))

    def discard(self) -> None:
        """Deletes the files, and the manifest too."""
        if self.exists:
            self.delete()
            (self.folder / MANIFEST).unlink()

    def move_to(self, folder: Path) -> None:
        """Moves the run to a folder that has none, recording the move first."""
        names = list(map(glob.escape, self.files()))
        Manifest(folder).refuse_others(names)
        to = PurePath(os.path.relpath(folder, self.folder)).as_posix()
        self.write(names, moving_to=to)
        self.finish_move()

    def finish_move(self) -> None:
        """Completes a move that was interrupted, if there is one."""
        record = self._read()
        if "moving_to" not in record:
            return
        target = Manifest(self.folder / record["moving_to"])
        target.folder.mkdir(exist_ok=True)
        # metrics.json marks a run as finished. It is the first to leave the run
        # folder, and the last to come back.
        names = self.files()
        for name in reversed(names) if record["moving_to"] == ".." else names:
            move_file(name, self.folder, target.folder)
        target.write(record["files"], guessed=self.is_guessed)
        (self.folder / MANIFEST).unlink()

    def refuse_others(self, patterns: Sequence[str]) -> None:
        """Refuses patterns that match a file which the run did not write."""
        names = _matching(self.folder, patterns)
        if others := {n for n in names if not n.endswith("/")} - {*self.files()}:
            raise _in_the_way(self.folder / min(others))

    def _read(self) -> dict[str, Any]:
        return read_json(self.folder / MANIFEST, _KIND) or {}

    def write(self, patterns: Iterable[str], **more: Any) -> None:
        """Replaces the record."""
        path = self.folder / MANIFEST
        if path.exists() and not self.exists:
            raise _in_the_way(path)
        record = {"files": sorted({*patterns}), "guessed": self.is_guessed, **more}
        write_json(path, record, _KIND)


def list_files(folder: Path) -> list[str]:
    """Lists the files, links and empty folders at any depth, as a manifest does."""
    names = []
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if path.is_symlink() or not path.is_dir():
            names.append(name)
        elif not any(path.iterdir()):
            names.append(f"{name}/")
    return names


def move_file(name: str, source: Path, target: Path) -> None:
    (target / name.rpartition("/")[0]).mkdir(parents=True, exist_ok=True)
    if not name.endswith("/"):
        shutil.move(source / name, target / name)
    remove_empty_folders(source, name)


def remove_empty_folders(root: Path, name: str) -> None:
    """Removes the folders between `root` and the file `name`, if they are empty."""
    with contextlib.suppress(OSError):
        while name := name.rpartition("/")[0]:
            (root / name).rmdir()


def _matching(folder: Path, patterns: Iterable[str]) -> set[str]:
    """Finds the files that match, and scratch copies that a killed process left."""
    found = set()
    for pattern in patterns:
        path = PurePosixPath(pattern)
        # A damaged or edited manifest must not reach outside the folder.
        if PurePath(pattern).anchor or ".." in PurePath(pattern).parts:
            continue
        for wanted in pattern, str(path.with_name(f".{path.name}.*.partial")):
            names = glob.glob(wanted, root_dir=folder)  # noqa: PTH207
            found |= {name.replace(os.sep, "/") for name in names}
    return found


def _in_the_way(path: Path) -> FileExistsError:
    return FileExistsError(
        f"{path} was not written by this run, which needs that name. Move the file, "
        "and run the command again. With --resume it keeps any progress."
    )
