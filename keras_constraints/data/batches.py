"""Defines the form of the batches that the library makes, and reads them.

In place of `x`, such a batch has a dict with the keys below. Only INPUTS is always
there, and each of the others has one entry for each row unless it says otherwise.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from keras import tree

from keras_constraints.data import arrays
from keras_constraints.lazy import SharedArray

# The model's own `x`.
INPUTS = "paired_batch_inputs"
# By relation: the partners' encoder "inputs", and the masks "present" and "reverse".
PARTNERS = "partners"
# Further rows, labelled or not, as the encoder's flat inputs. If they are there, the
# partners and tags are theirs, and the rows of INPUTS serve the task loss alone.
RELATED = "related_rows"
# By layer: the call arguments of `Operations`.
TAGS = "tags"
# True where a RELATED row is the same as the row of INPUTS, which is then projected.
IN_BOTH_PARTS = "in_both_parts"
# The class that each RELATED row is taught, or -1, and the weight of the model's own
# answers, which is WAITING while the unlabelled rows are not to be learned from.
PSEUDO_LABELS, PSEUDO_LABEL_WEIGHT, WAITING = "taught_classes", "taught_weight", -1.0
# Each the same in all rows: the steps of phase 1's delay and warm-up, the classes'
# shares of the labels, and the share of the rows that no label reaches.
SCHEDULE, SHARES, UNLABELLED = "schedule", "class_shares", "unlabelled_share"
# Set within a step: whether RELATED rows count yet, and the share of the warm-up done.
STARTED, PROGRESS = "started", "progress"
# With `augment` or `views`: the encoder inputs to use in place of the rows' own.
SUBSTITUTES = "substitutes"
# In one worker's share of a batch: one number, that of the rows of the whole.
WHOLE_ROWS = "whole_batch_rows"
# The distinct values of each `SharedArray`, whose place in `x` then holds indices.
SHARED = "shared_values"
# Present with `batch_by`: runs of up to GROUP_ROWS rows have the same side inputs.
GROUPED, GROUP_ROWS = "grouped", 16

# Given a batch's number of rows, this worker's share. None stands for one worker.
OwnRows = Callable[[int], slice] | None


def is_paired(x: Any) -> bool:
    """Tells the library's batches from a user's own `x`."""
    return isinstance(x, dict) and INPUTS in x


def holds_paired(data: Any) -> bool:
    """Tells the same of a step's data: `x`, or a tuple that begins with it."""
    return is_paired(data[0] if isinstance(data, tuple | list) else data)


def read_batch(data: tuple[Any, ...], rows: Any, share: bool) -> tuple[Any, ...]:
    """Reads rows of `(x, *labels)`. `share` keeps a `SharedArray`'s values distinct."""
    x, *labels = data
    flat, tables = tree.flatten(x), {}
    for place, leaf in enumerate(flat):
        if share and isinstance(leaf, SharedArray):
            tables[str(place)], flat[place] = leaf.distinct(rows)
        else:
            flat[place] = leaf[rows]
    batch = {INPUTS: tree.pack_sequence_as(x, flat)}
    return {**batch, SHARED: tables} if tables else batch, *arrays.take(labels, rows)


def sharing_order(x: Any) -> np.ndarray | None:
    """Orders the rows so that those with the same shared value are together."""
    shared = (leaf for leaf in tree.flatten(x) if isinstance(leaf, SharedArray))
    return next((np.argsort(leaf.places, kind="stable") for leaf in shared), None)


def as_dataset(
    data: Any, batch_size: int | None, share: bool, own_rows: OwnRows = None
) -> tuple[tf.data.Dataset, np.ndarray]:
    """Reads `(x, *labels)` a batch at a time. Also returns the order of the rows."""
    data = tuple(arrays.as_arrays(part) for part in data if part is not None)
    size, count = batch_size or arrays.DEFAULT_BATCH_SIZE, arrays.count_rows(data=data)
    order = sharing_order(data[0]) if share else None
    order = np.arange(count) if order is None else order

    def read(rows: np.ndarray) -> tuple[Any, ...]:
        own = rows[own_rows(len(rows))] if own_rows else rows
        batch, *labels = read_batch(data, own, share)
        if own_rows:
            batch[WHOLE_ROWS] = np.array([len(rows)])
        return batch if len(batch) > 1 else batch[INPUTS], *labels

    signature = tree.map_structure(arrays.spec_of, read(np.arange(1)))
    dataset = tf.data.Dataset.from_generator(
        lambda: map(read, arrays.in_batches(order, size)), output_signature=signature
    )
    # The autotuner has nothing to tune here, and takes seconds to shut down.
    options = tf.data.Options()
    options.autotune.enabled = False
    steps = tf.data.experimental.assert_cardinality(math.ceil(count / size))
    return dataset.prefetch(2).with_options(options).apply(steps), order
