"""Exports the SavedModel of a table's classifier, which answers with label names."""

from collections.abc import Iterator
from pathlib import Path

import keras
import tensorflow as tf

from keras_constraints.classification import decisions
from keras_constraints.classification.normalization import normalize_texts
from keras_constraints.models import pooling
from keras_constraints.relations.label_graph import LabelGraph


def export_classifier(
    network: keras.Model,
    path: Path,
    names: list[str],
    separator: str | None,
    none: str | None = None,
    least_familiarity: float = 0.0,
    graph: LabelGraph | None = None,
) -> None:
    """Writes the SavedModel. With a `separator`, it joins a row's several labels.

    A row gets at least one, unless there is a name for `none`.

    Args:
        network: Gives the probabilities, and the kernel with some training rows.
        graph: The rules between labels that the probabilities obey.
    """
    (inputs,), kind = network.inputs, (separator is not None, none is None)

    def answer(scores: tf.Tensor, nearest: tf.Tensor) -> dict[str, tf.Tensor]:
        labels = tf.broadcast_to(tf.constant(names), tf.shape(scores))
        chosen = decisions.chosen_labels(scores, *kind, keras.ops, graph)
        if separator is None:
            label = tf.gather(names, tf.argmax(tf.cast(chosen, tf.int32), axis=1))
        else:
            picked = tf.ragged.boolean_mask(labels, chosen)
            label = tf.strings.reduce_join(picked, axis=1, separator=separator)
            label = tf.where(tf.reduce_any(chosen, axis=1), label, none or "")
        familiar = decisions.familiarity(nearest, scores, chosen, keras.ops)
        return {
            "label": label,
            "score": decisions.confidence(scores, chosen, keras.ops),
            "labels": labels,
            "scores": scores,
            "familiarity": familiar,
            "abstain": familiar < least_familiarity,
        }

    def run(batch: tf.Tensor) -> list[tf.Tensor]:
        batch = normalize_texts(batch) if batch.dtype == tf.string else batch
        outputs = network(batch, training=False)
        scores, kernel = (tf.cast(one, "float32") for one in outputs)
        return [scores, tf.reduce_max(kernel, axis=1)]

    def serve(batch: tf.Tensor) -> dict[str, tf.Tensor]:
        return answer(*scores_of(batch))

    def serve_groups(batch: tf.Tensor, groups: tf.Tensor) -> dict[str, tf.Tensor]:
        scores, nearest = (pooling.pool_groups(v, groups) for v in scores_of(batch))
        # Rounding a mean could break an exclusion.
        return answer(graph.enforce(scores, keras.ops) if graph else scores, nearest)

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
