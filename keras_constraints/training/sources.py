"""Training data as numbered rows, from arrays or from a `tf.data` pipeline."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import tensorflow as tf
from keras import tree

from keras_constraints.core.fingerprints import row_checksums
from keras_constraints.core.relations import Relations, check_relations
from keras_constraints.training import arrays
from keras_constraints.training.batches import GROUP_ROWS


@dataclass(frozen=True)
class Block:
    """Rows that have yet to be read.

    Attributes:
        rows: Their numbers.
        data: `(x,)`, `(x, y)` or `(x, y, sample_weight)`, of these rows or of more.
        places: Where they are in `data`.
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
    """Which rows an epoch visits, and how. A block is `steps_per_block` batches."""

    visited: np.ndarray
    batch_size: int | None
    steps_per_epoch: int | None
    steps_per_block: int
    shuffle: bool
    seed: int
    # A code for each row; rows that share one are batched together.
    groups: np.ndarray | None = None


@dataclass(frozen=True)
class Epochs:
    batch_size: int
    steps: int
    blocks: Callable[[int], Iterator[Block]]


class Source(Protocol):
    num_rows: int
    encoder_inputs: Any
    sample: Block

    def known(self) -> Any:
        """Arrays that tell this data from other data."""

    def epochs(self, plan: Plan) -> Epochs: ...


def open_source(
    x: Any,
    y: Any,
    sample_weight: Any,
    relations: Relations,
    encoder_input: Callable[[Any], Any],
    labelled: np.ndarray | None = None,
) -> Source:
    check_relations(relations)
    if isinstance(x, tf.distribute.DistributedDataset):
        raise TypeError(
            "Partners are drawn for whole batches, which the model then shares out "
            "itself. Pass the dataset as it was before you distributed it."
        )
    if isinstance(x, tf.data.Dataset):
        if y is not None or sample_weight is not None:
            raise ValueError(
                "When `x` is a dataset, it must yield `y` and `sample_weight` itself."
            )
        return DatasetSource(x, relations.num_rows, encoder_input, labelled)
    source = ArraySource(x, y, sample_weight, encoder_input)
    check_relations(relations, source.num_rows)
    return source


def all_inputs(x: Any, relations: Relations) -> Any:
    """Every row's whole input, side inputs included, as arrays."""
    return open_source(x, None, None, relations, lambda inputs: inputs).encoder_inputs


class ArraySource:
    def __init__(
        self, x: Any, y: Any, sample_weight: Any, encoder_input: Callable[[Any], Any]
    ) -> None:
        x, y, sample_weight = map(arrays.as_arrays, (x, y, sample_weight))
        self.num_rows = arrays.count_rows(x=x, y=y, sample_weight=sample_weight)
        arrays.check_text("x", x)
        self.encoder_inputs = encoder_input(x)
        self._data = (x,) if y is None else (x, y)
        if sample_weight is not None:
            self._data += (sample_weight,)
        self.sample = self._block(np.arange(1))

    def known(self) -> Any:
        return self._data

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
            random = np.random.default_rng([plan.seed, 0, number])
            order = random.permutation(rows) if plan.shuffle else rows
            if plan.groups is None:
                return order
            return _in_runs(order, plan.groups, random if plan.shuffle else None)

        def blocks(epoch: int) -> Iterator[Block]:
            # An epoch is a window on an endless series of passes over the rows.
            first, skip = divmod(epoch * length, len(rows))
            numbers = range(first, first + math.ceil((skip + length) / len(rows)))
            order = np.concatenate([one_pass(number) for number in numbers])
            size = batch_size * plan.steps_per_block
            return map(
                self._block, arrays.in_batches(order[skip : skip + length], size)
            )

        return Epochs(batch_size, math.ceil(length / batch_size), blocks)

    def _block(self, rows: np.ndarray) -> Block:
        return Block(rows, self._data, rows)


