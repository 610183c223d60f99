"""Looks up the exact projected embedding of inputs that took part in the relations."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops, tree

from keras_constraints.backend.choice import require_tensorflow
from keras_constraints.data import arrays
from keras_constraints.data.training_data import open_source
from keras_constraints.keras_internals import all_layers
from keras_constraints.layers.joint_projection import project_jointly
from keras_constraints.models.preparing import prepare
from keras_constraints.models.splitting import declared_inputs
from keras_constraints.relations.relations import Relations

_INTEGER_OF_SIZE = {2: tf.int16, 4: tf.int32, 8: tf.int64}


def pin_encoder(
    model: Any, x: Any, relations: Relations, batch_size: int
) -> keras.Model:
    """Returns an encoder that looks up the constrained rows, and encodes any other."""
    require_tensorflow("`pin`")
    check_not_pinned(model, "pin")
    source = open_source(x, relations, model.model_inputs())
    relations, active = prepare(model, source, relations)
    if not active:
        raise ValueError(
            f"There is nothing to project: no constraint reads any of {relations!r}. "
            "Give the model the matching constraints."
        )
    encoder, inputs = model.encoder, source.encoder_inputs
    if (specs := declared_inputs(encoder)) is None:
        specs = tree.map_structure(arrays.spec_of, inputs)

    def keys_of(batch: Any) -> Any:
        # Cast as by a functional model, so that they match the keys at inference.
        pairs = zip(tree.flatten(batch), tree.flatten(specs), strict=True)
        return _keys([tf.cast(tensor, spec.dtype) for tensor, spec in pairs])

    key_of = model.numpy_function(keys_of, model)
    keys = np.concatenate([key_of(b) for b in arrays.in_batches(inputs, batch_size)])
    identical = arrays.identical_rows(keys)
    embeddings = model.batch_runner.embeddings(inputs, batch_size)
    points, classes = project_jointly(embeddings, relations, active, identical)

    rows = np.flatnonzero(np.any([relations.covered(c.relation) for c in active], 0))
    rows = rows[np.unique(identical[rows], return_index=True)[1]]
    used, slots = np.unique(classes[rows], return_inverse=True)
    lookup = PinnedEncoder(encoder, len(rows), len(used), points.shape[1])
    lookup.fill(keys[rows], slots, points[used])
    symbolic = tree.map_structure(
        lambda s: keras.Input(tuple(s.shape[1:]), dtype=s.dtype, name=s.name), specs
    )
    return keras.Model(symbolic, lookup(symbolic), name="pinned")


def check_not_pinned(model: Any, action: str) -> None:
    if any(isinstance(layer, PinnedEncoder) for layer in all_layers(model.encoder)):
        raise ValueError(
            f"A pinned model is for inference only. Call `{action}` on the model "
            "that it came from, and pin last."
        )


@keras.saving.register_keras_serializable("keras_constraints")
class PinnedEncoder(keras.Layer):
    """Runs an encoder, but for the inputs in a table of exceptions.

    The table's keys spell out the whole input, so two inputs never share an entry.
    """

    def __init__(
        self,
        encoder: keras.Layer,
        num_inputs: int,
        num_points: int,
        width: int,
        **kwargs: Any,
    ) -> None:
        require_tensorflow("A pinned model")
        super().__init__(**{"dtype": "float32", "autocast": False, **kwargs})
        self.encoder = encoder
        self.lookup = keras.layers.StringLookup(oov_token="?", name="known_inputs")
        self.slots = self.add_weight(
            (num_inputs + 1,), "zeros", "int32", trainable=False, name="slots"
        )
        self.points = self.add_weight(
            (num_points, width), "zeros", trainable=False, name="points"
        )
        self.supports_jit = False
        self.built = True

    def fill(self, keys: np.ndarray, slots: np.ndarray, points: np.ndarray) -> None:
        self.lookup.set_vocabulary(tf.constant(keys))
        self.slots.assign(np.concatenate([[0], slots]))
        self.points.assign(points)

    def call(self, inputs: Any) -> Any:
        encoded = ops.cast(self.encoder(inputs, training=False), "float32")
        entries = self.lookup(_keys(inputs))
        pinned = ops.take(self.points, ops.take(self.slots, entries), axis=0)
        return ops.where(entries[:, None] > 0, pinned, encoded)

    def compute_output_spec(self, inputs: Any) -> keras.KerasTensor:
        return keras.KerasTensor((None, self.points.shape[1]), "float32")

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "encoder": keras.saving.serialize_keras_object(self.encoder),
            "num_inputs": self.slots.shape[0] - 1,
            "num_points": self.points.shape[0],
            "width": self.points.shape[1],
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "PinnedEncoder":
        encoder = keras.saving.deserialize_keras_object(config["encoder"])
        return cls(**{**config, "encoder": encoder})


def _keys(inputs: Any) -> Any:
    """Returns one line of ASCII per row that determines all of its values."""
    parts = []
    for tensor in tree.flatten(inputs):
        shape = tf.shape(tensor)
        if tensor.dtype == tf.string:
            words = tf.io.encode_base64(tensor)
        elif tensor.dtype.is_floating:
            tensor = tf.where(tensor == 0, tf.zeros_like(tensor), tensor)
            bits = tf.bitcast(tensor, _INTEGER_OF_SIZE[tensor.dtype.size])
            words = tf.as_string(bits)
        else:
            words = tf.as_string(tf.cast(tensor, tf.int64))
        words = tf.reshape(words, (shape[0], tf.reduce_prod(shape[1:])))
        sizes = tf.as_string(tf.boolean_mask(shape[1:], shape[1:] != 1))
        parts.append(tf.strings.reduce_join(sizes, separator="x"))
        parts.append(tf.strings.reduce_join(words, axis=1, separator=","))
    return tf.strings.join(parts, separator=";")
