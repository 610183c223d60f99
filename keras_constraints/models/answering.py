"""A model's embeddings and answers as NumPy arrays, outside training."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from keras import tree

from keras_constraints.data import arrays
from keras_constraints.models.outputs import Output
from keras_constraints.solvers.answers import Answer
from keras_constraints.solvers.projection import check_embeddings


class Answering:
    """Runs a model on one device, and is quick to call again and again.

    Args:
        embed: Maps a batch of the encoder's inputs to embeddings.
        outputs: Maps embeddings and a list of side inputs to the head's outputs.
        split: Parts an `x` into the encoder's input and that list.
        describe: Tells the kind of each of the head's outputs.
    """

    def __init__(
        self,
        embed: Callable[[Any], np.ndarray],
        outputs: Callable[[np.ndarray, Any], Any],
        split: Callable[[Any], tuple[Any, list[Any]]],
        describe: Callable[[Any], list[Output]],
    ) -> None:
        self._embed, self.outputs = embed, outputs
        self.split, self.describe = split, describe

    def embeddings(self, inputs: Any, batch_size: int) -> Iterator[np.ndarray]:
        """The embeddings of arrays of encoder inputs, a batch at a time."""
        for number, batch in enumerate(arrays.in_batches(inputs, batch_size)):
            embeddings = self._embed(batch)
            check_embeddings(embeddings, first_row=number * batch_size)
            yield embeddings

    def predict(self, x: Any, batch_size: int, embeddings: Any = None) -> Any:
        """`embeddings`, if they are at hand, save running the encoder."""
        own, side = self.split(x)
        encoded: Iterator[Any]
        if embeddings is None:
            encoded = map(self._embed, arrays.in_batches(own, batch_size))
        else:
            encoded = arrays.in_batches(embeddings, batch_size)
        outputs = [
            self.outputs(part, arrays.take(side, slice(start, start + batch_size)))
            for start, part in zip(itertools.count(0, batch_size), encoded)
        ]
        return arrays.concatenate(outputs)

    def answerer(
        self,
        x: Any,
        batch_size: int,
        describe: Callable[[Any], list[Output]] | None = None,
        embeddings: Any = None,
    ) -> Answer | None:
        """None unless the model has one output, of shape (rows, columns)."""

        def predict(rows: np.ndarray) -> Any:
            known = arrays.take(embeddings, rows)
            return self.predict(arrays.select(x, rows), batch_size, known)

        sample = predict(np.arange(1))
        described = (describe or self.describe)(sample)
        if len(described) > 1 or tree.flatten(sample)[0].ndim > 2:
            return None
        return lambda rows: described[0].answers(tree.flatten(predict(rows))[0])
