"""Format versions, and JSON files that state their format and version."""

import json
from pathlib import Path
from typing import Any, cast

from keras_constraints.storage.files import staged_file


def check_version(subject: object, version: int, newest: int) -> None:
    """Raises ValueError if `subject`, such as a file, is from a later release."""
    if version > newest:
        raise ValueError(
            f"{subject} has format {version}, and this release reads up to {newest}. "
            "Upgrade keras-constraints."
        )


def write_json(
    path: Path, content: dict[str, Any], kind: str, version: int = 1
) -> None:
    """Writes `content` atomically, with the fields `format` and `format_version`."""
    stamped = {"format": kind, "format_version": version, **content}
    with staged_file(path) as scratch:
        scratch.write_text(json.dumps(stamped, indent=1) + "\n", "utf-8")


def read_json(path: Path, kind: str, newest: int = 1) -> dict[str, Any] | None:
    """Reads what `write_json` wrote, or None from a missing or another kind's file.

    A version above `newest` raises ValueError.
    """
    try:
        stamped = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    match stamped:
        case {"format": name, "format_version": int(found), **content} if name == kind:
            check_version(path, found, newest)
            return cast(dict[str, Any], content)
    return None
