"""Measures fresh Python processes for the benchmarks. Needs Linux or macOS."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

# The unit of `ru_maxrss`, in bytes.
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Cost(NamedTuple):
    seconds: float
    cpu: float
    peak: int


def measure(*words: object) -> Cost:
    """Runs Python with these arguments. `peak` is in bytes, with mapped files."""
    command = [sys.executable, *map(str, words)]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"`{' '.join(command)}` failed.")
    cpu = usage.ru_utime + usage.ru_stime
    return Cost(seconds, cpu, usage.ru_maxrss * RSS_UNIT)


def spread(values: Sequence[float], digits: int = 2) -> str:
    """The median, with the lowest and highest value."""
    middle, low, high = (
        f"{pick(values):.{digits}f}" for pick in (statistics.median, min, max)
    )
    return f"{middle} ({low} to {high})"
