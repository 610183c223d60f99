"""Layers that the encoder and the head share: saving, loading and freezing them."""

import contextlib
from collections.abc import Iterator

import keras

from keras_constraints.keras_internals import all_layers


def shared_layer_names(encoder: keras.Layer, head: keras.Layer) -> list[str]:
    """The shared layers with weights, each of which Keras would load as two."""
    in_encoder = {id(layer) for layer in all_layers(encoder)}
    rebuildable = isinstance(head, keras.Sequential | keras.Function)
    shared = [
        layer
        for layer in (head.layers if rebuildable else [])
        if id(layer) in in_encoder and layer.weights
    ]
    tied = {id(w) for w in encoder.weights} & {id(w) for w in head.weights}
    if tied - {id(w) for layer in shared for w in layer.weights}:
        raise ValueError(
            "The encoder and the head share weights in a way that a `.keras` file "
            "cannot hold. Share whole layers of a functional head, or use "
            "`save_weights`."
        )
    return [layer.name for layer in shared]


def tied_head(encoder: keras.Layer, head: keras.Layer, names: list[str]) -> keras.Layer:
    """The head, rebuilt on the encoder's layers of these names."""
    if not names:
        return head
    layers = {one.name: one for one in all_layers(encoder) if one.name in names}
    return keras.models.clone_model(
        head, clone_function=lambda layer: layers.get(layer.name, layer)
    )


@contextlib.contextmanager
def frozen_statistics(encoder: keras.Layer, head: keras.Layer) -> Iterator[None]:
    """Stops a shared layer, such as batch normalization, from updating its averages."""
    in_head = {id(layer) for layer in all_layers(head)}
    shared = [
        layer
        for layer in all_layers(encoder)
        if id(layer) in in_head and layer.trainable and layer.non_trainable_weights
    ]
    # Setting a layer's flag sets those of all that it holds, so the outer come first.
    parts = [inner for layer in shared for inner in all_layers(layer)]
    parts += [weight for layer in shared for weight in layer.weights]
    flags = [part.trainable for part in parts]
    for layer in shared:
        layer.trainable = False
    try:
        yield
    finally:
        for part, flag in zip(parts, flags, strict=True):
            part.trainable = flag
