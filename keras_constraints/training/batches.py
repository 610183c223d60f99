"""The batches that the library makes for itself.

A paired batch is a dict. It holds the model's own `x` under INPUTS, and may hold
"partners" by relation, "tags" by layer, "substitutes" and phase 2's "targets".
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from keras import tree

from keras_constraints.core.lazy import SharedArray
from keras_constraints.training import arrays
from keras_constraints.training.team import Team

INPUTS = "paired_batch_inputs"
# In one worker's share of a batch: the number of rows of the whole.
WHOLE_ROWS = "whole_batch_rows"
# The distinct values of side inputs, whose places in `x` then hold indices.
SHARED = "shared_values"
# Present if runs of up to GROUP_ROWS rows have the same side inputs.
GROUPED, GROUP_ROWS = "grouped", 16


def is_paired(x: Any) -> bool:
    return isinstance(x, dict) and INPUTS in x


def read_batch(data: tuple[Any, ...], rows: Any, share: bool) -> tuple[Any, ...]:
    """These rows of `(x, *labels)`, with `x` as a paired batch."""
    x, *labels = data
    flat, tables = tree.flatten(x), {}
    for place, leaf in enumerate(flat):
        if share and isinstance(leaf, SharedArray):
            tables[str(place)], flat[place] = leaf.distinct(rows)
        else:
            flat[place] = leaf[rows]
    batch = {INPUTS: tree.pack_sequence_as(x, flat)}
    return {**batch, SHARED: tables} if tables else batch, *arrays.take(labels, rows)


def streamed(
    data: tuple[Any, ...], batch_size: int | None, share: bool, team: Team | None
) -> tf.data.Dataset:
    """`(x, y, sample_weight)`, or as many as there are, in batches and in order.

    Args:
        share: Whether a `SharedArray` gives its distinct values and indices.
        team: If given, only this worker's share of each batch is read.
    """
    data = tuple(arrays.as_arrays(part) for part in data if part is not None)
    size, count = batch_size or arrays.DEFAULT_BATCH_SIZE, arrays.count_rows(data=data)

    def read(rows: np.ndarray) -> tuple[Any, ...]:
        own = rows[team.own_rows(len(rows))] if team else rows
        batch, *labels = read_batch(data, own, share)
        if team and team.has_peers:
            batch[WHOLE_ROWS] = np.array([len(rows)])
        return batch if len(batch) > 1 else batch[INPUTS], *labels

    def generate() -> Iterator[tuple[Any, ...]]:
        return map(read, arrays.in_batches(np.arange(count), size))

    dataset = arrays.generated(generate, read(np.arange(1)))
    steps = math.ceil(count / size)
    return dataset.apply(tf.data.experimental.assert_cardinality(steps))
