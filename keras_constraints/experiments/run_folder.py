"""Starts, resumes, overwrites and finishes the run in a folder.

While a finished run is being overwritten, its files wait in `.replaced-*/`. If the new
run fails, the earlier one is put back, and the new one waits in `.interrupted/` to be
resumed. Only files in a run's manifest are moved or deleted.
"""

import contextlib
import filecmp
import glob
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from platform import python_version
from typing import Any, Self

from keras_constraints import __version__
from keras_constraints.experiments import folders
from keras_constraints.experiments.folders import CHECKPOINT, LOGS, METRICS, SETTINGS
from keras_constraints.experiments.manifest import Manifest, list_files, move_file
from keras_constraints.experiments.settings import as_json
from keras_constraints.storage import lock_folder, read_json, write_json
from keras_constraints.storage.files import explaining_full_disk

# What `kc.Checkpoint` and `kc.EmbeddingProjector` write.
TRAINING_FILES = (
    f"{CHECKPOINT}/phase-[12].npz",
    f"{CHECKPOINT}/targets.h5",
    f"{LOGS}/phase_[12].tsv",
    f"{LOGS}/metadata.tsv",
    f"{LOGS}/projector_config.pbtxt",
)
_ATTEMPT_FILES = [name.replace("/", f"/{folders.ATTEMPT}*/") for name in TRAINING_FILES]
_SAVED_MODEL_FILES = (
    "saved_model/saved_model.pb",
    "saved_model/fingerprint.pb",
    "saved_model/variables/variables.index",
    "saved_model/variables/variables.data-?????-of-?????",
    "saved_model/assets/",
)
_LEGACY_FILES = folders.REPORT, folders.OUTPUTS, *TRAINING_FILES
_LIBRARIES = "tensorflow", "keras", "numpy"
_STAGING = ".unfinished-files"