class DatasetSource:
    """A batched dataset, whose rows are numbered by `enumerate()` or by their order.

    One pass keeps the encoder's inputs in memory, to serve as partners.
    """

    def __init__(
        self,
        dataset: tf.data.Dataset,
        num_rows: int,
        encoder_input: Callable[[Any], Any],
        labelled: np.ndarray | None,
    ) -> None:
        self.num_rows = num_rows
        self._encoder_input = encoder_input
        self._endless = dataset.cardinality() == tf.data.INFINITE_CARDINALITY
        numbered = _is_numbered(dataset.element_spec)
        if any(s.shape.rank == 0 for s in tree.flatten(dataset.element_spec)):
            raise ValueError(
                "The dataset must yield batches. End it with `.batch(32)`."
            )
        if self._endless and not numbered:
            raise ValueError(f"An endless dataset has no row order. {_NUMBER_THE_ROWS}")
        if not numbered and _shuffles(dataset):
            raise ValueError(f"The dataset shuffles its rows. {_NUMBER_THE_ROWS}")
        self._dataset = (dataset if numbered else _number_in_order(dataset)).map(
            lambda rows, data: (rows, data if isinstance(data, tuple) else (data,))
        )
        self.sample = Block.whole(*next(self._dataset.as_numpy_iterator()))
        self.encoder_inputs, self._steps = self._collect()
        if labelled is not None and not labelled.all():
            self._dataset = _without_placeholders(self._dataset, labelled)
            self.sample = Block.whole(*next(self._dataset.as_numpy_iterator()))
        if not numbered:
            self._check_order_is_stable()

    def epochs(self, plan: Plan) -> Epochs:
        if plan.groups is not None:
            raise ValueError(
                "`batch_by` cannot order a dataset. Pass arrays, or group its rows "
                "in the pipeline."
            )
        if self._endless and not plan.steps_per_epoch:
            raise ValueError("An endless dataset needs `steps_per_epoch`.")
        dataset, steps, batch_size = self._dataset, self._steps, len(self.sample.rows)
        if not plan.visited.all():
            visited = tf.constant(plan.visited)
            dataset = dataset.unbatch().filter(lambda row, _: visited[row])
            dataset = dataset.batch(batch_size)
            steps = math.ceil(plan.visited.sum() / batch_size)
        steps = plan.steps_per_epoch or steps
        passes = (dataset.as_numpy_iterator() for _ in itertools.count())
        batches = itertools.chain.from_iterable(passes)

        def blocks(epoch: int) -> Iterator[Block]:
            for start in range(0, steps, plan.steps_per_block):
                count = min(plan.steps_per_block, steps - start)
                taken = list(itertools.islice(batches, count))
                yield Block.whole(*arrays.concatenate(taken))

        return Epochs(batch_size, steps, blocks)

    def known(self) -> Any:
        # What the pipeline transforms at random says nothing.
        passes = zip(self._checksums(), self._checksums(), strict=True)
        return len(self.sample.rows), [a for a, b in passes if (a == b).all()]

    def _checksums(self) -> list[np.ndarray]:
        """One for each row of each of the encoder's inputs and the labels."""
        sums: dict[int, np.ndarray] = defaultdict(lambda: np.full(self.num_rows, -1))
        for rows, (x, *labels) in self._dataset.as_numpy_iterator():
            for place, leaf in enumerate(
                tree.flatten((self._encoder_input(x), labels))
            ):
                sums[place][rows] = row_checksums(leaf)
            if self._endless and sums[0].min() >= 0:
                break
        return list(sums.values())

    def _collect(self) -> tuple[Any, int]:
        """The encoder's input for every row, and the number of batches in a pass."""
        stored = tree.map_structure(
            lambda leaf: np.empty((self.num_rows, *leaf.shape[1:]), leaf.dtype),
            self._encoder_input(self.sample.data[0]),
        )
        seen, steps, count = np.zeros(self.num_rows, bool), 0, 0
        for rows, data in self._dataset.as_numpy_iterator():
            for row in rows[(rows < 0) | (rows >= self.num_rows)][:1]:
                raise ValueError(
                    f"The dataset yields row {row}, but `relations` describes "
                    f"{self.num_rows} rows. Build both from the same data."
                )
            parts = tree.flatten(self._encoder_input(data[0]))
            for whole, part in zip(tree.flatten(stored), parts, strict=True):
                if part.shape[1:] != whole.shape[1:]:
                    raise ValueError(
                        f"The encoder's input has shape {whole.shape[1:]} in one batch "
                        f"and {part.shape[1:]} in another. Pad all to one length."
                    )
                whole[rows] = part
            seen[rows], steps, count = True, steps + 1, count + len(rows)
            if self._endless and (seen.all() or count > _MAX_PASSES * self.num_rows):
                break
        if not seen.all():
            raise ValueError(
                f"The dataset never yields row {seen.argmin()} of the {self.num_rows} "
                "that `relations` describes. Remove any filter or `drop_remainder`, "
                "and leave rows out with `labelled=` instead."
            )
        return stored, steps

    def _check_order_is_stable(self) -> None:
        for rows, data in self._dataset.as_numpy_iterator():
            now = tree.flatten(self._encoder_input(data[0]))
            before = tree.flatten(arrays.take(self.encoder_inputs, rows))
            for a, b in zip(now, before, strict=True):
                if not np.array_equal(a, b, equal_nan=a.dtype.kind == "f"):
                    raise ValueError(
                        "The dataset yields other inputs on each pass, so positions "
                        f"do not identify its rows. {_NUMBER_THE_ROWS}"
                    )


