"""What `export` serves, and the signature that it serves it under."""

from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf
from keras import ops, tree

from keras_constraints.models.input_layout import InputLayout


@dataclass(frozen=True)
class SeenInputs:
    """The form of the first `x` that a model was called on."""

    keys: list[str] | None
    shapes: list[list[int | None]]
    dtypes: list[str]

    @classmethod
    def of(cls, x: Any) -> "SeenInputs":
        flat = tree.flatten(x)
        dtypes = [keras.backend.standardize_dtype(tensor.dtype) for tensor in flat]
        return cls(
            sorted(x) if isinstance(x, dict) else None,
            [list(tensor.shape[1:]) for tensor in flat],
            ["float32" if dtype == "float64" else dtype for dtype in dtypes],
        )

    def specs(self) -> Any:
        pairs = zip(self.shapes, self.dtypes, strict=True)
        return _pack(
            self.keys, [tf.TensorSpec((None, *s), dtype) for s, dtype in pairs]
        )


class ServedModel(keras.Model):
    """The encoder and head without the constraints, metrics and optimizer."""

    def __init__(
        self,
        encoder: keras.Layer,
        head: keras.Layer,
        layout: InputLayout,
        return_embedding: bool,
        name: str,
    ) -> None:
        super().__init__(name=name, autocast=False)
        self.encoder, self.head = encoder, head
        self._layout, self._return_embedding = layout, return_embedding
        self.built = True

    def call(self, inputs: Any) -> Any:
        own, side = self._layout.split(inputs, self.encoder)
        embeddings = self.encoder(own, training=False)
        head_input = self._layout.head_input(embeddings, side, self.head)
        outputs = self.head(head_input, training=False)
        if not self._return_embedding:
            return outputs
        if not isinstance(outputs, dict):
            flat = tree.flatten(outputs)
            numbered = [f"output_{index}" for index in range(len(flat))]
            names = getattr(self.head, "output_names", numbered)
            outputs = dict(
                zip(names if len(flat) > 1 else ["output"], flat, strict=True)
            )
        if "embedding" in outputs:
            raise ValueError('The head already has an output "embedding". Rename it.')
        return {**outputs, "embedding": ops.cast(embeddings, "float32")}


def serving_signature(
    encoder: keras.Layer,
    head: keras.Layer,
    layout: InputLayout,
    seen: SeenInputs | None,
) -> Any:
    """The declared inputs where there are any, in the form that the model was fed."""
    declared = layout.declared(encoder, head)
    if seen is None and any(tensor is None for tensor in declared):
        raise ValueError(
            "The model's input is unknown. Train or call the model first, or pass "
            "`input_signature`."
        )
    fed = seen and seen.specs()
    if layout.names == [None]:
        return fed
    keys = layout.keys(fed) if isinstance(fed, dict) else None
    flat = [fed[key] for key in keys] if keys and fed else tree.flatten(fed)
    specs = [
        flat[index]
        if tensor is None
        else tf.TensorSpec(
            (None, *tensor.shape[1:]), tensor.dtype, (keys or layout.names)[index]
        )
        for index, tensor in enumerate(declared)
    ]
    return _pack(keys, specs)


def _pack(keys: list[str] | None, specs: list[tf.TensorSpec]) -> Any:
    if keys:
        return dict(zip(keys, specs, strict=True))
    return specs[0] if len(specs) == 1 else specs
