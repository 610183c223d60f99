"""Which of a model's inputs go to the encoder, and which bypass it."""

from dataclasses import dataclass
from typing import Any

import keras
from keras import tree


def declared_inputs(model: keras.Layer) -> Any:
    """The structure of a model's `keras.Input`s, or None if it has declared none."""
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
        """The encoder's inputs come first, then the head's side inputs."""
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
        """The key of each input in a dict. One input may go by another name."""
        missing = [name for name in self.names if name not in x]
        spare = [key for key in x if key not in self.names]
        if len(missing) > 1 or (missing and len(spare) != 1):
            raise ValueError(
                f"The model takes the inputs {self.names}, but received the keys "
                f"{list(x)}. Name each `keras.Input` after its key."
            )
        return [
            name if name is not None and name in x else spare[0] for name in self.names
        ]

    def head_input(self, embeddings: Any, side: list[Any], head: keras.Layer) -> Any:
        declared = declared_inputs(head)
        flat = [*side[: self.embedding], embeddings, *side[self.embedding :]]
        return embeddings if declared is None else tree.pack_sequence_as(declared, flat)

    def declared(self, encoder: keras.Layer, head: keras.Layer) -> list[Any]:
        """Each input's `keras.Input`, or None where the encoder declares none."""
        side = tree.flatten(declared_inputs(head))
        del side[self.embedding]
        tensors = dict(zip(self.side, side, strict=True))
        own = tree.flatten(declared_inputs(encoder))
        tensors.update(zip(self.encoder, own, strict=True))
        return [tensors.get(index) for index in range(len(self.names))]
