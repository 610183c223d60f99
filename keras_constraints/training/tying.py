"""Layers that the encoder and the head share, which Keras would load as two."""

import keras


def shared_layer_names(encoder: keras.Layer, head: keras.Layer) -> list[str]:
    """The head's outermost layers that are also the encoder's, and have weights."""
    in_encoder = {id(layer) for layer in encoder._flatten_layers()}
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
    layers = {one.name: one for one in encoder._flatten_layers() if one.name in names}
    return keras.models.clone_model(
        head, clone_function=lambda layer: layers.get(layer.name, layer)
    )
