"""Times our side of a job and its rivals in turns, each in a process of its own.

A side is a function that takes the `Setup` and yields a `Work` for each row of the
table. A rival yields None for a row that it has no answer to, and may stop early.
Ours always prepares a row first, so a rival can read the files that it wrote.
"""

import contextlib
import multiprocessing
import pickle
import pkgutil
import resource
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from scripts.benchmarks.common.timing import RSS_UNIT, Cost, measure

MAX_ROUNDS = 7


@dataclass(frozen=True)
class Setup:
    """Holds the benchmark's options. `folder` is a job's own, and starts empty."""

    data: Path
    folder: Path
    scale: float
    seconds: float
    other: Path | None
    transformers: Path | None

    def size(self, count: int, least: int = 1) -> int:
        return max(round(count * self.scale), least)

    def store(self, name: str, value: object) -> None:
        (self.folder / f"{name}.pickle").write_bytes(pickle.dumps(value))

    def load(self, name: str) -> Any:
        return pickle.loads((self.folder / f"{name}.pickle").read_bytes())


@dataclass(frozen=True)
class Work:
    """What one side does for one row.

    Attributes:
        label: Describes our work, or names the rival.
        run: Is timed. If both sides return an array, the two must be the same.
        count: How many requests or steps a run has. The time is given for one.
        warm_up: Is called first, and not timed.
        rounds: The fewest runs, which is for our side to say.
        repeats: False if a second run would find part of the work done.
        tenfold: Whether the input is ten times that of the row before.
    """

    label: str
    run: Callable[[], object]
    count: int = 1
    warm_up: Callable[[], object] = lambda: None
    rounds: int = 1
    repeats: bool = True
    tenfold: bool = False


Side = Iterator[Work | None]


@dataclass(frozen=True)
class Unfinished:
    """What a rival returns if it gives up. Its time is then a lower bound."""


def process(label: str, *words: object, cwd: Path | None = None, **more: Any) -> Work:
    """Times Python with these arguments, from start to exit."""
    return Work(label, lambda: measure(*words, cwd=cwd), **more)


def script(label: str, function: str, *arguments: object) -> Work:
    """Times a new process that calls a function of peer_scripts.py on strings."""
    module = f"{__package__}.peer_scripts"
    code = f"import sys, {module} as peers; peers.{function}(*sys.argv[1:])"
    return process(label, "-c", code, *arguments)


def requests(label: str, answer: Callable[[Any], object], inputs: list[Any]) -> Work:
    """Times the answer to each input, once every shape has been seen."""

    def run() -> None:
        for one in inputs:
            answer(one)

    return Work(label, run, len(inputs), warm_up=run, rounds=3)


def check_same(what: str, ours: Any, theirs: Any, within: float = 1e-3) -> None:
    """Fails unless two rivals computed the same, as judged by the values' spread."""
    first, second = np.asarray(ours, float), np.asarray(theirs, float)
    difference = np.sqrt(np.mean(np.square(first - second))) / second.std()
    if not difference < within:
        raise AssertionError(f"{what} differ by {difference:.2g} of their spread")


def race(sides: Sequence[str], setup: Setup) -> Iterator[list[dict[str, Any]]]:
    """Yields for each row what every side took. `sides` are "module:function"."""
    context = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        pools = [stack.enter_context(ProcessPoolExecutor(1, context)) for _ in sides]
        starts = [p.submit(_start, s, setup) for p, s in zip(pools, sides, strict=True)]
        for start in starts:
            start.result()
        while ours := pools[0].submit(_advance).result():
            others = [pool.submit(_advance) for pool in pools[1:]]
            found = zip(pools, [ours, *(one.result() for one in others)], strict=True)
            taking_part = {pool: row for pool, row in found if row}
            for warming in [pool.submit(_warm_up) for pool in taking_part]:
                warming.result()
            _take_turns(taking_part, ours["rounds"], setup.seconds * ours["repeats"])
            yield [*taking_part.values()]


def _take_turns(sides: dict[Any, dict[str, Any]], rounds: int, seconds: float) -> None:
    """Adds rounds while they fit, so that a change in the machine affects all alike."""
    start = time.monotonic()
    for done in range(1, MAX_ROUNDS + 1):
        arrays = []
        for pool, row in sides.items():
            spent, row["peak"], result = pool.submit(_run).result()
            row.setdefault("seconds", []).append(spent)
            row["unfinished"] = isinstance(result, Unfinished)
            arrays += [result] if isinstance(result, np.ndarray) else []
        for theirs in arrays[1:]:
            check_same("the two sides' results", arrays[0], theirs)
        if done >= rounds and (time.monotonic() - start) * (1 + 1 / done) > seconds:
            break


# The rest runs in the workers.
_side: Side
_work: Any


def _start(side: str, setup: Setup) -> None:
    global _side
    _side = pkgutil.resolve_name(f"{__package__}.{side}")(setup)


def _advance() -> dict[str, Any] | None:
    global _work
    _work = next(_side, None)
    return _work and {key: one for key, one in vars(_work).items() if not callable(one)}


def _warm_up() -> None:
    _work.warm_up()


def _run() -> tuple[float, int, object]:
    """Returns the seconds, the process's peak memory so far, and what to compare."""
    start = time.perf_counter()
    result = _work.run()
    seconds = (time.perf_counter() - start) / _work.count
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT
    peak = result.peak if isinstance(result, Cost) else peak
    return (
        seconds,
        peak,
        result if isinstance(result, np.ndarray | Unfinished) else None,
    )
