"""Exports a model for serving, under the signature that it was fed with."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from keras import ops, tree

from keras_constraints.backend.choice import require_tensorflow
from keras_constraints.models import pooling
from keras_constraints.models.outputs import reapply_rules
from keras_constraints.storage import staged_file


@dataclass(frozen=True)
class SeenInputs:
    """Records the form of the first `x` that a model was called on."""

    keys: list[str] | None
    shapes: list[list[int | None]]
    dtypes: list[str]

    @classmethod
    def of(cls, x: Any) -> "SeenInputs":
        flat = tree.flatten(x)
        dtypes = [keras.backend.standardize_dtype(tensor.dtype) for tensor in flat]
        dtypes = ["float32" if dtype == "float64" else dtype for dtype in dtypes]
        shapes = [list(tensor.shape[1:]) for tensor in flat]
        return cls(sorted(x) if isinstance(x, dict) else None, shapes, dtypes)

    def specs(self) -> Any:
        shapes = [(None, *shape) for shape in self.shapes]
        return _pack(self.keys, [*map(tf.TensorSpec, shapes, self.dtypes)])


def export_model(
    model: Any,
    path: str,
    format: str,
    verbose: bool | None,
    signature: list[Any] | None,
    return_embedding: bool,
    **kwargs: Any,
) -> None:
    """Does the work of `ConstrainedModel.export`."""
    require_tensorflow("`export`")
    served, loud = ServedModel(model, return_embedding), verbose is None or verbose
    signature = signature or [_serving_signature(model)]
    if format == "tf_saved_model":
        archive = served.archive(signature, model.describe_outputs, **kwargs)
        archive.write_out(path, verbose=loud)
    elif format != "onnx":
        served.export(path, format, verbose, signature, **kwargs)
    else:
        with staged_file(Path(path)) as scratch:
            served.export(str(scratch), format, False, signature, **kwargs)
            _check_onnx(scratch)
        if loud:
            print(f"Saved artifact at {path!r}.")


class ServedModel(keras.Model):
    """Runs a model's encoder and head, without constraints, metrics or optimizer."""

    def __init__(self, model: Any, return_embedding: bool) -> None:
        super().__init__(name=model.name, autocast=False)
        self.encoder, self.head = model.encoder, model.head
        self._layout, self._return_embedding = model.input_layout, return_embedding
        self.built = True

    def call(self, inputs: Any, observe: Callable[[Any], None] | None = None) -> Any:
        """Returns the served fields. `observe` is given the head's own outputs."""
        own, side = self._layout.split(inputs, self.encoder)
        embeddings = self.encoder(own, training=False)
        head_input = self._layout.head_input(embeddings, side, self.head)
        outputs = self.head(head_input, training=False)
        if observe:
            observe(outputs)
        return tree.map_structure(_full_precision, self._fields(outputs, embeddings))

    def archive(self, signature: list[Any], describe: Any, **kwargs: Any) -> Any:
        """Archives the endpoint `serve`, and `serve_groups`, which reuses its graph.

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
            return tree.pack_sequence_as(fields, reapply_rules(kinds, pooled))

        pooling.add_endpoint(archive, signature, serve_groups)
        return archive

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


def _check_onnx(path: Path) -> None:
    """Refuses a file with operations that tf2onnx failed on, which it only logs."""
    import onnx

    try:
        onnx.checker.check_model(str(path))
    except onnx.checker.ValidationError as error:
        raise ValueError(
            f"ONNX cannot express this model: {str(error).splitlines()[0]}. "
            'Export it with format="tf_saved_model".'
        ) from error


def _serving_signature(model: Any) -> Any:
    """Returns the declared inputs, if any, in the form that the model was fed."""
    layout, seen = model.input_layout, model.seen_inputs
    declared = layout.declared(model.encoder, model.head)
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
    """Casts half precision, which TensorFlow Serving's REST API cannot return."""
    is_half = keras.backend.standardize_dtype(values.dtype).endswith("float16")
    return ops.cast(values, "float32") if is_half else values


def _pack(keys: list[str] | None, specs: list[tf.TensorSpec]) -> Any:
    if keys:
        return dict(zip(keys, specs, strict=True))
    return specs[0] if len(specs) == 1 else specs
