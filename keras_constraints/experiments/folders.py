"""The files of a run folder, and the rules for replacing them."""

import contextlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1
RUN, COMPARISON = "keras-constraints run", "keras-constraints comparison"
SETTINGS, METRICS, REPORT = "settings.json", "metrics.json", "report.html"
MODEL, SAVED_MODEL, LOGS, OUTPUTS = "model.keras", "saved_model", "logs", "outputs.npz"


def write_json(path: Path, content: dict[str, Any], kind: str = RUN) -> None:
    stamped = {"format": kind, "format_version": FORMAT_VERSION, **content}
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(json.dumps(stamped, indent=1) + "\n", "utf-8")
    partial.replace(path)


def read_json(path: Path, kind: str = RUN) -> dict[str, Any] | None:
    """The file's content, or None if it is missing or is not of this kind."""
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    if not isinstance(content, dict) or content.get("format") != kind:
        return None
    if content["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {content['format_version']}, and this release reads up "
            f"to {FORMAT_VERSION}. Upgrade keras-constraints."
        )
    return content


def check_writable(folder: Path, overwrite: bool, kind: str = RUN) -> None:
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if read_json(folder / SETTINGS, kind) is None:
        raise FileExistsError(
            f"{folder} exists and is not a {kind}. Choose a new or empty folder."
        )
    if not overwrite:
        run = "a run" if (folder / METRICS).exists() else "an unfinished run"
        raise FileExistsError(
            f"{folder} already holds {run}. Choose another folder, or replace the run "
            "with --overwrite."
        )


@contextlib.contextmanager
def new_run(folder: Path, settings: dict[str, Any]) -> Iterator[None]:
    """Starts a run in `folder`. If it fails, a finished run that it replaces is back.

    Files that the new run does not write again, such as the user's notes, stay.
    """
    folder.mkdir(parents=True, exist_ok=True)
    earlier = list(folder.iterdir())
    aside = (
        Path(tempfile.mkdtemp(prefix=".replaced-", dir=folder)) if earlier else folder
    )
    for entry in earlier:
        entry.rename(aside / entry.name)
    try:
        write_json(folder / SETTINGS, settings)
        yield
    except BaseException:
        if earlier and (aside / METRICS).exists():
            for entry in set(folder.iterdir()) - {aside}:
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        raise
    finally:
        for entry in earlier:
            if not entry.exists():
                (aside / entry.name).rename(entry)
        if earlier:
            shutil.rmtree(aside)
