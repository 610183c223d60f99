"""Gives numbered rows to training from a `tf.data.Dataset` or a `PyDataset`."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from keras import tree

from keras_constraints import keras_internals
from keras_constraints.data import arrays
from keras_constraints.data.source import ArraySource, Block, Epochs, ModelInputs, Plan
from keras_constraints.relations.fingerprints import row_checksums

# Row numbers, and `(x,)`, `(x, y)` or `(x, y, sample_weight)`.
Batch = tuple[np.ndarray, tuple[Any, ...]]
# A dataset of unknown length is taken to be endless once it has yielded this much.
MAX_UNCOUNTED_BATCHES, MAX_UNCOUNTED_BYTES = 100_000, 2**32
# After so many passes' worth of an endless dataset, a missing row will not come.
_MAX_PASSES = 20


class Stream:
    """Reads batches that come in passes. There is a subclass for each kind of dataset.

    Args:
        num_rows: None if no argument refers to the rows by their position.

    Attributes:
        numbered: Whether the batches came with row numbers. If not, rows are
            numbered in the order of a pass.
        endless: None if the dataset does not tell its length.
        remedy: Tells the user how to number the rows.
    """

    endless: bool | None
    remedy: str

    def __init__(self, spec: Any, num_rows: int | None, model: ModelInputs) -> None:
        self.numbered = self._is_numbered(spec, num_rows, model)
        # Where each batch begins, as the first pass finds it, which is never shuffled.
        self._starts = {0: 0}

    def read(self, random: np.random.Generator | None = None) -> Iterator[Batch]:
        """Starts a pass. Given a generator, it may shuffle the batches with it."""
        for index, element in self._one_pass(random):
            if self.numbered:
                yield element
                continue
            data = element if isinstance(element, tuple) else (element,)
            start = self._starts[index]
            self._starts[index + 1] = stop = start + len(tree.flatten(data)[0])
            yield np.arange(start, stop), data

    def read_once(self) -> tuple[np.ndarray, tuple[Any, ...], int]:
        """Reads a pass into memory. Returns its row numbers, data and batch size."""
        if self.endless:
            raise ValueError(
                "An endless dataset does not tell how many rows it has. Leave out "
                "`repeat()`, or pass `relations=Relations(num_rows)`."
            )
        batches, size = [], 0
        for batch in self.read():
            batches.append(batch)
            size += sum(leaf.nbytes for leaf in tree.flatten(batch))
            is_long = len(batches) > MAX_UNCOUNTED_BATCHES or size > MAX_UNCOUNTED_BYTES
            if is_long and self.endless is None:
                raise ValueError(
                    f"The dataset has not ended after {len(batches):,} batches. Let it "
                    "end after one pass, or pass `relations=Relations(num_rows)`."
                )
        rows, data = arrays.concatenate(batches)
        if not self.numbered:
            # In an order of their own, so a checkpoint knows them after any shuffle.
            again = arrays.concatenate(list(self.read()))[1]
            sums, later = (
                np.array([*map(row_checksums, tree.flatten(d))]) for d in (data, again)
            )
            if not np.array_equal(np.sort(sums), np.sort(later)):
                raise ValueError(
                    f"The dataset changes its rows at random. {self.remedy}"
                )
            data = arrays.take(data, np.lexsort(sums))
        return rows, data, len(batches[0][0])

    def _elements(self) -> Iterator[Any]:
        """Yields the dataset's elements in order, as arrays."""
        raise NotImplementedError

    def _one_pass(self, random: Any) -> Iterator[tuple[int, Any]]:
        return enumerate(self._elements())

    def _is_numbered(self, spec: Any, num_rows: int | None, model: ModelInputs) -> bool:
        """Tells whether elements are `(rows, (x, y))`, as from `Dataset.enumerate`."""
        if not (isinstance(spec, tuple) and len(spec) == 2):
            return False
        rows, rest = spec
        is_int64 = isinstance(rows, tf.TensorSpec) and rows.dtype == tf.int64
        if not (is_int64 and rows.shape.rank == 1 and isinstance(rest, tuple)):
            return False
        # `(ids, (y1, y2))` has the same form, so the model or the numbers must decide.
        if not model.may_take_ids or len(rest) < 2 or any(map(tree.is_nested, rest)):
            return True
        if model.num_outputs is not None:
            return len(rest) != model.num_outputs
        if self.endless:
            return True
        numbers = np.concatenate([first for first, _ in self._elements()])
        distinct, counts = np.unique(numbers), (num_rows or 0, len(numbers))
        return any(np.array_equal(distinct, range(count)) for count in counts)


