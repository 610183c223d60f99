"""Rows from a dataset, which can be read only batch by batch."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from keras import tree

from keras_constraints.data import arrays
from keras_constraints.data.array_source import ArraySource
from keras_constraints.data.source import Block, Epochs, ModelInputs, Plan
from keras_constraints.data.streams import Batch, Stream
from keras_constraints.relations.fingerprints import row_checksums

# After so many passes' worth of an endless dataset, a missing row will not come.
_MAX_PASSES = 20


class DatasetSource:
    """Reads a dataset. A first pass keeps the encoder's inputs, to serve as partners.

    Attributes:
        labelled: The given mask, without the rows whose label stands for none.
    """

    def __init__(
        self,
        stream: Stream,
        num_rows: int,
        model: ModelInputs,
        labelled: np.ndarray | None,
    ) -> None:
        if stream.endless and not stream.numbered:
            raise ValueError(f"An endless dataset has no row order. {stream.remedy}")
        self._stream, self._num_rows = stream, num_rows
        self._model, self._encoder_input = model, model.encoder_input
        self._copied: tuple[np.ndarray, Any] | None = None
        self._x: Any = None
        self.sample = Block.whole(*next(stream.read(None)))
        # Labels of other forms may change their shape from batch to batch.
        count = int(arrays.as_column(self.sample.data[1:2]) is not None)
        (self.encoder_inputs, y), self._steps = self._collect(
            lambda data: (model.encoder_input(data[0]), data[1 : 1 + count])
        )
        given = np.ones(num_rows, bool) if labelled is None else labelled
        self.labelled = arrays.has_label(y, model.has_classes, given)
        # Only now are the row numbers known to be valid.
        self.sample = Block.whole(*next(self._read()))
        if not stream.numbered:
            self._check_order_is_stable()

    def identity(self) -> Any:
        # What the pipeline transforms at random says nothing.
        passes = zip(self._checksums(), self._checksums(), strict=True)
        return len(self.sample.rows), [a for a, b in passes if (a == b).all()]

    def all_rows(self) -> tuple[Any, ...]:
        return self._collect(lambda data: data[:1])[0] + self.labels()[:1]

    def labels(self) -> tuple[Any, ...]:
        if self._copied:
            return self._copied[1]
        labels = self._collect(lambda data: data[1:])[0]
        return tuple(_replaced(labels, ~self.labelled, 0))

    def some_rows(self, rows: np.ndarray) -> tuple[Any, ...]:
        mask = np.isin(np.arange(self._num_rows), rows)
        return next(_only(mask, self._read(), len(rows)))[1]

    def copy_labels(self, donors: np.ndarray) -> None:
        moved = donors != np.arange(len(donors))
        self._copied = moved, arrays.take(self.labels(), donors)

    def in_memory(self) -> ArraySource:
        """A copy, which takes on the pipeline's random changes in each further pass."""
        self._x = self._collect(lambda data: data[0])[0]
        self.encoder_inputs = self._encoder_input(self._x)
        y, weights, *_ = *self.labels(), None, None
        return ArraySource(self._x, y, weights, self._model)

    def epochs(self, plan: Plan) -> Epochs:
        if plan.batch_by is not None:
            raise ValueError(
                "`batch_by` cannot order a dataset. Pass arrays, or group its rows "
                "in the pipeline."
            )
        if self._stream.endless and not plan.steps_per_epoch:
            raise ValueError("An endless dataset needs `steps_per_epoch`.")
        batch_size, visits_all = len(self.sample.rows), plan.visited.all()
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
                taken = list(itertools.islice(batches, count))
                yield Block.whole(*arrays.concatenate(taken))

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

    def _collect(self, pick: Callable[[Any], Any]) -> tuple[Any, int]:
        """A part of every row's data, and the number of batches in a pass."""
        num_rows = self._num_rows
        stored = tree.map_structure(
            lambda leaf: np.empty((num_rows, *leaf.shape[1:]), leaf.dtype),
            pick(self.sample.data),
        )
        seen, steps, count = np.zeros(num_rows, bool), 0, 0
        for rows, data in self._stream.read(None):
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
        return stored, steps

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
        """One for each row of each of the encoder's inputs and the labels."""
        sums: dict[int, np.ndarray] = defaultdict(lambda: np.full(self._num_rows, -1))
        for rows, (x, *labels) in self._read():
            leaves = tree.flatten((self._encoder_input(x), labels))
            for place, leaf in enumerate(leaves):
                sums[place][rows] = row_checksums(leaf)
            if self._stream.endless and sums[0].min() >= 0:
                break
        return list(sums.values())


def _replaced(labels: Any, mask: np.ndarray, new: Any, rows: Any = None) -> Any:
    """A copy whose masked rows hold a number, or else these `rows` of other labels."""
    labels = tree.map_structure(np.array, labels)
    for place, leaf in enumerate(tree.flatten(labels)):
        leaf[mask] = new if rows is None else tree.flatten(new)[place][rows]
    return labels


def _only(kept: np.ndarray, batches: Iterator[Batch], size: int) -> Iterator[Batch]:
    """The rows in the mask `kept`, gathered into full batches again."""
    waiting: list[Batch] = []
    for batch in batches:
        rest = arrays.concatenate([*waiting, arrays.take(batch, kept[batch[0]])])
        while len(rest[0]) >= size:
            yield arrays.take(rest, slice(size))
            rest = arrays.take(rest, slice(size, None))
        waiting = [rest] if len(rest[0]) else []
    yield from waiting