_MAX_PASSES = 20
_NUMBER_THE_ROWS = (
    "Number them before shuffling: `dataset.enumerate().shuffle(...).batch(...)`, "
    "on a dataset of tuples `(x, y)` or `(x,)`."
)


def _in_runs(
    rows: np.ndarray, groups: np.ndarray, random: np.random.Generator | None
) -> np.ndarray:
    """Runs of rows from one group each. A large group would fill a whole batch."""
    rows = rows[np.argsort(groups[rows], kind="stable")]
    if random is None:
        return rows
    ranks = np.arange(len(rows)) - np.searchsorted(groups[rows], groups[rows])
    runs = np.cumsum(ranks % GROUP_ROWS == 0) - 1
    return rows[np.argsort(random.permutation(runs[-1] + 1)[runs], kind="stable")]


def _is_numbered(spec: Any) -> bool:
    """Whether the elements are `(row, (x, y))`, as `Dataset.enumerate` makes them."""
    return (
        isinstance(spec, tuple)
        and len(spec) == 2
        and isinstance(spec[0], tf.TensorSpec)
        and (spec[0].dtype, spec[0].shape.rank) == (tf.int64, 1)
        and isinstance(spec[1], tuple)
    )


def _shuffles(dataset: tf.data.Dataset) -> bool:
    """A shuffle that is cached or fixed looks stable, yet has moved the rows."""
    own = "Shuffle" in type(dataset).__name__
    return own or any(map(_shuffles, dataset._inputs()))


def _without_placeholders(
    dataset: tf.data.Dataset, labelled: np.ndarray
) -> tf.data.Dataset:
    """Zeroes what unlabelled rows have for labels: a weight of 0 cannot hide a NaN."""

    def blank(rows: tf.Tensor, data: tuple[Any, ...]) -> tuple[Any, ...]:
        def of(values: tf.Tensor) -> tf.Tensor:
            shape = -1, *[1] * (values.shape.rank - 1)
            keep = tf.reshape(tf.gather(labelled, rows), shape)
            return tf.where(keep, values, tf.zeros_like(values))

        return rows, (data[0], *tree.map_structure(of, data[1:]))

    return dataset.map(blank)


def _number_in_order(dataset: tf.data.Dataset) -> tf.data.Dataset:
    def number(start: tf.Tensor, data: Any) -> tuple[tf.Tensor, tuple[tf.Tensor, Any]]:
        end = start + tf.shape(tree.flatten(data)[0], tf.int64)[0]
        return end, (tf.range(start, end), data)

    return dataset.scan(tf.constant(0, tf.int64), number)
