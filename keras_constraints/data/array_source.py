"""Rows from arrays, lazy or not, which can be read in any order."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_constraints.data import arrays
from keras_constraints.data.batches import GROUP_ROWS
from keras_constraints.data.source import Block, Epochs, ModelInputs, Plan


class ArraySource:
    def __init__(self, x: Any, y: Any, sample_weight: Any, model: ModelInputs) -> None:
        x, y, sample_weight = map(arrays.as_arrays, (x, y, sample_weight))
        self.num_rows = arrays.count_rows(x=x, y=y, sample_weight=sample_weight)
        arrays.check_text("x", x)
        self.encoder_inputs = model.encoder_input(x)
        self._data = tuple(part for part in (x, y, sample_weight) if part is not None)
        self.sample = self._block(np.arange(1))

    def identity(self) -> Any:
        return self._data

    def all_rows(self) -> tuple[Any, ...]:
        return self._data[:2]

    def labels(self) -> tuple[Any, ...]:
        return self._data[1:]

    def some_rows(self, rows: np.ndarray) -> tuple[Any, ...]:
        return arrays.select(self._data, rows)

    def copy_labels(self, donors: np.ndarray) -> None:
        self._data = self._data[0], *arrays.select(self._data[1:], donors)

    def in_memory(self) -> "ArraySource":
        return self

    def epochs(self, plan: Plan) -> Epochs:
        rows = np.flatnonzero(plan.visited)
        batch_size = plan.batch_size or (
            math.ceil(len(rows) / plan.steps_per_epoch)
            if plan.steps_per_epoch
            else arrays.DEFAULT_BATCH_SIZE
        )
        length = (
            batch_size * plan.steps_per_epoch if plan.steps_per_epoch else len(rows)
        )

        def one_pass(number: int) -> np.ndarray:
            random = plan.random(0, number)
            order = random.permutation(rows) if plan.shuffle else rows
            if plan.batch_by is None:
                return order
            return _in_runs(order, plan.batch_by, random if plan.shuffle else None)

        def blocks(epoch: int) -> Iterator[Block]:
            # An epoch is a window on an endless series of passes over the rows.
            first, skip = divmod(epoch * length, len(rows))
            numbers = range(first, first + math.ceil((skip + length) / len(rows)))
            order = np.concatenate([one_pass(number) for number in numbers])
            size = batch_size * plan.steps_per_block
            return map(
                self._block, arrays.in_batches(order[skip : skip + length], size)
            )

        steps = math.ceil(length / batch_size)
        return Epochs(batch_size, steps, blocks, steps > 1 and length % batch_size > 0)

    def _block(self, rows: np.ndarray) -> Block:
        return Block(rows, self._data, rows)


def _in_runs(
    rows: np.ndarray, groups: np.ndarray, random: np.random.Generator | None
) -> np.ndarray:
    """Orders rows in short runs from one group, so that no group fills a batch."""
    rows = rows[np.argsort(groups[rows], kind="stable")]
    if random is None:
        return rows
    ranks = np.arange(len(rows)) - np.searchsorted(groups[rows], groups[rows])
    runs = np.cumsum(ranks % GROUP_ROWS == 0) - 1
    return rows[np.argsort(random.permutation(runs[-1] + 1)[runs], kind="stable")]
