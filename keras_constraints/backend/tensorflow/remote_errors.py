"""Sends an exception to other workers as JSON, with its type and traceback."""

import functools
import json
import sys
import traceback
from collections.abc import Iterator
from typing import Any


def encode_error(error: Exception, origin: str) -> bytes:
    described = {
        "types": [[kind.__module__, kind.__qualname__] for kind in type(error).__mro__],
        # Unlike `args`, these include an OSError's file name.
        "arguments": error.__reduce__()[1],
        "attributes": vars(error),
        "message": str(error),
        "note": f"Raised on {origin}:\n{''.join(traceback.format_exception(error))}",
    }
    return json.dumps(described, default=str, skipkeys=True).encode()


def decode_error(content: bytes) -> Exception:
    """An error of the same type, or of its nearest base that this process can make.

    Nothing is imported or unpickled, so a worker runs no code that it was sent.
    """
    sent = json.loads(content)
    kinds: Iterator[Any] = (
        functools.reduce(
            lambda owner, part: getattr(owner, part, None),
            name.split("."),
            sys.modules.get(module),
        )
        for module, name in sent["types"]
    )
    candidates: Iterator[Any] = (
        # Without `__init__`, whose arguments are often not those that are kept.
        kind.__new__(kind, *arguments)
        for kind in kinds
        if isinstance(kind, type) and issubclass(kind, Exception)
        for arguments in (sent["arguments"], [sent["message"]])
    )
    for error in candidates:
        vars(error).update(sent["attributes"])
        if str(error) == sent["message"]:
            break
    error.add_note(sent["note"])
    return error
