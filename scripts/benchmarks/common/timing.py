"""Times a fresh process."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

# The unit of `ru_maxrss`, in bytes.
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Cost(NamedTuple):
    """What a process took. `peak` is its memory in bytes, with mapped files."""

    seconds: float
    cpu: float
    peak: int
    printed: str


def measure(*words: object, cwd: Path | None = None) -> Cost:
    """Runs Python with these arguments, start-up included. Needs Linux or macOS."""
    command = [sys.executable, *map(str, words)]
    start = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, encoding="utf-8", cwd=cwd
    ) as process:
        assert process.stdout
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if code := os.waitstatus_to_exitcode(status):
        raise RuntimeError(f"`{' '.join(command)}` ended with status {code}.")
    cpu = usage.ru_utime + usage.ru_stime
    return Cost(seconds, cpu, usage.ru_maxrss * RSS_UNIT, printed)
