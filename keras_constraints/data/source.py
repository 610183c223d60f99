"""What every kind of input gives to training: numbered rows, epoch by epoch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from keras_constraints.data import arrays


@dataclass(frozen=True)
class ModelInputs:
    """What a source must know of the model.

    Attributes:
        encoder_input: Picks the encoder's input out of the model's `x`.
        may_take_ids: Whether `x` can be one number for each row.
        num_outputs: None if the head does not declare them.
        has_classes: Whether its loss takes class numbers, so that -1 is no label.
    """

    encoder_input: Callable[[Any], Any]
    may_take_ids: bool = False
    num_outputs: int | None = None
    has_classes: bool = False


@dataclass(frozen=True)
class Block:
    """The rows of one call of the train function: one batch, or several.

    Attributes:
        rows: Their numbers.
        data: `(x,)`, `(x, y)` or `(x, y, sample_weight)`, of these rows or of more.
            It stays unread, so that a worker can read just its share.
        places: Where the rows are in `data`.
    """

    rows: np.ndarray
    data: tuple[Any, ...]
    places: np.ndarray

    @classmethod
    def whole(cls, rows: np.ndarray, data: tuple[Any, ...]) -> "Block":
        return cls(rows, data, np.arange(len(rows)))

    def read(self) -> tuple[Any, ...]:
        return arrays.take(self.data, self.places)


@dataclass(frozen=True)
class Plan:
    """Which rows an epoch visits, and in what batches.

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
    batch_by: np.ndarray | None = None

    def random(self, *purpose: int) -> np.random.Generator:
        """A generator that depends on the seed and these numbers alone."""
        assert self.seed is not None
        return np.random.default_rng([self.seed, *purpose])


@dataclass(frozen=True)
class Epochs:
    """A source's answer to a `Plan`.

    Attributes:
        blocks: Takes the number of an epoch.
        has_short_batch: Whether a batch is known to have fewer rows than the others.
    """

    batch_size: int
    steps: int
    blocks: Callable[[int], Iterator[Block]]
    has_short_batch: bool


class Source(Protocol):
    """One kind of input. `training_data.open_source` chooses among them.

    Attributes:
        encoder_inputs: Those of all rows, as arrays, from which partners are fetched.
        sample: Some rows, which show the shapes and types.
    """

    encoder_inputs: Any
    sample: Block

    def identity(self) -> Any:
        """Arrays that tell this data from other data, for a checkpoint to compare."""

    def all_rows(self) -> tuple[Any, ...]:
        """`(x,)` or `(x, y)`, as arrays."""

    def labels(self) -> tuple[Any, ...]:
        """`()`, `(y,)` or `(y, sample_weight)`, as arrays."""

    def some_rows(self, rows: np.ndarray) -> tuple[Any, ...]:
        """`(x, *labels)` of these distinct rows, in any order."""

    def copy_labels(self, donors: np.ndarray) -> None:
        """From now on, each row has the label and the weight of its donor row."""

    def in_memory(self) -> "Source":
        """The same rows, in a source that can give any of them at any time."""

    def epochs(self, plan: Plan) -> Epochs: ...
