"""Computes a model's embeddings and answers as NumPy arrays, outside training."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from keras import ops, tree

from keras_constraints.data import arrays
from keras_constraints.models.step import embed
from keras_constraints.progress import progress
from keras_constraints.solvers.answers import Answer
from keras_constraints.solvers.projection import check_embeddings


class BatchRunner:
    """Runs a `ConstrainedModel` on one device, and is quick to call again and again.

    Attributes:
        outputs: Maps embeddings and a list of side inputs to the head's outputs.
    """

    def __init__(self, model: Any) -> None:
        self._model, traced = model, model.numpy_function
        self._embed = traced(lambda x: ops.cast(embed(model, x), "float32"), model)
        self.outputs = traced(lambda e, side: model.call_head(e, [*side]), model)

    def split(self, x: Any) -> tuple[Any, list[Any]]:
        """Returns the encoder's input and the list of side inputs."""
        return self._model.input_layout.split(x, self._model.encoder)

    def embeddings(self, inputs: Any, batch_size: int) -> Iterator[np.ndarray]:
        """Yields the embeddings of arrays of encoder inputs, a batch at a time."""
        for number, batch in enumerate(_batches("Embedding", inputs, batch_size)):
            embeddings = self._embed(batch)
            check_embeddings(embeddings, first_row=number * batch_size)
            yield embeddings

    def predict(self, x: Any, batch_size: int, embeddings: Any = None) -> Any:
        """Returns the outputs. Given `embeddings`, it does not run the encoder."""
        own, side = self.split(x)
        given = own if embeddings is None else embeddings
        outputs = [
            self.outputs(self._embed(part) if embeddings is None else part, sides)
            for part, sides in _batches("Predicting", (given, side), batch_size)
        ]
        return arrays.concatenate(outputs)

    def answerer(
        self, x: Any, batch_size: int, embeddings: Any = None
    ) -> Answer | None:
        """Returns a function from rows to answers, if there is one 2-D output."""

        def predict(rows: np.ndarray) -> Any:
            known = arrays.take(embeddings, rows)
            return self.predict(arrays.select(x, rows), batch_size, known)

        sample = predict(np.arange(1))
        described = self._model.describe_outputs(sample)
        if len(described) > 1 or tree.flatten(sample)[0].ndim > 2:
            return None
        return lambda rows: described[0].answers(tree.flatten(predict(rows))[0])


def _batches(description: str, x: Any, size: int) -> Any:
    total = -(-len(tree.flatten(x)[0]) // size)
    return progress(description, arrays.in_batches(x, size), total=total, unit="batch")
