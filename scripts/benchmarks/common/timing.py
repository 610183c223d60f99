"""Times functions and fresh processes.

Rivals take turns, so that a change in the machine's speed affects all alike.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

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


def add_options(parser: argparse.ArgumentParser, rounds: int = 5) -> None:
    parser.add_argument(
        "--rounds", type=int, default=rounds, help="default: %(default)s"
    )
    parser.add_argument(
        "--cpu-time",
        action="store_true",
        help="count CPU seconds, as on a busy machine; limit the threads to one too",
    )


def take_turns(
    rivals: Mapping[str, Callable[[int], object]], rounds: int, cpu_time: bool = False
) -> dict[str, np.ndarray]:
    """Returns seconds by rival and round, without round 0, which compiles."""
    clock = time.process_time if cpu_time else time.perf_counter
    seconds: dict[str, list[float]] = {name: [] for name in rivals}
    for number in range(rounds + 1):
        for name, work in rivals.items():
            start = clock()
            work(number)
            seconds[name].append(clock() - start)
    for name, times in seconds.items():
        print(f"{name}: the first round took {times[0]:.1f} s")
    return {name: np.array(times[1:]) for name, times in seconds.items()}


def median_range(values: ArrayLike, form: str = ".2f") -> str:
    """Formats the median, with the lowest and highest value."""
    low, middle, high = np.percentile(np.asarray(values, float), [0, 50, 100])
    return f"{middle:{form}} ({low:{form}} to {high:{form}})"


def show(label: str, values: ArrayLike, form: str = ".2f") -> None:
    print(f"{label}: {median_range(values, form)}", flush=True)
