"""Times `kc.reconcile` and `kc.project` on generated relations, in CPU seconds."""

import argparse
import time
from collections.abc import Callable

import numpy as np

import keras_constraints as kc

SMALL = 10


def _steps(rows: int, *distances: int) -> np.ndarray:
    return np.concatenate([np.arange(rows - d)[:, None] + [0, d] for d in distances])


def _grid(rows: int, width: int) -> np.ndarray:
    across = _steps(rows, 1)
    return np.concatenate([across[across[:, 1] % width > 0], _steps(rows, width)])


def _tree(rows: int) -> np.ndarray:
    children = np.arange(1, rows)
    return np.column_stack([children, np.random.default_rng(0).integers(children)])


def _tangles(rows: int, size: int) -> np.ndarray:
    """Two random pairs a row, inside blocks of `size` rows, without cycles."""
    ends = np.sort(np.random.default_rng(0).integers(size, size=(2 * rows, 2)))
    pairs = ends + (np.arange(2 * rows) // 2 // size * size)[:, None]
    return pairs[(pairs[:, 0] < pairs[:, 1]) & (pairs[:, 1] < rows)]


SHAPES: dict[str, Callable[[int], np.ndarray]] = {
    "couples": lambda rows: _steps(rows, 1)[::2],
    "small": lambda rows: _tangles(rows, SMALL),
    "chain": lambda rows: _steps(rows, 1),
    "shortcuts": lambda rows: _steps(rows, 1, 2),
    "braid": lambda rows: _steps(rows, 2, 3),
    "ladder": lambda rows: _grid(rows, 2),
    "strip": lambda rows: _grid(rows, 10),
    "grid": lambda rows: _grid(rows, int(rows**0.5)),
    "tree": _tree,
    "tangle": lambda rows: _tangles(rows, rows),
}
FORMS = "project", "yes_no", "multi_label", "classes", "regression"


def seconds(form: str, pairs: np.ndarray, rows: int) -> float:
    """Answers are random, so about half of the rules start out broken."""
    random = np.random.default_rng(1)
    function: Callable = kc.reconcile
    answers, options = random.random(rows), {}
    excluding = random.random(len(pairs)) < 0.3
    if form in ("multi_label", "classes"):
        answers = random.dirichlet(np.ones(4), rows)
        pairs = np.hstack([pairs, random.integers(4, size=pairs.shape)])
    if form in ("multi_label", "regression"):
        options["kind"] = form
    if form == "project":
        function, answers = kc.project, random.normal(size=(rows, 8))
    excluding &= form not in ("project", "regression")
    relations = kc.Relations(rows, entails=pairs[~excluding], excludes=pairs[excluding])
    start = time.process_time()
    function(answers, relations, **options)
    return time.process_time() - start


def main(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    args = parser.parse_args()
    print(" " * 24 + "".join(f"{rows:>12,}" for rows in args.rows))
    for form in args.forms:
        for shape in args.shapes:
            print(f"{form:12}{shape:12}", end="")
            for rows in args.rows:
                spent = seconds(form, SHAPES[shape](rows), rows)
                print(f"{spent:12.2f}", end="", flush=True)
            print()
