"""The names of the files in run and comparison folders, and checks on a folder."""

import os
from pathlib import Path
from typing import Any

from keras_constraints.storage import read_json
from keras_constraints.storage.locks import LOCK

RUN, COMPARISON = "keras-constraints run", "keras-constraints comparison"
SETTINGS, METRICS, REPORT = "settings.json", "metrics.json", "report.html"
MODEL, SAVED_MODEL, LOGS, OUTPUTS = "model.keras", "saved_model", "logs", "outputs.npz"
CHECKPOINT, MANIFEST = "checkpoint", "written-files.json"
SUSPECTS = "suspects.csv"
# Names the folders, in the logs and the checkpoint, of a check's further attempts.
ATTEMPT = "check-"
REPLACED, INTERRUPTED = ".replaced-", ".interrupted"

# Older folders do not record these, and resume without comparing them.
_OPTIONAL = {"distill_arguments", "data_sha256", "check"}
# What follows from a table. A later release may divide its rows differently.
_OF_THE_SPLIT = {"rows", "data_sha256", "steps_per_epoch", "batch_size"}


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


def changed_settings(folder: Path, settings: dict[str, Any], kind: str) -> list[str]:
    """The names of the settings that differ from the folder's, if it has any."""
    saved = read_json(folder / SETTINGS, kind) or settings
    ignored = {"versions", *(key for key in _OPTIONAL if saved.get(key) is None)}
    if _is_older_table(saved, settings):
        # It was trained with other defaults, so only what the user chose is compared.
        old, new = saved["task_settings"], settings["task_settings"]
        chosen = old.keys() - {"recipe", "columns"}
        ignored |= {"distill_epochs", "distill_arguments"}
        saved["task_settings"] = new | {key: old[key] for key in chosen}
    keys = (key for key in settings | saved if key not in ignored)
    return [key for key in keys if saved.get(key) != settings.get(key)]


def check_same_settings(
    folder: Path, settings: dict[str, Any], kind: str, may_restart: bool = False
) -> bool:
    """Refuses other settings. Returns whether the folder's run must start again."""
    changed = changed_settings(folder, settings, kind)
    saved = read_json(folder / SETTINGS, kind) or settings
    may_restart = may_restart and _is_older_table(saved, settings)
    if {*changed} - (_OF_THE_SPLIT if may_restart else set()):
        raise ValueError(
            f"{folder} was made with other data or settings ({', '.join(changed)}). "
            "Choose another folder."
        )
    return bool(changed)


def _is_older_table(saved: dict[str, Any], settings: dict[str, Any]) -> bool:
    old, new = (one.get("task_settings", ()) for one in (saved, settings))
    return saved.get("task") == "table" and "reading" in new and "reading" not in old


def _is_empty(folder: Path) -> bool:
    """Does not count what a command leaves if it is killed before its first file."""
    leftovers = LOCK, f".{SETTINGS}.*partial", f".{MANIFEST}.*partial"
    return all(any(map(entry.match, leftovers)) for entry in folder.iterdir())