class TensorFlowStream(Stream):
    remedy = (
        "Number them before shuffling: `dataset.enumerate().shuffle(...).batch(...)`, "
        "on a dataset of tuples `(x, y)` or `(x,)`."
    )

    def __init__(self, dataset: Any, num_rows: int | None, model: ModelInputs) -> None:
        for spec in tf.nest.flatten(dataset.element_spec):
            if not isinstance(spec, tf.TensorSpec):
                raise TypeError(
                    f"The dataset yields a {spec.value_type.__name__}, but partners "
                    "need dense rows of one length. Pad them, as in "
                    "`dataset.map(lambda x, y: (x.to_tensor(shape=(None, 50)), y))`."
                )
            if spec.shape.rank == 0:
                raise ValueError(
                    "The dataset must yield batches. End it with `.batch(32)`."
                )
        self._dataset, length = dataset, int(dataset.cardinality())
        is_known = length != tf.data.UNKNOWN_CARDINALITY
        self.endless = length == tf.data.INFINITE_CARDINALITY if is_known else None
        super().__init__(dataset.element_spec, num_rows, model)
        if num_rows and not self.numbered and not self.endless and _shuffles(dataset):
            raise ValueError(f"The dataset shuffles its rows. {self.remedy}")

    def _elements(self) -> Iterator[Any]:
        return self._dataset.as_numpy_iterator()


class PyDatasetStream(Stream):
    remedy = "Let `__getitem__` return `(rows, (x, y))`, with the rows' int64 numbers."

    def __init__(self, dataset: Any, num_rows: int | None, model: ModelInputs) -> None:
        self._dataset, self.endless = dataset, dataset.num_batches is None
        spec = tree.map_structure(arrays.spec_of, arrays.as_arrays(dataset[0]))
        super().__init__(spec, num_rows, model)

    def _elements(self) -> Iterator[Any]:
        order = range(self._dataset.num_batches)
        return (arrays.as_arrays(self._dataset[i]) for i in order)

    def _one_pass(self, random: Any) -> Iterator[tuple[int, Any]]:
        self._dataset.on_epoch_begin()
        count = self._dataset.num_batches
        order: Any = itertools.count() if self.endless else range(count)
        if random and not self.endless:
            order = random.permutation(order).tolist()
        yield from ((i, arrays.as_arrays(self._dataset[i])) for i in order)
        self._dataset.on_epoch_end()


def _shuffles(dataset: tf.data.Dataset) -> bool:
    """Finds any shuffle: one that is cached or fixed looks stable, yet moves rows."""
    own = "Shuffle" in type(dataset).__name__
    return own or any(map(_shuffles, keras_internals.dataset_inputs(dataset)))


