"""Runs the project's commands, and keeps results so that a benchmark can resume."""

import contextlib
import io
import json
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from keras_constraints.storage import staged_file


def command(program: str, *words: object) -> str:
    """Runs `python -m PROGRAM WORDS`, and returns what it printed.

    It runs in this process, so TensorFlow is imported only once.
    """
    with (
        mock.patch.object(sys, "argv", [program, *map(str, words)]),
        contextlib.redirect_stdout(io.StringIO()) as output,
    ):
        try:
            runpy.run_module(program, run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                raise
    return output.getvalue()


def cached(path: Path, key: str, compute: Callable[[], Any]) -> Any:
    """Returns what the JSON file has under `key`, computing and adding it at first."""
    done = json.loads(path.read_bytes()) if path.exists() else {}
    if key not in done:
        done[key] = compute()
        path.parent.mkdir(parents=True, exist_ok=True)
        with staged_file(path) as scratch:
            scratch.write_text(json.dumps(done, indent=1), "utf-8")
    return done[key]
