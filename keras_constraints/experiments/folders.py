"""The files of a run folder, and when they may be written."""

import json
from pathlib import Path
from typing import Any

from keras_constraints.storage.files import staged_file
from keras_constraints.storage.versions import check_version

FORMAT_VERSION = 1
RUN, COMPARISON = "keras-constraints run", "keras-constraints comparison"
SETTINGS, METRICS, REPORT = "settings.json", "metrics.json", "report.html"
MODEL, SAVED_MODEL, LOGS, OUTPUTS = "model.keras", "saved_model", "logs", "outputs.npz"
CHECKPOINT, REPLACED = "checkpoint", ".replaced-"


def write_json(path: Path, content: dict[str, Any], kind: str = RUN) -> None:
    stamped = {"format": kind, "format_version": FORMAT_VERSION, **content}
    with staged_file(path) as partial:
        partial.write_text(json.dumps(stamped, indent=1) + "\n", "utf-8")


def read_json(path: Path, kind: str = RUN) -> dict[str, Any] | None:
    """The file's content, or None if it is missing or is not of this kind."""
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    if not isinstance(content, dict) or content.get("format") != kind:
        return None
    check_version(path, content["format_version"], FORMAT_VERSION)
    return content


def check_writable(folder: Path, overwrite: bool, kind: str = RUN) -> None:
    if not folder.exists() or (folder.is_dir() and _is_empty(folder)):
        return
    # A run that is killed as it takes the folder over has no settings in place.
    places = [folder, *folder.glob(f"{REPLACED}*")]
    if not any(read_json(place / SETTINGS, kind) for place in places):
        raise FileExistsError(
            f"{folder} exists and is not a {kind}. Choose a new or empty folder."
        )
    if overwrite:
        return
    if (folder / METRICS).exists():
        raise FileExistsError(
            f"{folder} already holds a run. Choose another folder, or replace the run "
            "with --overwrite."
        )
    raise FileExistsError(
        f"{folder} already holds an unfinished run. Go on with --resume, replace the "
        "run with --overwrite, or choose another folder."
    )


def changed_settings(
    folder: Path, settings: dict[str, Any], kind: str = RUN
) -> list[str]:
    saved = read_json(folder / SETTINGS, kind) or settings
    return [key for key in settings if saved.get(key) != settings[key]]


def check_same_settings(
    folder: Path, settings: dict[str, Any], kind: str = RUN
) -> None:
    if changed := changed_settings(folder, settings, kind):
        raise ValueError(
            f"{folder} was made with other data or settings ({', '.join(changed)}). "
            "Choose another folder."
        )


def _is_empty(folder: Path) -> bool:
    """A run that was killed at once has left half of its settings at most."""
    return all(entry.match(f".{SETTINGS}.*partial") for entry in folder.iterdir())
