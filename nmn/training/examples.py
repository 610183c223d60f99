"""Holds encoded questions with their targets, and a task's splits."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np

import keras_constraints as kc
from nmn.training.vocabulary import Vocabulary

_SAMPLED_WORLDS, _SCORING_BATCH_SIZE = 512, 256


@dataclass(frozen=True)
class Examples:
    """Encoded questions. `inputs` has arrays or `kc.LazyArray`s, a row for each.

    Attributes:
        rows: Those that are learned from or scored. Others may serve as partners.
        relations: Among all rows, for constraints on the question's encoding.
    """

    inputs: Mapping[str, Any]
    targets: np.ndarray
    rows: np.ndarray
    relations: kc.Relations | None = None

    def sample_of_vectors(self) -> np.ndarray:
        """Samples the entities of worlds from all over the data."""
        rows = self.rows[:: -(-len(self.rows) // _SAMPLED_WORLDS)]
        return self.inputs["vectors"][rows][self.inputs["present"][rows] > 0]

    def batches(self, names: Iterable[str], size: int = _SCORING_BATCH_SIZE) -> Any:
        """Returns a `tf.data` dataset of the named inputs and the targets, in order."""
        import tensorflow as tf

        each = tf.nest.map_structure
        arrays = {name: self.inputs[name] for name in names}, self.targets
        parts = np.split(self.rows, range(size, len(self.rows), size))
        specs = each(lambda a: tf.TensorSpec((None, *a.shape[1:]), a.dtype), arrays)
        dataset = tf.data.Dataset.from_generator(
            lambda: (each(itemgetter(rows), arrays) for rows in parts),
            output_signature=specs,
        )
        # Keras warns when a dataset of unknown length ends.
        return dataset.apply(tf.data.experimental.assert_cardinality(len(parts)))


@dataclass(frozen=True)
class Splits:
    """A task's data.

    Attributes:
        wrong_images: The test, with each image replaced by another.
        folds: By name, the rows to train and to test on, for cross-validation.
        word_vectors: The pretrained vectors of the vocabulary's `spellings`.
    """

    vocabulary: Vocabulary
    train: Examples
    validation: Examples | None = None
    test: Examples | None = None
    wrong_images: Examples | None = None
    folds: Mapping[str, tuple[Examples, Examples]] = field(default_factory=dict)
    word_vectors: np.ndarray | None = None


def by_row(arrays: Mapping[str, Any], places: np.ndarray) -> dict[str, kc.LazyArray]:
    """Returns lazy arrays whose row i is row `places[i]` of each given array."""
    return {name: kc.SharedArray(array, places) for name, array in arrays.items()}
