"""Times rivals in turn, so that a change in the machine's speed affects all alike."""

import argparse
import time
from collections.abc import Callable, Mapping

import numpy as np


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
    """Seconds by rival and round. Round 0 traces and compiles, and is left out."""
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


def show(label: str, values: np.ndarray, form: str = ".2f") -> None:
    low, middle, high = np.percentile(values, [0, 50, 100])
    print(f"{label}: {middle:{form}} ({low:{form}} to {high:{form}})", flush=True)


def check_same(what: str, ours: object, theirs: object, within: float = 1e-4) -> None:
    """Judges the difference by the values' spread: at first they are nearly equal."""
    first, second = np.asarray(ours, float), np.asarray(theirs, float)
    difference = np.sqrt(np.mean(np.square(first - second))) / second.std()
    if not difference < within:
        raise AssertionError(f"{what} differ by {difference:.2g} of their spread")
    print(f"{what} differ by {difference:.1g} of their spread")
