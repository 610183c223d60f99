"""Questions about worlds with their answers, as arrays and as `tf.data` batches."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import keras_constraints as kc
from nmn.layouts.candidates import LOGIC, Question
from nmn.layouts.phrases import name_key
from nmn.layouts.tables import encode_layouts, stack_tables
from nmn.training.vocabulary import Vocabulary

_SAMPLED_WORLDS = 512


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

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(array.shape) for name, array in self.inputs.items()}

    def sample_of_vectors(self) -> np.ndarray:
        """The entities of the worlds of some rows, from all over the data."""
        rows = self.rows[:: -(-len(self.rows) // _SAMPLED_WORLDS)]
        return self.inputs["vectors"][rows][self.inputs["present"][rows] > 0]

    def batches(self, names: Iterable[str], size: int) -> Any:
        """Returns a dataset of all rows in order."""
        import tensorflow as tf

        blocks = np.split(self.rows, range(size, len(self.rows), size))
        dataset = self._dataset(names, lambda: blocks, (None,))
        # Keras warns when a dataset of unknown length ends.
        return dataset.apply(tf.data.experimental.assert_cardinality(len(blocks)))

    def blocks(
        self,
        names: Iterable[str],
        steps: int,
        batch_size: int,
        seed: int,
        skipped_steps: int = 0,
    ) -> Any:
        """Gives endless shuffled blocks of full batches, so XLA compiles one shape."""
        shape = steps, batch_size

        def blocks() -> Iterator[np.ndarray]:
            random = np.random.default_rng(seed)
            passes = (random.permutation(self.rows) for _ in itertools.count())
            rows = itertools.chain.from_iterable(passes)
            stream = itertools.islice(rows, skipped_steps * batch_size, None)
            while True:
                yield np.fromiter(stream, int, math.prod(shape)).reshape(shape)

        return self._dataset(names, blocks, shape).repeat()

    def _dataset(self, names: Iterable[str], blocks: Any, shape: tuple) -> Any:
        import tensorflow as tf

        arrays = {name: self.inputs[name] for name in names}, self.targets

        def fetch(rows: np.ndarray) -> Any:
            return tf.nest.map_structure(
                lambda a: a[rows.ravel()].reshape(*rows.shape, *a.shape[1:]), arrays
            )

        signature = tf.nest.map_structure(
            lambda a: tf.TensorSpec((*shape, *a.shape[1:]), a.dtype), arrays
        )
        return tf.data.Dataset.from_generator(
            lambda: map(fetch, blocks()), output_signature=signature
        )


@dataclass(frozen=True)
class Splits:
    """A task's data.

    Attributes:
        wrong_images: The test, with each image replaced by another.
        folds: By name, the rows to train and to test on, for cross-validation.
    """

    vocabulary: Vocabulary
    train: Examples
    validation: Examples | None = None
    test: Examples | None = None
    wrong_images: Examples | None = None
    folds: Mapping[str, tuple[Examples, Examples]] = field(default_factory=dict)


def encode_questions(
    questions: Sequence[Question],
    vocabulary: Vocabulary,
    names: Sequence[Sequence[str]] | None = None,
) -> dict[str, np.ndarray]:
    """Returns the questions' inputs. `names` has those of each one's entities."""
    keys = [list(map(name_key, own)) for own in names or [()] * len(questions)]
    is_logic = vocabulary.kind == LOGIC
    tables = [
        encode_layouts(question.candidates, vocabulary.word_ids, own, is_logic)
        for question, own in zip(questions, keys, strict=True)
    ]
    return {
        "tokens": vocabulary.encode_tokens([q.tokens for q in questions]),
        "nodes": stack_tables([nodes for nodes, _ in tables]),
        "roots": stack_tables([roots for _, roots in tables]),
    }


def by_row(arrays: Mapping[str, Any], places: np.ndarray) -> dict[str, kc.LazyArray]:
    """Returns lazy arrays whose row i is row `places[i]` of each given array."""
    return {name: kc.SharedArray(array, places) for name, array in arrays.items()}
