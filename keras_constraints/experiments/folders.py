"""The names of the files in run and comparison folders, and checks on a folder."""

import os
from pathlib import Path
from typing import Any

from keras_constraints.storage import read_json
from keras_constraints.storage.locks import LOCK

Json = dict[str, Any]
RUN, COMPARISON = "keras-constraints run", "keras-constraints comparison"
SETTINGS, METRICS, REPORT = "settings.json", "metrics.json", "report.html"
MODEL, SAVED_MODEL, LOGS, OUTPUTS = "model.keras", "saved_model", "logs", "outputs.npz"
CHECKPOINT, MANIFEST = "checkpoint", "written-files.json"
SUSPECTS = "suspects.csv"
# Names the folders, in the logs and the checkpoint, of a check's further attempts.
ATTEMPT = "check-"
REPLACED, INTERRUPTED = ".replaced-", ".interrupted"

# Older folders do not record these, and resume without comparing them.
_OPTIONAL = {"distill_arguments", "data_sha256", "check", "features_sha256"}
# What follows from a table, in ways that differ between releases.
_OF_TRAINING = {"distill_epochs", "distill_arguments", "loss"}
_DERIVED = {"rows", "data_sha256", "steps_per_epoch", "batch_size", *_OF_TRAINING}


class SettingsMismatchError(ValueError):
    """A folder cannot be resumed, as it was made with other data or settings."""


def check_kind(folder: Path, kind: str) -> None:
    """Refuses a folder that is neither new, empty, nor of this kind."""
    if os.fsencode(folder) != str(folder).encode("utf-8", "replace"):
        raise ValueError(
            f"The path {str(folder)!a} is not UTF-8, so TensorFlow cannot write there. "
            "Choose another folder."
        )
    if not folder.exists() or (folder.is_dir() and _is_empty(folder)):
        return
    # A run that was killed as it began may have no settings in place.
    if (folder / MANIFEST).exists() and not (folder / SETTINGS).exists():
        return
    places = [folder, *folder.glob(f"{REPLACED}*")]
    if all(read_json(place / SETTINGS, kind) is None for place in places):
        raise FileExistsError(
            f"{folder} exists and is not a {kind}. Choose a new or empty folder."
        )


def changed_settings(folder: Path, settings: Json, kind: str) -> tuple[list[str], bool]:
    """Returns the settings that differ, and whether the folder is an old table's."""
    saved = read_json(folder / SETTINGS, kind) or settings
    ignored = {"versions", *(key for key in _OPTIONAL if saved.get(key) is None)}
    old, new = (one.get("task_settings", {}) for one in (saved, settings))
    old |= {key: new[key] for key in _OPTIONAL & new.keys() - old.keys()}
    if older := saved.get("task") == "table" and "reading" in new.keys() - old.keys():
        # It was trained with other defaults, so only what the user chose is compared.
        chosen = old.keys() - {"recipe", "columns"}
        saved["task_settings"] = new | {key: old[key] for key in chosen}
        if kind == COMPARISON or (folder / METRICS).exists():
            ignored |= _OF_TRAINING
        elif "recipe" not in old:
            saved["loss"] = "another"  # The first release's checkpoints would not fit.
    keys = (key for key in settings | saved if key not in ignored)
    return [key for key in keys if saved.get(key) != settings.get(key)], older


def check_same_settings(folder: Path, settings: Json, kind: str) -> bool:
    """Refuses other settings. Returns whether what was begun must start again."""
    changed, is_older = changed_settings(folder, settings, kind)
    may_restart = is_older and not (folder / METRICS).exists()
    if {*changed} - (_DERIVED if may_restart else set()):
        raise SettingsMismatchError(
            f"{folder} was made with other data or settings ({', '.join(changed)}). "
            "Choose another folder."
        )
    return bool(changed)


def _is_empty(folder: Path) -> bool:
    """Returns whether it holds at most what a command leaves if killed at once."""
    leftovers = LOCK, f".{SETTINGS}.*partial", f".{MANIFEST}.*partial"
    return all(any(map(entry.match, leftovers)) for entry in folder.iterdir())