class RunFolder:
    """A run folder, for a command that has its own training loop.

    Entering the `with` block locks the folder, and refuses one that may not be
    written. Do that before any slow work. Then call `start`, train, and call
    `finish`. Or call `experiments.run` in the block, which does those three.

    Args:
        path: A new or empty folder, or with `overwrite` or `resume`, a run's.
        kind: The `format` of its JSON files. Another kind's folder is refused.
        legacy_files: What runs of this kind wrote before they had manifests, apart
            from the settings, metrics, models and event files.

    Attributes:
        logs: The folder to give to `keras.callbacks.TensorBoard`.
        checkpoint: The folder for what a resumed run needs.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        resume: bool = False,
        kind: str = folders.RUN,
        legacy_files: Sequence[str] = _LEGACY_FILES,
    ) -> None:
        if resume and overwrite:
            raise ValueError("A run is either resumed or overwritten. Ask for one.")
        self.path = Path(path)
        self.logs, self.checkpoint = self.path / LOGS, self.path / CHECKPOINT
        self._overwrite, self._resume, self._kind = overwrite, resume, kind
        common = SETTINGS, METRICS, folders.MODEL, *_SAVED_MODEL_FILES
        self._legacy = [*common, *_event_files("*"), *legacy_files]
        self._current = Manifest(self.path)
        self._waiting = Manifest(self.path / folders.INTERRUPTED)
        self._on_exit = contextlib.ExitStack()

    def __enter__(self) -> Self:
        folders.check_kind(self.path, self._kind)
        with contextlib.ExitStack() as stack:
            stack.enter_context(lock_folder(self.path))
            if self._overwrite or self._resume:
                self._recover()
            else:
                self._refuse_existing_run()
            self._on_exit = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._on_exit.close()

    def start(
        self, settings: Mapping[str, Any], files: Sequence[str] = TRAINING_FILES
    ) -> dict[str, Any] | None:
        """Prepares for training. Returns the metrics if a resumed run has finished.

        Args:
            settings: All that decides the result. A run resumes only with the same.
            files: Relative glob patterns for the files that training writes into
                `checkpoint` and `logs`, apart from TensorBoard's event files.
        """
        self._settings = settings = as_json(settings)
        self._on_exit.callback(self._recover)
        current, waiting = self._current, self._waiting
        changed = folders.changed_settings(waiting.folder, settings, self._kind)[0]
        if not self._resume:
            waiting.discard()
            self._make_room()
        elif SETTINGS in waiting.files() and not changed:
            self._make_room()
            waiting.move_to(self.path)
        else:
            outdated = folders.check_same_settings(self.path, settings, self._kind)
            if (finished := read_json(self.path / METRICS, self._kind)) is not None:
                return finished
            if (self.path / METRICS).exists():
                raise ValueError(
                    f"{self.path / METRICS} is damaged. Restore it from a copy, or "
                    "replace the run with --overwrite. Its model is left as it is."
                )
            if outdated or not self._can_resume():
                current.delete()
        with contextlib.suppress(OSError):
            waiting.folder.rmdir()
        current.add([SETTINGS, *files, *_event_files(os.getpid())])
        if settings.get("check"):
            events = _event_files(os.getpid(), f"{LOGS}/{folders.ATTEMPT}*")
            current.add([*_ATTEMPT_FILES, *events])
        versions = {"keras-constraints": __version__, "python": python_version()}
        versions |= {name: import_module(name).__version__ for name in _LIBRARIES}
        write_json(self.path / SETTINGS, {**settings, "versions": versions}, self._kind)
        return None

    def finish(self, metrics: dict[str, Any], save: Callable[[Path], None]) -> None:
        """Stores the results, deletes the checkpoint, and marks the run as finished.

        Args:
            metrics: The content of `metrics.json`.
            save: Writes the model, the report and anything else into the scratch
                folder that it is given. Its files then move to the run folder.
        """
        staging = self.path / _STAGING
        with explaining_full_disk(self.path):
            # `save` may expect the layout of a run folder.
            (staging / LOGS).mkdir(parents=True)
            shutil.copy(self.path / SETTINGS, staging)
            save(staging)
            names = list_files(staging)
            self._claim_legacy_export(names)
            # An unfinished run without a manifest may have saved the same before.
            same = filecmp.cmpfiles(staging, self.path, names, shallow=False)[0]
            self._current.adopt(list(map(glob.escape, same)))
            self._current.add([METRICS, *map(glob.escape, names)])
            for name in names:
                move_file(name, staging, self.path)
            write_json(self.path / METRICS, metrics, self._kind)

    def report(
        self,
        title: str,
        scores: Mapping[str, Mapping[str, float]],
        history: Mapping[str, Sequence[float]],
    ) -> str:
        """Returns a page for `report.html`: scores, training curves and settings.

        Args:
            scores: For each row, such as "test", the same figures by name.
            history: As in `keras.callbacks.History`.
        """
        from keras_constraints.experiments import reports

        phase = {"history": history, "epochs": range(1, len(history["loss"]) + 1)}
        values = {"title": title, "settings": self._settings, "scores": scores}
        return reports.render("summary.html", phases=[phase], **values)

    def _refuse_existing_run(self) -> None:
        if (self.path / METRICS).exists():
            raise FileExistsError(
                f"{self.path} already holds a run. Choose another folder, or replace "
                "the run with --overwrite."
            )
        if (self.path / SETTINGS).exists() or self._current.files() or self._replaced():
            raise FileExistsError(
                f"{self.path} already holds an unfinished run. Go on with --resume, "
                "replace the run with --overwrite, or choose another folder."
            )

    def _replaced(self) -> list[Manifest]:
        return list(map(Manifest, sorted(self.path.glob(f"{folders.REPLACED}*"))))

    def _can_resume(self) -> bool:
        names = self._current.files()
        return SETTINGS in names and any(n.startswith(f"{CHECKPOINT}/") for n in names)

    def _make_room(self) -> None:
        """Sets a finished run aside, and deletes an unfinished one."""
        self._current.migrate(self._legacy)
        if self._current.is_finished:
            aside = tempfile.mkdtemp(prefix=folders.REPLACED, dir=self.path)
            self._current.move_to(Path(aside))
        else:
            self._current.delete()

    def _recover(self) -> None:
        """Leaves a finished run in place if there is one, and cleans up.

        It runs after every run, and before the next in case that one was killed.
        """
        current, waiting = self._current, self._waiting
        shutil.rmtree(self.path / _STAGING, ignore_errors=True)
        for run in current, waiting, *self._replaced():
            run.finish_move()
            for scratch in run.folder.glob(f".{folders.MANIFEST}.*.partial"):
                scratch.unlink()
        replaced = self._replaced()
        self._migrate([*replaced, waiting])
        for earlier in replaced:
            if current.is_finished or not earlier.is_finished:
                earlier.discard()
                continue
            if self._can_resume():
                waiting.discard()
                current.move_to(waiting.folder)
            current.discard()
            earlier.move_to(self.path)
        if current.is_finished and self._can_resume():
            current.delete(f"{CHECKPOINT}/")
        for run in waiting, *replaced:
            with contextlib.suppress(OSError):
                run.folder.rmdir()

    def _migrate(self, asides: list[Manifest]) -> None:
        """Writes the manifests that early releases did not.

        Those set aside whole folders, so the user's files are put back. A finished run
        in its place is left as it is, until another replaces it.
        """
        in_place = (self.path / METRICS).exists()
        for run in (run for run in asides if run.folder.is_dir() and not run.exists):
            # After a kill in mid-move, it holds only a part of the run in place.
            is_part = in_place and not (run.folder / METRICS).exists()
            if not is_part or self._current.exists or run is self._waiting:
                run.migrate(self._legacy)
            own = {*run.files(), folders.MANIFEST}
            for name in sorted({*list_files(run.folder)} - own):
                source, target = run.folder / name, self.path / name
                if name.endswith("/") or not os.path.lexists(target):
                    move_file(name, run.folder, self.path)
                else:
                    warnings.warn(f"{source} stays, as {target} exists.", stacklevel=1)
        if not in_place or any(run.exists for run in asides):
            self._current.migrate(self._legacy)

    def _claim_legacy_export(self, names: list[str]) -> None:
        """Takes a migrated run of the same task to have written these names too."""
        own = self._current.files()
        for run in self._replaced():
            saved = read_json(run.folder / SETTINGS, self._kind) or {}
            if run.is_guessed and saved.get("task") == self._settings.get("task"):
                old = [n for n in names if n not in own and (self.path / n).is_file()]
                run.adopt(list(map(glob.escape, old)))
                for name in old:
                    move_file(name, self.path, run.folder)


def _event_files(process: int | str, logs: str = LOGS) -> list[str]:
    """Returns patterns for a process's event files, whose names hold its id."""
    name = f"events.out.tfevents.*.{process}.*.v2"
    return [f"{logs}/{split}/{name}" for split in ("train", "validation")]
