"""Writes a `ConstrainedModel`'s config for a `.keras` file, and rebuilds the model."""

import dataclasses
from typing import Any

import keras

from keras_constraints.backend.trainer import TrainingCount
from keras_constraints.keras_internals import all_layers
from keras_constraints.models.splitting import InputLayout
from keras_constraints.storage import check_version

FORMAT_VERSION = 2


def get_config(model: Any) -> dict[str, Any]:
    serialize = keras.saving.serialize_keras_object
    return {
        **keras.Layer.get_config(model),
        "format_version": FORMAT_VERSION,
        "encoder": serialize(model.encoder),
        "head": serialize(model.head),
        "constraints": [serialize(constraint) for constraint in model.constraints],
        "agreement_weight": model.agreement_weight,
        "output_loss": serialize(model.output_loss),
        "shared_layers": _shared_layer_names(model.encoder, model.head),
        "layout": dataclasses.asdict(model.input_layout),
        "trained": dataclasses.astuple(model.training_count),
    }


def from_config(cls: Any, config: dict[str, Any], custom_objects: Any) -> Any:
    config = dict(config)
    check_version("This model", config.pop("format_version"), FORMAT_VERSION)
    layout, trained = config.pop("layout"), config.pop("trained")
    for key in ("encoder", "head", "constraints", "output_loss"):
        config[key] = keras.saving.deserialize_keras_object(config[key], custom_objects)
    if names := config.pop("shared_layers"):
        shared = {x.name: x for x in all_layers(config["encoder"]) if x.name in names}
        config["head"] = keras.models.clone_model(
            config["head"], clone_function=lambda layer: shared.get(layer.name, layer)
        )
    model = cls(**config)
    model.input_layout = InputLayout(**layout)
    model.training_count = TrainingCount(*trained)
    return model


def _shared_layer_names(encoder: keras.Layer, head: keras.Layer) -> list[str]:
    """Names the shared layers with weights, each of which Keras would load as two."""
    in_encoder = {id(layer) for layer in all_layers(encoder)}
    layers = head.layers if isinstance(head, keras.Sequential | keras.Function) else []
    shared = [layer for layer in layers if id(layer) in in_encoder and layer.weights]
    tied = {id(w) for w in encoder.weights} & {id(w) for w in head.weights}
    if tied - {id(w) for layer in shared for w in layer.weights}:
        raise ValueError(
            "The encoder and the head share weights in a way that a `.keras` file "
            "cannot hold. Share whole layers of a functional head, or use "
            "`save_weights`."
        )
    return [layer.name for layer in shared]
