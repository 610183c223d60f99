"""A checkpoint file: nested values and arrays, as JSON in a NumPy archive."""

import io
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from keras_constraints.storage.files import staged_file
from keras_constraints.storage.versions import check_version

FORMAT, FORMAT_VERSION = "keras-constraints checkpoint", 2
_CONTENTS, _ARRAY = "contents", "__array__"
# A flipped bit in a header can make zipfile ask for a password or a newer version.
_DAMAGE = zipfile.BadZipFile, ValueError, KeyError, EOFError, OSError, RuntimeError


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    arrays: dict[str, Any] = {}

    def set_aside(value: Any) -> dict[str, str]:
        name, array = str(len(arrays)), np.asarray(value)
        # NumPy cannot store bfloat16, which float32 holds exactly.
        arrays[name] = array.astype("float32") if array.dtype.kind == "V" else array
        return {_ARRAY: name}

    stamped = {"format": FORMAT, "format_version": FORMAT_VERSION, **state}
    text = json.dumps(stamped, default=set_aside).encode()
    arrays[_CONTENTS] = np.frombuffer(text, "uint8")
    with staged_file(path) as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def parse_checkpoint(path: Path, content: bytes) -> dict[str, Any]:
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            state = json.loads(
                arrays[_CONTENTS].tobytes(),
                object_hook=lambda d: arrays[d[_ARRAY]][()] if _ARRAY in d else d,
            )
    except _DAMAGE as error:
        raise ValueError(
            f"{path} is cut short or damaged. Copy it again, or delete it to repeat "
            "that phase from its start."
        ) from error
    check_version(path, state["format_version"], FORMAT_VERSION)
    if state["format_version"] == 1 and state["settings"].get("automatic weights"):
        # It recorded defaults of these constraints, which need not be today's.
        for name in "constraints", "constraints' arguments":
            state["settings"].pop(name, None)
    return state
