"""`kc.reconcile` and `kc.project` on generated rules, beside SciPy's own solvers.

Answers and embeddings are random, so many of the rules start out broken.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize, sparse

import keras_constraints as kc
from scripts.benchmarks.speed.workers import Setup, Side, Unfinished, Work

CLASSES, FAMILY, WIDTH, STRIP = 100, 10, 8, 10
ANSWERS, EMBEDDINGS = 3000, 10_000
# The order of the norm that `kc.project` compares by default.
NORM = 1
DUAL, SCIPY_SECONDS = "SciPy: L-BFGS-B on the dual", 3


def _steps(rows: int, *distances: int) -> np.ndarray:
    return np.concatenate([np.arange(rows - d)[:, None] + [0, d] for d in distances])


def _strip(rows: int) -> np.ndarray:
    across = _steps(rows, 1)
    return np.concatenate([across[across[:, 1] % STRIP > 0], _steps(rows, STRIP)])


def _families(rows: int) -> np.ndarray:
    """Draws two pairs a row, without cycles, inside blocks of rows, as GQA has them."""
    ends = np.sort(np.random.default_rng(0).integers(FAMILY, size=(2 * rows, 2)))
    pairs = ends + (np.arange(2 * rows) // 2 // FAMILY * FAMILY)[:, None]
    return pairs[(pairs[:, 0] < pairs[:, 1]) & (pairs[:, 1] < rows)]


SHAPES: dict[str, Callable[[int], np.ndarray]] = {
    "a braid": lambda rows: _steps(rows, 2, 3),
    "a strip": _strip,
    "a chain": lambda rows: _steps(rows, 1),
    "families of ten": _families,
}


def _answers(setup: Setup) -> Iterator[tuple[np.ndarray, np.ndarray, bool]]:
    """Yields probabilities, and rules that one row's best label entails another's."""
    for factor in 1, 10:
        rows, random = factor * setup.size(ANSWERS, FAMILY), np.random.default_rng(0)
        answers, pairs = random.dirichlet(np.full(CLASSES, 0.1), rows), _families(rows)
        labels = (
            answers[pairs[:, 0]].argmax(1),
            random.integers(CLASSES, size=len(pairs)),
        )
        yield answers, np.column_stack([pairs, *labels]), factor > 1


def _embeddings(setup: Setup) -> Iterator[tuple[str, np.ndarray, np.ndarray, bool]]:
    for shape, pairs_among in SHAPES.items():
        for factor in 1, 10:
            rows = factor * setup.size(EMBEDDINGS, 2 * STRIP)
            embeddings = np.random.default_rng(0).normal(size=(rows, WIDTH))
            yield shape, embeddings, pairs_among(rows), factor > 1


def reconcile(setup: Setup) -> Side:
    def run(answers: np.ndarray, rules: np.ndarray) -> None:
        kc.reconcile(answers, kc.Relations(len(answers), entails=rules))

    for answers, rules, tenfold in _answers(setup):
        size = (
            f"{len(answers):,} rows of {CLASSES} classes, {answers.nbytes / 1e6:g} MB"
        )
        label = f"`kc.reconcile`, {size}, {len(rules):,} rules"
        yield Work(label, partial(run, answers, rules), tenfold=tenfold)


def reconcile_by_scipy(setup: Setup) -> Side:
    for answers, rules, _ in _answers(setup):
        cells = rules[:, :2] * CLASSES + rules[:, 2:]
        yield Work(DUAL, partial(nearest, answers, cells))


def project(setup: Setup) -> Side:
    def run(embeddings: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        relations = kc.Relations(len(embeddings), entails=pairs)
        return np.linalg.norm(kc.project(embeddings, relations), NORM, axis=1)

    for shape, embeddings, pairs, tenfold in _embeddings(setup):
        label = f"`kc.project`, {shape}, {len(embeddings):,} rows"
        yield Work(label, partial(run, embeddings, pairs), tenfold=tenfold)


def project_by_scipy(setup: Setup) -> Side:
    """Finds only the lengths, among which a premise's must be the greater."""

    def along_chain(embeddings: np.ndarray) -> np.ndarray:
        lengths = np.linalg.norm(embeddings, NORM, axis=1)
        return optimize.isotonic_regression(lengths, increasing=False).x

    for shape, embeddings, pairs, _ in _embeddings(setup):
        if shape == "a chain":
            yield Work("SciPy: `isotonic_regression`", partial(along_chain, embeddings))
        else:
            lengths = np.linalg.norm(embeddings, NORM, axis=1)
            yield Work(
                DUAL, partial(nearest, lengths, pairs[:, ::-1], SCIPY_SECONDS / 3)
            )


def nearest(values: np.ndarray, pairs: np.ndarray, limit: float = SCIPY_SECONDS) -> Any:
    """Moves the values least, so that no pair's first exceeds its second by 1e-6.

    The rows of a matrix stay probabilities. It gives up after `limit` seconds.
    """
    count, deadline = len(pairs), time.monotonic() + limit
    cells = np.arange(count).repeat(2), pairs.ravel()
    rules = sparse.csr_array((np.tile([1.0, -1.0], count), cells), (count, values.size))
    sums = len(values) if values.ndim == 2 else 0

    def dual(prices: np.ndarray) -> tuple[float, np.ndarray]:
        moved = values - (prices[:count] @ rules).reshape(values.shape)
        moved = np.maximum(moved - prices[count:, None], 0) if sums else moved
        excess: Any = [rules @ moved.ravel(), moved.sum(axis=1) - 1 if sums else []]
        return np.vdot(moved, moved) / 2 + prices[count:].sum(), -np.concatenate(excess)

    def watch(_: Any) -> None:
        if time.monotonic() > deadline:
            raise StopIteration

    found = optimize.minimize(
        dual,
        np.zeros(count + sums),
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(np.r_[np.zeros(count), np.full(sums, -np.inf)]),
        callback=watch,
        options={"ftol": 0, "gtol": 1e-6, "maxiter": 10**6, "maxfun": 10**6},
    )
    return Unfinished() if time.monotonic() > deadline else found
