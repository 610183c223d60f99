"""Cuts a functional model into an encoder and a head."""

import warnings
from typing import Any

import keras
from keras import tree

from keras_constraints.keras_internals import keeping_producers, producer
from keras_constraints.models.input_layout import (
    InputLayout,
    declared_inputs,
    input_names,
)
from keras_constraints.models.preprocessed_encoder import PreprocessedEncoder


def cut(model: keras.Model, layer: str) -> tuple[keras.Model, keras.Model, InputLayout]:
    """Splits a functional model after a layer. Both parts share its weights."""
    inputs = declared_inputs(model)
    if inputs is None:
        raise TypeError(
            "Only a functional model, or a Sequential that starts with `keras.Input`, "
            f"can be cut. Received a {type(model).__name__}; pass its encoder and head "
            "to `ConstrainedModel` instead."
        )
    flat = tree.flatten(inputs)
    outputs = model.outputs[0] if isinstance(model, keras.Sequential) else model.output
    embedding = _output_within(model, layer, outputs)
    before = _sources([embedding])
    after = _sources(tree.flatten(outputs), stop=embedding)
    own = [index for index, tensor in enumerate(flat) if id(tensor) in before]
    side = [index for index, tensor in enumerate(flat) if id(tensor) in after]
    encoder = keras.Model(_unwrap([flat[i] for i in own]), embedding, name="encoder")
    head = _head(embedding, [flat[index] for index in side], outputs)
    preprocessor = _outer_preprocessor(model)
    if preprocessor is not None and not side:
        encoder = PreprocessedEncoder(preprocessor, encoder, name="preprocessed")
        return encoder, head, InputLayout.infer(encoder, head)
    if preprocessor is not None:
        warnings.warn(
            f"Some inputs bypass the layer {layer!r}, so the model's preprocessor is "
            "left out. Pass `model.preprocessor(x)` as `x`, or cut at a later layer.",
            stacklevel=3,
        )
    return encoder, head, InputLayout([*input_names(inputs)], own, side)


def last_hidden_layer(model: keras.Model) -> str:
    """The name of the layer that feeds the last one with weights."""
    last = [layer for layer in model.layers if layer.weights][-1:]
    # Each cut adds nodes to the layers, so only those of this model's graph count.
    tensors = _sources(getattr(model, "outputs", None) or []).values()
    feeding = [
        fed
        for operation, inputs in map(producer, tensors)
        if operation in last
        for fed in inputs
    ]
    if len(feeding) != 1:
        raise ValueError("Name the layer that gives the embedding, with `layer=`.")
    return producer(feeding[0])[0].name


def _outer_preprocessor(model: keras.Model) -> Any:
    """What a keras-hub model applies in `fit` and `predict`, outside its graph."""
    is_pipeline = hasattr(model, "preprocess_samples")
    return getattr(model, "preprocessor", None) if is_pipeline else None


def _head(embedding: Any, side: list[Any], outputs: Any) -> keras.Model:
    # Without this, the user's own model could no longer be saved.
    with keeping_producers(side):
        copy = keras.Model(_unwrap([embedding, *side]), outputs, name="head")
    return keras.Model(copy.input, copy.output, name="head")


def _unwrap(tensors: list[Any]) -> Any:
    return tensors[0] if len(tensors) == 1 else tensors


def _sources(tensors: list[Any], stop: Any = None) -> dict[int, Any]:
    """Every symbolic tensor that these depend on, without looking behind `stop`."""
    found, pending = {}, list(tensors)
    while pending:
        tensor = pending.pop()
        if tensor is not stop and id(tensor) not in found:
            found[id(tensor)] = tensor
            pending += producer(tensor)[1]
    return found


def _output_within(model: keras.Model, layer: str, outputs: Any) -> Any:
    """The layer's output in this model: `layer.output` may belong to another graph."""
    names = [candidate.name for candidate in model.layers]
    if layer not in names:
        raise ValueError(f"The model has no layer {layer!r}. Choose one of {names}.")
    tensors = _sources(tree.flatten(outputs)).values()
    found = [one for one in tensors if producer(one)[0] is model.get_layer(layer)]
    if len(found) != 1 or len(found[0].shape) != 2:
        raise ValueError(
            f"Layer {layer!r} must give one output of shape (batch, width), but gives "
            f"{[tensor.shape for tensor in found]}. Cut after pooling, at a layer that "
            "is used once."
        )
    return found[0]
