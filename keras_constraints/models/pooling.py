"""Adds the SavedModel's endpoint `serve_groups`, which gives a group one answer."""

from typing import Any

import tensorflow as tf
from keras import tree

from keras_constraints.models.outputs import CATEGORICAL, Output


def add_endpoint(archive: Any, signature: list[Any], serve_groups: Any) -> None:
    """Adds `serve_groups`, which takes the inputs in `signature`, then the groups."""
    name, taken = "groups", {getattr(s, "name", None) for s in tree.flatten(signature)}
    while name in taken:
        name += "_"
    groups = tf.TensorSpec([None], tf.string, name)
    archive.add_endpoint("serve_groups", serve_groups, [*signature, groups])


def pool_groups(values: Any, groups: tf.Tensor, output: Output | None = None) -> Any:
    """Replaces each row by its group's mean. One in the group "" or "-1" stays.

    If `output` says that the values are logits, so is the result, but the mean is
    that of the probabilities. Whole numbers, texts and scalars have no mean per group.
    """
    dense = isinstance(values, tf.Tensor) and values.shape.rank != 0
    if not (dense and values.dtype.is_floating):
        return values
    names, numbers, sizes = tf.unique_with_counts(groups)
    count = tf.size(names)

    def mean(rows: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.math.unsorted_segment_mean(rows, numbers, count), numbers)

    def log_mean(logs: tf.Tensor) -> tf.Tensor:
        top = tf.gather(tf.math.unsorted_segment_max(logs, numbers, count), numbers)
        # A label that is masked in a whole group has the logarithm minus infinity.
        top = tf.maximum(top, tf.float64.min)
        return top + tf.math.log(mean(tf.exp(logs - top)))

    exact = tf.cast(values, tf.float64)
    if not (output and output.from_logits):
        pooled = mean(exact)
    elif output.kind == CATEGORICAL:
        pooled = log_mean(tf.nn.log_softmax(exact))
    else:
        yes, no = (tf.math.log_sigmoid(logits) for logits in (exact, -exact))
        pooled = log_mean(yes) - log_mean(no)
    none = tf.strings.regex_full_match(groups, r"(-1(\.0)?|nan|<NA>)?")
    alone = none | (tf.gather(sizes, numbers) == 1)
    # Transposed, the rows are the last axis, against which a vector broadcasts.
    chosen = tf.where(alone, tf.transpose(exact), tf.transpose(pooled))
    return tf.cast(tf.transpose(chosen), values.dtype)
