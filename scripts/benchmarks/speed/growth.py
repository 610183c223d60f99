"""Measures how relations, sampling and the joint projection grow with the data.

The data is generated. It has as many pairs as rows, a quarter of them equivalences and
the rest entailments, and two operations a row. Each size runs in turn, and each step in
a fresh process. The reference step is linear by construction, and shows what the
machine adds to a ratio as the data outgrows its cache. Takes 4 GB. Needs Linux.
"""

import argparse
import multiprocessing
import re
import resource
import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import keras_constraints as kc
from keras_constraints.relations.sampling import PartnerSampler
from scripts.benchmarks.common.timing import median_range

WIDTH, BATCH_SIZE, FAMILY, PROGRAMS = 8, 512, 10, 1000
# The kernel's time goes to handing out fresh memory.
UNITS = ("s of CPU", "s outside the kernel", "GB")
SHAPES = {
    "families": f"pairs lie within scattered families of {FAMILY} rows, as in GQA",
    "random": "pairs join any two rows, so most rows form one component",
}


def generate_pairs(rows: int, shape: str) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    pairs = random.integers(rows, size=(rows, 2))
    if shape == "families":
        pairs[:, 1] = pairs[:, 0] // FAMILY * FAMILY + pairs[:, 1] % FAMILY
        pairs = random.permutation(rows)[pairs % rows]
    return {"equivalent": pairs[: rows // 4], "entails": pairs[rows // 4 :]}


def building(rows: int, shape: str) -> Callable[[], Any]:
    programs = [[f"select {n % 100}", f"query {n // 100}"] for n in range(PROGRAMS)]
    picks = np.random.default_rng(1).integers(PROGRAMS, size=rows)
    operations = [programs[pick] for pick in picks.tolist()]
    pairs: dict[str, Any] = generate_pairs(rows, shape)
    return partial(kc.Relations, rows, operations=operations, **pairs)


def sampling(rows: int, shape: str) -> Callable[[], Any]:
    """Builds the sampler, and draws both partners for each row of a shuffled epoch."""
    relations, random = _relations(rows, shape), np.random.default_rng(1)
    order = random.permutation(rows)

    def epoch() -> None:
        sampler = PartnerSampler(relations, np.ones(rows, bool))
        for start in range(0, rows, BATCH_SIZE):
            for relation in ("equivalent", "entails"):
                sampler.draw(relation, order[start : start + BATCH_SIZE], random)

    return epoch


def projection(rows: int, shape: str) -> Callable[[], Any]:
    embeddings = np.random.default_rng(1).standard_normal((rows, WIDTH), "float32")
    return partial(kc.project, embeddings, _relations(rows, shape))


def reference(rows: int, shape: str) -> Callable[[], Any]:
    """Reads the embeddings of each pair."""
    embeddings = np.random.default_rng(1).standard_normal((rows, WIDTH), "float32")
    pairs = np.concatenate(list(generate_pairs(rows, shape).values()))
    return partial(embeddings.take, pairs, axis=0)


def _relations(rows: int, shape: str) -> kc.Relations:
    pairs = generate_pairs(rows, shape)
    return kc.Relations(rows, equivalent=pairs["equivalent"], entails=pairs["entails"])


STEPS = {step.__name__: step for step in (building, sampling, projection, reference)}


def measure(step: str, rows: int, shape: str) -> np.ndarray:
    """One value for each of the UNITS. Memory is the peak above the inputs'."""
    work = STEPS[step](rows, shape)
    # This resets the peak, which making the inputs has raised.
    Path("/proc/self/clear_refs").write_text("5")
    before = _used()
    work()
    return _used() - before


def _used() -> np.ndarray:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    cpu = usage.ru_utime + usage.ru_stime
    return np.array([cpu, usage.ru_utime, _peak_gigabytes()])


def _peak_gigabytes() -> float:
    [size] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(size) * 1024 / 1e9


def compare(pool: Any, step: str, shape: str, sizes: list[int], repeats: int) -> None:
    # Indexed by repeat, by size, and by unit.
    costs = np.array(
        [
            [pool.submit(measure, step, rows, shape).result() for rows in sizes]
            for _ in range(repeats)
        ]
    )
    for place, unit in enumerate(UNITS):
        small, large = costs[:, :, place].T
        print(
            f"  {'' if place else step:<11}{statistics.median(small):6.2f} and "
            f"{statistics.median(large):6.2f} {unit:<21} "
            f"{median_range(large / small, '.1f')} times",
            flush=True,
        )


def main(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", type=int, nargs=2, default=[10**6, 10**7])
    parser.add_argument("--repeats", type=int, default=1, help="of each pair of sizes")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS))
    args = parser.parse_args()
    small, large = args.rows
    print(f"Generated data of {small:,} and {large:,} rows: {large / small:g} times.")
    print("Medians, with the lowest and highest in brackets.")
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for shape in args.shapes:
            print(f"{shape}: {SHAPES[shape]}")
            for step in args.steps:
                compare(pool, step, shape, args.rows, args.repeats)
