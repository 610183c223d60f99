"""Splits a model into an encoder and a head, and routes its inputs to the two."""

import warnings
from dataclasses import dataclass
from typing import Any

import keras
from keras import tree

from keras_constraints.keras_internals import keeping_producers, producer
from keras_constraints.models.preprocessed_encoder import PreprocessedEncoder


def declared_inputs(model: keras.Layer) -> Any:
    """Returns the structure of a model's `keras.Input`s, or None if it has none."""
    if isinstance(model, keras.Sequential):
        return model.inputs[0] if model.built and hasattr(model, "inputs") else None
    if isinstance(model, keras.Function):
        inputs = model.input
        return inputs[0] if isinstance(inputs, list) and len(inputs) == 1 else inputs
    return None


def input_names(structure: Any) -> list[str]:
    if isinstance(structure, dict):
        return sorted(structure)
    return [tensor.name for tensor in tree.flatten(structure)]


@dataclass(frozen=True)
class InputLayout:
    """Routes a model's inputs, which come in order or by name.

    Attributes:
        names: The name of each input; None for an encoder that declares none.
        encoder: The positions of the encoder's inputs.
        side: The positions of the head's other inputs.
        embedding: The embedding's position among the head's inputs.
    """

    names: list[str | None]
    encoder: list[int]
    side: list[int]
    embedding: int = 0

    @classmethod
    def infer(cls, encoder: keras.Layer, head: keras.Layer) -> "InputLayout":
        """Puts the encoder's inputs first, then the head's side inputs."""
        own, heads = declared_inputs(encoder), declared_inputs(head)
        names: list[str | None] = [None] if own is None else [*input_names(own)]
        side = [""] if heads is None else input_names(heads)
        if isinstance(heads, dict) and len(heads) > 1 and "embedding" not in heads:
            raise ValueError(
                'A head with a dict of inputs must call one of them "embedding". '
                f"Received the keys {side}."
            )
        embedding = side.index("embedding") if "embedding" in side else 0
        del side[embedding]
        positions = list(range(len(names) + len(side)))
        split = len(names)
        return cls([*names, *side], positions[:split], positions[split:], embedding)

    def split(self, x: Any, encoder: keras.Layer) -> tuple[Any, list[Any]]:
        """Returns the encoder's input and the list of side inputs."""
        if self.names == [None]:
            return x, []
        is_named = isinstance(x, dict)
        flat = [x[key] for key in self.keys(x)] if is_named else tree.flatten(x)
        if len(flat) != len(self.names):
            raise ValueError(
                f"The model takes {len(self.names)} input(s), {self.names}, but "
                f"received {len(flat)}. Pass them as a tuple in that order, or as a "
                "dict by name."
            )
        own = [flat[index] for index in self.encoder]
        declared = declared_inputs(encoder)
        packed = own[0] if declared is None else tree.pack_sequence_as(declared, own)
        return packed, [flat[index] for index in self.side]

    def keys(self, x: dict[str, Any]) -> list[str]:
        """Finds each input's key in a dict. One input may go by another name."""
        missing = [name for name in self.names if name not in x]
        spare = [key for key in x if key not in self.names]
        if len(missing) > 1 or (missing and len(spare) != 1):
            raise ValueError(
                f"The model takes the inputs {self.names}, but received the keys "
                f"{list(x)}. Name each `keras.Input` after its key."
            )
        return [spare[0] if name in missing else str(name) for name in self.names]

    def head_input(self, embeddings: Any, side: list[Any], head: keras.Layer) -> Any:
        declared = declared_inputs(head)
        flat = [*side[: self.embedding], embeddings, *side[self.embedding :]]
        return embeddings if declared is None else tree.pack_sequence_as(declared, flat)

    def declared(self, encoder: keras.Layer, head: keras.Layer) -> list[Any]:
        """Returns each input's `keras.Input`, or None where none is declared."""
        side = tree.flatten(declared_inputs(head))
        del side[self.embedding]
        tensors = dict(zip(self.side, side, strict=True))
        own = tree.flatten(declared_inputs(encoder))
        tensors.update(zip(self.encoder, own, strict=True))
        return [tensors.get(index) for index in range(len(self.names))]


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
    # Without this, the user's own model could no longer be saved.
    with keeping_producers(others := [flat[index] for index in side]):
        copy = keras.Model(_unwrap([embedding, *others]), outputs, name="head")
    head = keras.Model(copy.input, copy.output, name="head")
    # A keras-hub model applies this in `fit` and `predict`, outside its graph.
    is_pipeline = hasattr(model, "preprocess_samples")
    preprocessor = getattr(model, "preprocessor", None) if is_pipeline else None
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
    """Returns the name of the layer that feeds the last one with weights."""
    last = [layer for layer in model.layers if layer.weights][-1:]
    # Each cut adds nodes to the layers, so only those of this model's graph count.
    tensors = _sources(getattr(model, "outputs", None) or []).values()
    calls = map(producer, tensors)
    feeding = [fed for layer, inputs in calls if layer in last for fed in inputs]
    if len(feeding) != 1:
        raise ValueError("Name the layer that gives the embedding, with `layer=`.")
    return producer(feeding[0])[0].name


def _unwrap(tensors: list[Any]) -> Any:
    return tensors[0] if len(tensors) == 1 else tensors


def _sources(tensors: list[Any], stop: Any = None) -> dict[int, Any]:
    """Finds the symbolic tensors that these depend on, up to `stop`."""
    found, pending = {}, list(tensors)
    while pending:
        tensor = pending.pop()
        if tensor is not stop and id(tensor) not in found:
            found[id(tensor)] = tensor
            pending += producer(tensor)[1]
    return found


def _output_within(model: keras.Model, layer: str, outputs: Any) -> Any:
    """Finds the layer's output in this model: `layer.output` may be another graph's."""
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
