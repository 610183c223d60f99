"""What `export` serves, and the signature that it serves it under."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from keras import ops, tree

from keras_constraints.models import pooling
from keras_constraints.models.input_layout import InputLayout
from keras_constraints.models.outputs import Output
from keras_constraints.storage import staged_file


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
        specs = [tf.TensorSpec((None, *shape), dtype) for shape, dtype in pairs]
        return _pack(self.keys, specs)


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

    def call(self, inputs: Any, observe: Callable[[Any], None] | None = None) -> Any:
        """`observe` is given the head's outputs, in the structure that it gave them."""
        own, side = self._layout.split(inputs, self.encoder)
        embeddings = self.encoder(own, training=False)
        head_input = self._layout.head_input(embeddings, side, self.head)
        outputs = self.head(head_input, training=False)
        if observe:
            observe(outputs)
        return tree.map_structure(_full_precision, self._fields(outputs, embeddings))

    def write_saved_model(
        self,
        path: str,
        signature: list[Any],
        describe: Callable[[Any], list[Output]],
        verbose: bool,
        **kwargs: Any,
    ) -> None:
        """Keras's endpoint `serve`, and `serve_groups`, which reuses its graph.

        `describe` tells the kind of each of the head's outputs.
        """
        archive, seen = keras.export.ExportArchive(), list[Any]()
        archive.track(self)
        serve = archive.add_endpoint(
            "serve", lambda *args: self(*args, observe=seen.append), signature, **kwargs
        )

        def serve_groups(*args: Any) -> Any:
            *inputs, groups = args
            fields = serve(*inputs)
            described = tree.pack_sequence_as(seen[0], describe(seen[0]))
            kinds = tree.flatten(self._fields(described, None))
            pairs = zip(tree.flatten(fields), kinds, strict=True)
            pooled = [pooling.pool_groups(one, groups, output) for one, output in pairs]
            return tree.pack_sequence_as(fields, pooled)

        pooling.add_endpoint(archive, signature, serve_groups)
        archive.write_out(path, verbose=verbose)

    def write_other_format(
        self, path: str, format: str, verbose: bool | None, *args: Any, **kwargs: Any
    ) -> None:
        if format != "onnx":
            self.export(path, format, verbose, *args, **kwargs)
            return
        # tf2onnx only logs an operation that it cannot convert, and writes the file.
        with staged_file(Path(path)) as scratch:
            self.export(str(scratch), format, False, *args, **kwargs)
            import onnx

            try:
                onnx.checker.check_model(str(scratch))
            except onnx.checker.ValidationError as error:
                raise ValueError(
                    f"ONNX cannot express this model: {str(error).splitlines()[0]}. "
                    'Export it with format="tf_saved_model".'
                ) from error
        if verbose is None or verbose:
            print(f"Saved artifact at {path!r}.")

    def _fields(self, outputs: Any, embedding: Any) -> Any:
        if not self._return_embedding:
            return outputs
        if not isinstance(outputs, dict):
            flat = tree.flatten(outputs)
            numbered = [f"output_{index}" for index in range(len(flat))]
            names = getattr(self.head, "output_names", numbered)
            names = names if len(flat) > 1 else ["output"]
            outputs = dict(zip(names, flat, strict=True))
        if "embedding" in outputs:
            raise ValueError('The head already has an output "embedding". Rename it.')
        return {**outputs, "embedding": embedding}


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
    specs = []
    for index, name in enumerate(keys or layout.names):
        like = flat[index] if declared[index] is None else declared[index]
        # TensorFlow cannot save a signature whose input has a name such as "my text".
        name = name and re.sub(r"[^\w./-]", "_", name, flags=re.ASCII)
        specs.append(tf.TensorSpec((None, *like.shape[1:]), like.dtype, name))
    return _pack(keys, specs)


def _full_precision(values: Any) -> Any:
    """TensorFlow Serving's REST API cannot return half precision."""
    is_half = keras.backend.standardize_dtype(values.dtype).endswith("float16")
    return ops.cast(values, "float32") if is_half else values


def _pack(keys: list[str] | None, specs: list[tf.TensorSpec]) -> Any:
    if keys:
        return dict(zip(keys, specs, strict=True))
    return specs[0] if len(specs) == 1 else specs
