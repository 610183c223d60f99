"""Reads a `tf.data.Dataset` or a `PyDataset` as NumPy batches with row numbers."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import tree

from keras_constraints import keras_internals
from keras_constraints.data import arrays
from keras_constraints.data.source import ModelInputs

# Row numbers, and `(x,)`, `(x, y)` or `(x, y, sample_weight)`.
Batch = tuple[np.ndarray, tuple[Any, ...]]


@dataclass(frozen=True)
class Stream:
    """Batches that come in passes.

    Attributes:
        read: Starts a pass. Given a generator, it may shuffle the batches with it.
        numbered: Whether the batches came with row numbers. If not, rows are
            numbered in the order of a pass.
        remedy: Tells the user how to number the rows.
    """

    read: Callable[[np.random.Generator | None], Iterator[Batch]]
    numbered: bool
    endless: bool
    remedy: str


def from_tf_dataset(
    dataset: tf.data.Dataset, num_rows: int | None, model: ModelInputs
) -> Stream:
    """`num_rows` is None if no argument refers to the rows by their position."""
    for spec in tf.nest.flatten(dataset.element_spec):
        if not isinstance(spec, tf.TensorSpec):
            raise TypeError(
                f"The dataset yields a {spec.value_type.__name__}, but partners need "
                "dense rows of one length. Pad them, as in "
                "`dataset.map(lambda x, y: (x.to_tensor(shape=(None, 50)), y))`."
            )
        if spec.shape.rank == 0:
            raise ValueError(
                "The dataset must yield batches. End it with `.batch(32)`."
            )
    remedy = (
        "Number them before shuffling: `dataset.enumerate().shuffle(...).batch(...)`, "
        "on a dataset of tuples `(x, y)` or `(x,)`."
    )
    endless = bool(dataset.cardinality() == tf.data.INFINITE_CARDINALITY)
    numbered = _is_numbered(
        dataset.element_spec, dataset.as_numpy_iterator, endless, num_rows, model
    )
    if num_rows and not numbered and not endless and _shuffles(dataset):
        raise ValueError(f"The dataset shuffles its rows. {remedy}")

    def read(random: np.random.Generator | None) -> Iterator[Batch]:
        start = 0
        for element in dataset.as_numpy_iterator():
            rows, data = _as_batch(element, numbered, start)
            start += len(rows)
            yield rows, data

    return Stream(read, numbered, endless, remedy)


def from_py_dataset(
    dataset: keras.utils.PyDataset, num_rows: int | None, model: ModelInputs
) -> Stream:
    endless = dataset.num_batches is None

    def element(index: int) -> Any:
        return arrays.as_arrays(dataset[index])

    def elements() -> Iterator[Any]:
        return map(element, range(dataset.num_batches))

    spec = tree.map_structure(arrays.spec_of, element(0))
    numbered = _is_numbered(spec, elements, endless, num_rows, model)
    # Where each batch begins, as the first pass finds it, which is never shuffled.
    starts = {0: 0}

    def read(random: np.random.Generator | None) -> Iterator[Batch]:
        dataset.on_epoch_begin()
        order: Any = itertools.count() if endless else range(dataset.num_batches)
        if random and not endless:
            order = random.permutation(order).tolist()
        for index in order:
            rows, data = _as_batch(element(index), numbered, starts.get(index, 0))
            if not numbered:
                starts[index + 1] = starts[index] + len(rows)
            yield rows, data
        dataset.on_epoch_end()

    remedy = "Let `__getitem__` return `(rows, (x, y))`, with the rows' int64 numbers."
    return Stream(read, numbered, endless, remedy)


def _as_batch(element: Any, numbered: bool, start: int) -> Batch:
    if numbered:
        return element
    data = element if isinstance(element, tuple) else (element,)
    return start + np.arange(len(tree.flatten(data)[0])), data


def _is_numbered(
    spec: Any,
    elements: Callable[[], Iterator[Any]],
    endless: bool,
    num_rows: int | None,
    model: ModelInputs,
) -> bool:
    """Whether the elements are `(rows, (x, y))`, as `Dataset.enumerate` makes them."""
    if not (
        isinstance(spec, tuple)
        and len(spec) == 2
        and isinstance(spec[0], tf.TensorSpec)
        and (spec[0].dtype, spec[0].shape.rank) == (tf.int64, 1)
        and isinstance(spec[1], tuple)
    ):
        return False
    # `(ids, (y1, y2))` has the same form, so the model or the numbers must decide.
    rest = spec[1]
    if not model.may_take_ids or len(rest) < 2 or any(map(tree.is_nested, rest)):
        return True
    if model.num_outputs is not None:
        return len(rest) != model.num_outputs
    if endless:
        return True
    numbers = np.concatenate([first for first, _ in elements()])
    distinct = np.unique(numbers)
    counts = num_rows or 0, len(numbers)
    return any(np.array_equal(distinct, range(count)) for count in counts)


def _shuffles(dataset: tf.data.Dataset) -> bool:
    """A shuffle that is cached or fixed looks stable, yet has moved the rows."""
    own = "Shuffle" in type(dataset).__name__
    return own or any(map(_shuffles, keras_internals.dataset_inputs(dataset)))
