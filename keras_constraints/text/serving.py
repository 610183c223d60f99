"""The SavedModel of a table's classifier, which answers with label names."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

_BATCH_SIZE = 512


def export_classifier(
    model: Any, path: Path, names: list[str], separator: str | None
) -> None:
    """With a `separator`, a row may get several labels, which it joins."""
    inputs = model.encoder.input
    network = keras.Model(inputs, model.head(model.encoder.output))

    def serve(batch: tf.Tensor) -> dict[str, tf.Tensor]:
        scores = network(batch, training=False)
        labels = tf.broadcast_to(tf.constant(names), tf.shape(scores))
        score = tf.reduce_max(scores, axis=1)
        if separator is None:
            label = tf.gather(tf.constant(names), tf.argmax(scores, axis=1))
        else:
            chosen = (scores > 0.5) | (scores == score[:, None])
            picked = tf.ragged.boolean_mask(labels, chosen)
            label = tf.strings.reduce_join(picked, axis=1, separator=separator)
            score = tf.reduce_min(tf.where(chosen, scores, 1.0), axis=1)
        return {"label": label, "score": score, "labels": labels, "scores": scores}

    archive = keras.export.ExportArchive()
    archive.track(network)
    archive.add_endpoint(
        "serve", serve, [tf.TensorSpec(inputs.shape, inputs.dtype, inputs.name)]
    )
    archive.write_out(str(path), verbose=False)


def load_classifier(path: Path) -> Any:
    try:
        return tf.saved_model.load(str(path))
    except (OSError, tf.errors.OpError, IndexError, RuntimeError):
        raise ValueError(
            f"{path} is missing or damaged. Copy the whole run folder, or fit again."
        ) from None


def classify(served: Any, inputs: Any) -> Iterator[tuple[str, float]]:
    """Each text's or vector's label and score."""
    for start in range(0, len(inputs), _BATCH_SIZE):
        batch = inputs[start : start + _BATCH_SIZE]
        try:
            outputs = served.serve(tf.constant(batch))
        except tf.errors.OpError as error:
            raise ValueError(
                f"The encoder fails on the data rows {start + 1} to "
                f"{start + len(batch)}: {error.message.strip()[-200:]} If it makes no "
                "tokens of them, give its TextVectorization an output_sequence_length."
            ) from None
        labels = (label.decode() for label in outputs["label"].numpy())
        yield from zip(labels, np.asarray(outputs["score"]).tolist(), strict=True)
