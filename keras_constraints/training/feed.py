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
from keras_constraints.training.batches import GROUPED, WHOLE_ROWS, read_batch
from keras_constraints.training.sources import Block, Plan, Source
from keras_constraints.training.team import Team


class PairedFeed(keras.callbacks.Callback):
    """Makes paired batches. As a callback, it learns which epoch `fit` starts at.

    Every draw depends on the seed and the epoch alone. Each worker draws for the
    whole batch, and then reads its own share.
    """

    def __init__(
        self,
        source: Source,
        relations: Relations,
        constraints: Sequence[Constraint],
        plan: Plan,
        team: Team,
        *,
        share: bool,
        also_draw: Sequence[str] = (),
        augment: bool = False,
        extras: Callable[[np.ndarray], dict[str, Any]] = lambda rows: {},
    ) -> None:
        super().__init__()
        self.epochs = source.epochs(plan)
        self._source, self._relations, self._plan = source, relations, plan
        self._team, self._share = team, share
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

    def dataset(self, last_epoch: int, blocks_done: int = 0) -> tf.data.Dataset:
        def generate() -> Iterator[tuple[Any, ...]]:
            first = self._epoch
            for epoch in range(first, max(last_epoch, first + 1)):
                random = np.random.default_rng([self._plan.seed, 1, epoch])
                for number, block in enumerate(self.epochs.blocks(epoch)):
                    draws = self._draw(block.rows, random)
                    if epoch > first or number >= blocks_done:
                        yield self._read(block, *draws)

        sample = self._source.sample
        draws = self._draw(sample.rows, np.random.default_rng(0))
        return arrays.generated(generate, self._read(sample, *draws))

    def _draw(self, rows: np.ndarray, random: np.random.Generator) -> tuple[Any, Any]:
        substitutes = self._sampler.substitute(rows, random) if self._augment else None
        return substitutes, {
            n: self._sampler.draw(n, rows, random) for n in self._drawn
        }

    def _read(self, block: Block, substitutes: Any, drawn: Any) -> tuple[Any, ...]:
        own = self._team.own_rows(len(block.rows))
        rows = block.rows[own]
        batch, *labels = read_batch(block.data, block.places[own], self._share)
        batch.update(self._extras(rows))
        if self._team.has_peers:
            batch[WHOLE_ROWS] = np.array([len(block.rows)])
        if self._plan.groups is not None:
            batch[GROUPED] = np.ones(len(rows), bool)
        if self._augment:
            batch["substitutes"] = self._fetch(substitutes[own])
        for name, (partners, present, reverse) in drawn.items():
            batch.setdefault("partners", {})[name] = {
                "inputs": self._fetch(partners[own]),
                "present": present[own],
                "reverse": reverse[own],
            }
        for layer in self._tagged:
            batch.setdefault("tags", {})[layer.metric_prefix] = {
                "partners": self._relations._tags(rows, layer.names or ()),
                "present": self._relations._annotated[rows],
            }
        return tree.lists_to_tuples((batch, *labels))

    def _fetch(self, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(leaf[rows] for leaf in tree.flatten(self._source.encoder_inputs))
