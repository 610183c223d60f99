"""The SavedModel of a table's classifier, which answers with label names."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_constraints.classification.decisions import chosen_labels, confidence
from keras_constraints.classification.normalization import normalize_texts
from keras_constraints.models import pooling

_BATCH_SIZE = 512


def export_classifier(
    model: Any,
    path: Path,
    names: list[str],
    separator: str | None,
    none: str | None = None,
) -> None:
    """Writes the SavedModel. With a `separator`, it joins a row's several labels.

    A row gets at least one, unless there is a name for `none`.
    """
    inputs = model.encoder.input
    network = keras.Model(inputs, model.head(model.encoder.output))

    def answer(scores: tf.Tensor) -> dict[str, tf.Tensor]:
        labels = tf.broadcast_to(tf.constant(names), tf.shape(scores))
        chosen = chosen_labels(scores, separator is not None, none is None, keras.ops)
        if separator is None:
            label = tf.gather(names, tf.argmax(tf.cast(chosen, tf.int32), axis=1))
        else:
            picked = tf.ragged.boolean_mask(labels, chosen)
            label = tf.strings.reduce_join(picked, axis=1, separator=separator)
            label = tf.where(tf.reduce_any(chosen, axis=1), label, none or "")
        score = confidence(scores, chosen, keras.ops)
        return {"label": label, "score": score, "labels": labels, "scores": scores}

    def run(batch: tf.Tensor) -> tf.Tensor:
        batch = normalize_texts(batch) if batch.dtype == tf.string else batch
        return tf.cast(network(batch, training=False), tf.float32)

    def serve(batch: tf.Tensor) -> dict[str, tf.Tensor]:
        return answer(scores_of(batch))

    def serve_groups(batch: tf.Tensor, groups: tf.Tensor) -> dict[str, tf.Tensor]:
        return answer(pooling.pool_groups(scores_of(batch), groups))

    signature = [tf.TensorSpec(inputs.shape, inputs.dtype, inputs.name)]
    # Traced here once, or saving would trace a large encoder again.
    scores_of = tf.function(run, autograph=False).get_concrete_function(*signature)
    archive = keras.export.ExportArchive()
    for layer in _layers(network):
        archive.track(layer)
    archive.add_endpoint("serve", serve, signature)
    pooling.add_endpoint(archive, signature, serve_groups)
    archive.write_out(str(path), verbose=False)


def _layers(model: keras.Model) -> Iterator[keras.Layer]:
    """Yields the layers, but no models: tracking one has it traced once more."""
    for layer in model.layers:
        yield from _layers(layer) if isinstance(layer, keras.Model) else [layer]


def load_classifier(path: Path) -> Any:
    try:
        # TensorFlow would read a folder name such as "run[1]" as a pattern.
        with contextlib.chdir(path):
            return tf.saved_model.load(".")
    except (OSError, tf.errors.OpError, IndexError, RuntimeError, ValueError):
        raise ValueError(
            f"{path} is missing or damaged. Copy the whole run folder, or fit again."
        ) from None


def label_separator(served: Any) -> str:
    """Reads what a multi-label classifier joins labels with, from its graph."""
    operations = served.serve.concrete_functions[0].graph.get_operations()
    joins = [op for op in operations if op.type == "UnsortedSegmentJoin"]
    return str(joins[-1].get_attr("separator").decode())


def classify(served: Any, inputs: np.ndarray) -> Iterator[tuple[str, float]]:
    """Yields each text's or vector's label and score."""
    for outputs in _serve(served, inputs, np.arange(len(inputs))):
        labels = (label.decode() for label in outputs["label"].numpy())
        yield from zip(labels, np.asarray(outputs["score"]).tolist(), strict=True)


def probabilities(served: Any, inputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Returns every label's probability, for the ascending `rows` of `inputs`."""
    return np.concatenate([batch["scores"] for batch in _serve(served, inputs, rows)])


def _serve(served: Any, inputs: np.ndarray, rows: np.ndarray) -> Iterator[Any]:
    for start in range(0, len(rows), _BATCH_SIZE):
        batch = rows[start : start + _BATCH_SIZE]
        try:
            yield served.serve(tf.constant(inputs[batch]))
        except tf.errors.OpError as error:
            raise ValueError(
                f"The encoder fails on the data rows {batch[0] + 1} to "
                f"{batch[-1] + 1}: {error.message.strip()[-200:]} If it makes no "
                "tokens of them, give its TextVectorization an output_sequence_length."
            ) from None
