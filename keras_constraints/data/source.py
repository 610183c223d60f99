"""Gives numbered rows to training, epoch by epoch, from arrays that may be lazy."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_constraints.data import arrays
from keras_constraints.data.batches import GROUP_ROWS


@dataclass(frozen=True)
class ModelInputs:
    """Tells a source what it must know of the model.

    Attributes:
        encoder_input: Picks the encoder's input out of the model's `x`.
        may_take_ids: Whether `x` can be one number for each row.
        num_outputs: None if the head does not declare them.
        has_classes: Whether its loss takes class numbers, so that -1 is no label.
    """

    encoder_input: Callable[[Any], Any] = lambda x: x
    may_take_ids: bool = False
    num_outputs: int | None = None
    has_classes: bool = False


@dataclass(frozen=True)
class Block:
    """Holds the rows of one call of the train function: one batch, or several.

    Attributes:
        rows: Their numbers.
        data: `(x,)`, `(x, y)` or `(x, y, sample_weight)`, of these rows or of more.
            It stays unread, so that a worker can read just its share.
        places: Where the rows are in `data`.
    """

    rows: np.ndarray
    data: tuple[Any, ...]
    places: np.ndarray


@dataclass
class Plan:
    """Says which rows an epoch visits, and in what batches.

    Attributes:
        visited: A mask of the rows.
        steps_per_block: The number of batches in a `Block`.
        seed: None until `Phase.agree_on` has drawn one.
        batch_by: A code for each row. Rows that share one are batched together.
    """

    visited: np.ndarray
    batch_size: int | None
    steps_per_epoch: int | None
    steps_per_block: int
    shuffle: bool
    seed: int | None
    batch_by: np.ndarray | None

    def random(self, *purpose: int) -> np.random.Generator:
        """Returns a generator that depends on the seed and these numbers alone."""
        assert self.seed is not None
        return np.random.default_rng([self.seed, *purpose])


@dataclass(frozen=True)
class Epochs:
    """Holds the batches that a source makes of a `Plan`.

    Attributes:
        blocks: Takes the number of an epoch.
        has_short_batch: Whether a batch is known to have fewer rows than the others.
    """

    batch_size: int
    steps: int
    blocks: Callable[[int], Iterator[Block]]
    has_short_batch: bool


class ArraySource:
    """Reads rows from arrays, in any order. `DatasetSource` has the same methods.

    Attributes:
        encoder_inputs: Those of all rows, as arrays, from which partners are fetched.
    """

    def __init__(self, data: tuple[Any, ...], model: ModelInputs) -> None:
        """Takes `(x, y, sample_weight)` as arrays. The last ones may be None."""
        arrays.check_text("x", data[0])
        self.encoder_inputs = model.encoder_input(data[0])
        self._data = tuple(part for part in data if part is not None)

    def sample(self) -> tuple[Any, ...]:
        """Reads `(x, *labels)` of some rows, which show the shapes and types."""
        return arrays.take(self._data, np.arange(1))

    def identity(self) -> Any:
        """Returns arrays by which a checkpoint tells this data from other data."""
        return self._data

    def all_rows(self) -> tuple[Any, ...]:
        """Returns `(x,)` or `(x, y)`, as arrays."""
        return self._data[:2]

    def labels(self) -> tuple[Any, ...]:
        """Returns `()`, `(y,)` or `(y, sample_weight)`, as arrays."""
        return self._data[1:]

    def some_rows(self, rows: np.ndarray) -> tuple[Any, ...]:
        """Returns `(x, *labels)` of these distinct rows, in any order."""
        return arrays.select(self._data, rows)

    def copy_labels(self, donors: np.ndarray) -> None:
        """Gives each row the label and the weight of its donor row."""
        self._data = self._data[0], *arrays.select(self._data[1:], donors)

    def in_memory(self) -> "ArraySource":
        """Returns the same rows, in a source that can give any of them at any time."""
        return self

    def epochs(self, plan: Plan) -> Epochs:
        rows = np.flatnonzero(plan.visited)
        batch_size, length = plan.batch_size or arrays.DEFAULT_BATCH_SIZE, len(rows)
        if plan.steps_per_epoch:
            batch_size = plan.batch_size or math.ceil(len(rows) / plan.steps_per_epoch)
            length = batch_size * plan.steps_per_epoch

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
            for some in arrays.in_batches(order[skip : skip + length], size):
                yield Block(some, self._data, some)

        steps = math.ceil(length / batch_size)
        return Epochs(batch_size, steps, blocks, steps > 1 and length % batch_size > 0)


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
