"""How a run takes over a folder, such that no interruption loses a run.

While a run goes on, what the folder held waits in a folder `.replaced-*`. If it fails
and that was a finished run, the two change places: the finished run is back, and the
other waits in `.interrupted` to be resumed.
"""

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from keras_constraints.experiments import folders
from keras_constraints.experiments.folders import (
    CHECKPOINT,
    METRICS,
    REPLACED,
    SETTINGS,
)

_INTERRUPTED = ".interrupted"


def begin(
    folder: Path, settings: dict[str, Any], versions: dict[str, str], resume: bool
) -> dict[str, Any] | None:
    """Returns the metrics of the run to resume, if it has finished."""
    folder.mkdir(parents=True, exist_ok=True)
    # A killed run has not done this itself.
    end(folder)
    waiting = folder / _INTERRUPTED
    if not resume:
        if not (folder / METRICS).exists():
            _remove([folder / CHECKPOINT])
        _remove([waiting])
        _set_aside(folder)
    elif waiting.exists() and not folders.changed_settings(waiting, settings):
        _set_aside(folder)
        _move(waiting.iterdir(), folder)
        waiting.rmdir()
    else:
        folders.check_same_settings(folder, settings)
        if metrics := folders.read_json(folder / METRICS):
            return {k: v for k, v in metrics.items() if not k.startswith("format")}
        if not (folder / CHECKPOINT).exists():
            _remove([folder / folders.LOGS])
    try:
        folders.write_json(folder / SETTINGS, {**settings, "versions": versions})
    except OSError:
        end(folder)
        raise
    return None


def finish(folder: Path, metrics: dict[str, Any]) -> None:
    # Written last: it marks the run as finished.
    folders.write_json(folder / METRICS, metrics)
    _remove([folder / CHECKPOINT])


def end(folder: Path) -> None:
    """Files that the new run has not written again, such as the user's notes, stay."""
    for aside in folder.glob(f"{REPLACED}*"):
        if (aside / METRICS).exists() and not (folder / METRICS).exists():
            if (folder / CHECKPOINT).exists():
                _move(_own_entries(folder), folder / _INTERRUPTED)
            _remove(_own_entries(folder))
        _move((e for e in aside.iterdir() if not (folder / e.name).exists()), folder)
        shutil.rmtree(aside)


def _set_aside(folder: Path) -> None:
    if earlier := _own_entries(folder):
        _move(earlier, Path(tempfile.mkdtemp(prefix=REPLACED, dir=folder)))


def _own_entries(folder: Path) -> list[Path]:
    hidden = REPLACED, _INTERRUPTED
    return [entry for entry in folder.iterdir() if not entry.name.startswith(hidden)]


def _move(entries: Iterable[Path], place: Path) -> None:
    place.mkdir(exist_ok=True)
    # Metrics mark a run as finished, so they are the last to go aside, and the
    # first to come back.
    going_aside = place.name.startswith(REPLACED)
    for entry in sorted(entries, key=lambda e: (e.name == METRICS) == going_aside):
        entry.rename(place / entry.name)


def _remove(entries: Iterable[Path]) -> None:
    for entry in entries:
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink(missing_ok=True)