class DatasetSource:
    """Reads a dataset. A first pass keeps the encoder's inputs, to serve as partners.

    Attributes:
        labelled: The given mask, without the rows whose label stands for none.
    """

    def __init__(
        self, stream: Stream, num_rows: int, model: ModelInputs, labelled: Any = True
    ) -> None:
        if stream.endless and not stream.numbered:
            raise ValueError(f"An endless dataset has no row order. {stream.remedy}")
        self._stream, self._num_rows = stream, num_rows
        self._model, self._encoder_input = model, model.encoder_input
        self._copied: tuple[np.ndarray, Any] | None = None
        self._x: Any = None
        self._whole: Any = None
        self._first = next(stream.read())[1]
        # Labels of other forms may change their shape from batch to batch.
        count = int(arrays.as_column(self._first[1:2]) is not None)

        def needed(data: Any) -> Any:
            return model.encoder_input(data[0]), data[1 : 1 + count]

        kept, leaves = tree.flatten(needed(self._first)), tree.flatten(self._first)
        if len(kept) == len(leaves) and not stream.numbered:
            # Such a dataset is the same in every pass, so one pass serves all needs.
            self._whole = self._collect(lambda data: data)
        self.encoder_inputs, y = self._collect(needed)
        given = np.ones(num_rows, bool) & labelled
        self.labelled = arrays.has_label(y, model.has_classes, given)
        # Only now are the row numbers known to be valid.
        rows, self._first = next(self._read())
        self._batch_size = len(rows)
        if not stream.numbered:
            self._check_order_is_stable()

    def sample(self) -> tuple[Any, ...]:
        return self._first

    def identity(self) -> Any:
        # What the pipeline transforms at random says nothing.
        passes = zip(self._checksums(), self._checksums(), strict=True)
        return self._batch_size, [a for a, b in passes if (a == b).all()]

    def all_rows(self) -> tuple[Any, ...]:
        return self._collect(lambda data: data[:1]) + self.labels()[:1]

    def labels(self) -> tuple[Any, ...]:
        if self._copied:
            return self._copied[1]
        return tuple(_replaced(self._collect(lambda d: d[1:]), ~self.labelled, 0))

    def some_rows(self, rows: np.ndarray) -> tuple[Any, ...]:
        mask = np.isin(np.arange(self._num_rows), rows)
        return next(_only(mask, self._read(), len(rows)))[1]

    def copy_labels(self, donors: np.ndarray) -> None:
        moved = donors != np.arange(len(donors))
        self._copied = moved, arrays.take(self.labels(), donors)

    def in_memory(self) -> ArraySource:
        """Makes a copy, which takes on the pipeline's random changes in each pass."""
        self._x = self._collect(lambda data: data[0])
        self.encoder_inputs = self._encoder_input(self._x)
        return ArraySource((self._x, *self.labels()), self._model)

    def epochs(self, plan: Plan) -> Epochs:
        if plan.batch_by is not None:
            raise ValueError(
                "`batch_by` cannot order a dataset. Pass arrays, or group its rows "
                "in the pipeline."
            )
        if self._stream.endless and not plan.steps_per_epoch:
            raise ValueError("An endless dataset needs `steps_per_epoch`.")
        batch_size, visits_all = self._batch_size, plan.visited.all()
        steps = plan.steps_per_epoch or (
            self._steps if visits_all else math.ceil(plan.visited.sum() / batch_size)
        )

        def one_pass(number: int) -> Iterator[Batch]:
            random = plan.random(0, number)
            batches = self._read(random if plan.shuffle else None)
            return batches if visits_all else _only(plan.visited, batches, batch_size)

        batches = itertools.chain.from_iterable(map(one_pass, itertools.count()))

        def blocks(epoch: int) -> Iterator[Block]:
            for start in range(0, steps, plan.steps_per_block):
                count = min(plan.steps_per_block, steps - start)
                rows, data = arrays.concatenate(list(itertools.islice(batches, count)))
                yield Block(rows, data, np.arange(len(rows)))

        is_cut_short = not self._stream.endless and plan.visited.sum() % batch_size > 0
        return Epochs(batch_size, steps, blocks, bool(is_cut_short))

    def _read(self, random: np.random.Generator | None = None) -> Iterator[Batch]:
        for rows, (x, *labels) in self._stream.read(random):
            if not self.labelled.all():
                # A weight of 0 cannot hide a placeholder that is NaN.
                labels = _replaced(labels, ~self.labelled[rows], 0)
            if self._copied:
                moved = self._copied[0][rows]
                labels = _replaced(labels, moved, self._copied[1], rows[moved])
            if self._x is not None:
                for whole, part in zip(*map(tree.flatten, (self._x, x)), strict=True):
                    whole[rows] = part
            yield rows, (x, *labels)

    def _collect(self, pick: Callable[[Any], Any]) -> Any:
        """Gathers a part of every row's data, and counts the batches of a pass."""
        if self._whole:
            return pick(self._whole)
        num_rows = self._num_rows
        stored = tree.map_structure(
            lambda leaf: np.empty((num_rows, *leaf.shape[1:]), leaf.dtype),
            pick(self._first),
        )
        seen, steps, count = np.zeros(num_rows, bool), 0, 0
        for rows, data in self._stream.read():
            for row in rows[(rows < 0) | (rows >= num_rows)][:1]:
                raise ValueError(
                    f"The dataset yields row {row}, but `relations` describes "
                    f"{num_rows} rows. Build both from the same data."
                )
            parts = tree.flatten(pick(data))
            for whole, part in zip(tree.flatten(stored), parts, strict=True):
                if part.shape[1:] != whole.shape[1:]:
                    raise ValueError(
                        f"An input has shape {whole.shape[1:]} in one batch "
                        f"and {part.shape[1:]} in another. Pad all to one length."
                    )
                whole[rows] = part
            seen[rows], steps, count = True, steps + 1, count + len(rows)
            if self._stream.endless and (seen.all() or count > _MAX_PASSES * num_rows):
                break
        if not seen.all():
            raise ValueError(
                f"The dataset never yields row {seen.argmin()} of the {num_rows} "
                "that `relations` describes. Remove any filter or `drop_remainder`, "
                "and leave rows out with `labelled=` instead."
            )
        self._steps = steps
        return stored

    def _check_order_is_stable(self) -> None:
        for rows, data in self._read():
            now = tree.flatten(self._encoder_input(data[0]))
            before = tree.flatten(arrays.take(self.encoder_inputs, rows))
            for a, b in zip(now, before, strict=True):
                if not np.array_equal(a, b, equal_nan=a.dtype.kind == "f"):
                    raise ValueError(
                        "The dataset yields other inputs on each pass, so positions "
                        f"do not identify its rows. {self._stream.remedy}"
                    )

    def _checksums(self) -> list[np.ndarray]:
        """Sums up each row of each of the encoder's inputs and the labels."""
        sums: dict[int, np.ndarray] = defaultdict(lambda: np.full(self._num_rows, -1))
        for rows, (x, *labels) in self._read():
            leaves = tree.flatten((self._encoder_input(x), labels))
            for place, leaf in enumerate(leaves):
                sums[place][rows] = row_checksums(leaf)
            if self._stream.endless and sums[0].min() >= 0:
                break
        return list(sums.values())


def _replaced(labels: Any, mask: np.ndarray, new: Any, rows: Any = None) -> Any:
    """Copies labels, with a number or `rows` of other labels in the masked rows."""
    labels = tree.map_structure(np.array, labels)
    for place, leaf in enumerate(tree.flatten(labels)):
        leaf[mask] = new if rows is None else tree.flatten(new)[place][rows]
    return labels


def _only(kept: np.ndarray, batches: Iterator[Batch], size: int) -> Iterator[Batch]:
    """Gathers the rows in the mask `kept` into full batches again."""
    waiting: list[Batch] = []
    for batch in batches:
        rest = arrays.concatenate([*waiting, arrays.take(batch, kept[batch[0]])])
        while len(rest[0]) >= size:
            yield arrays.take(rest, slice(size))
            rest = arrays.take(rest, slice(size, None))
        waiting = [rest] if len(rest[0]) else []
    yield from waiting
