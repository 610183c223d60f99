"""The `tf.data` pipeline that adds sampled partners to each batch."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import tree

from keras_constraints.core.relations import OPERATIONS, Relations
from keras_constraints.core.sampling import PartnerSampler
from keras_constraints.layers.constraint import Constraint
from keras_constraints.layers.operations import Operations
from keras_constraints.training import arrays
from keras_constraints.training.sources import Block, Plan, Source

# A paired batch is a dict. It holds the model's own `x` under INPUTS, and may hold
# "partners" by relation, "tags" by layer, "substitutes" and phase 2's "targets".
INPUTS = "paired_batch_inputs"


def is_paired(x: Any) -> bool:
    return isinstance(x, dict) and INPUTS in x


class PairedFeed(keras.callbacks.Callback):
    """Makes paired batches. As a callback, it learns which epoch `fit` starts at.

    Every draw depends on the seed and the epoch alone.
    """

    def __init__(
        self,
        source: Source,
        relations: Relations,
        constraints: Sequence[Constraint],
        plan: Plan,
        *,
        also_draw: Sequence[str] = (),
        augment: bool = False,
        extras: Callable[[np.ndarray], dict[str, Any]] = lambda rows: {},
    ) -> None:
        super().__init__()
        self.epochs = source.epochs(plan)
        self._source, self._relations, self._seed = source, relations, plan.seed
        self._augment, self._extras = augment, extras
        self._sampler = PartnerSampler(relations, plan.visited)
        wanted = {*also_draw, *(constraint.relation for constraint in constraints)}
        self._drawn = [
            name for name in relations._kinds() if name in wanted and name != OPERATIONS
        ]
        self._tagged = [c for c in constraints if isinstance(c, Operations)]
        self._epoch = 0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch

    def dataset(self, last_epoch: int) -> tf.data.Dataset:
        def generate() -> Iterator[tuple[Any, ...]]:
            for epoch in range(self._epoch, max(last_epoch, self._epoch + 1)):
                random = np.random.default_rng([self._seed, 1, epoch])
                for block in self.epochs.blocks(epoch):
                    yield self._pair(block, random)

        sample = self._pair(self._source.sample, np.random.default_rng(0))
        return arrays.generated(generate, sample)

    def _pair(self, block: Block, random: np.random.Generator) -> tuple[Any, ...]:
        rows, (x, *labels) = block
        batch = {INPUTS: x, **self._extras(rows)}
        if self._augment:
            batch["substitutes"] = self._fetch(self._sampler.substitute(rows, random))
        for name in self._drawn:
            partners, present, reverse = self._sampler.draw(name, rows, random)
            batch.setdefault("partners", {})[name] = {
                "inputs": self._fetch(partners),
                "present": present,
                "reverse": reverse,
            }
        for layer in self._tagged:
            batch.setdefault("tags", {})[layer.metric_prefix] = {
                "partners": self._relations._tags(rows, layer.names or ()),
                "present": self._relations._annotated[rows],
            }
        return tree.lists_to_tuples((batch, *labels))

    def _fetch(self, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(leaf[rows] for leaf in tree.flatten(self._source.encoder_inputs))
