"""Adds randomly drawn partners to each batch."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from keras import tree

from keras_constraints.core.relations import OPERATIONS
from keras_constraints.core.sampling import PartnerSampler
from keras_constraints.data import arrays, batches
from keras_constraints.data.array_source import ArraySource
from keras_constraints.data.source import Block, Plan
from keras_constraints.data.training_data import TrainingData
from keras_constraints.layers.constraint import Constraint
from keras_constraints.layers.operations import Operations


class PartnerFeed:
    """Makes a phase's batches.

    Every draw depends on the seed and the epoch alone. Each worker draws for the
    whole batch, and then reads its own share.

    Args:
        constraints: Partners or tags are added for each of these.
        share: Whether a `SharedArray` gives its distinct values and indices.
        also_draw: Relations to draw partners for, though no constraint reads them.
        augment: Whether to draw a substitute from each row's class.
        extras: Further entries for each batch, as arrays with one value a row.
    """

    def __init__(
        self,
        data: TrainingData,
        plan: Plan,
        own_rows: batches.OwnRows,
        constraints: Sequence[Constraint],
        *,
        share: bool,
        also_draw: Sequence[str] = (),
        augment: bool = False,
        extras: dict[str, Any] | None = None,
    ) -> None:
        source, relations = data.source, data.relations
        self._class_weight = data.class_weight
        self.epochs = source.epochs(plan)
        self._source, self._relations, self._plan = source, relations, plan
        self._own_rows, self._share = own_rows, share
        self._augment, self._extras = augment, extras or {}
        self._sampler = PartnerSampler(relations, plan.visited)
        wanted = {*also_draw, *(constraint.relation for constraint in constraints)}
        self._drawn = [
            name for name in relations._kinds() if name in wanted and name != OPERATIONS
        ]
        self._tagged = [c for c in constraints if isinstance(c, Operations)]

    @property
    def inputs(self) -> Any:
        """The arrays of `x` that are at hand: of a dataset, only the encoder's."""
        source = self._source
        is_arrays = isinstance(source, ArraySource)
        return source.all_rows()[0] if is_arrays else source.encoder_inputs

    def blocks(self, epoch: int, done: int = 0) -> Iterator[tuple[Any, ...] | None]:
        """An epoch's blocks, with None for the first `done`: a resumed run had them."""
        random = self._plan.random(1, epoch)
        for number, block in enumerate(self.epochs.blocks(epoch)):
            draws = self._draw(block.rows, random)
            yield self._read(block, *draws) if number >= done else None

    def _draw(self, rows: np.ndarray, random: np.random.Generator) -> tuple[Any, Any]:
        substitutes = self._sampler.substitute(rows, random) if self._augment else None
        drawn = {name: self._sampler.draw(name, rows, random) for name in self._drawn}
        return substitutes, drawn

    def _read(self, block: Block, substitutes: Any, drawn: Any) -> tuple[Any, ...]:
        own = self._own_rows(len(block.rows)) if self._own_rows else slice(None)
        rows = block.rows[own]
        batch, *labels = batches.read_batch(block.data, block.places[own], self._share)
        if self._class_weight and labels:
            labels = [labels[0], arrays.class_weights(self._class_weight, *labels)]
        batch.update(arrays.take(self._extras, rows))
        if self._own_rows:
            batch[batches.WHOLE_ROWS] = np.array([len(block.rows)])
        if self._plan.batch_by is not None:
            batch[batches.GROUPED] = np.ones(len(rows), bool)
        if self._augment:
            batch[batches.SUBSTITUTES] = self._fetch(substitutes[own])
        for name, (partners, present, reverse) in drawn.items():
            batch.setdefault(batches.PARTNERS, {})[name] = {
                "inputs": self._fetch(partners[own]),
                "present": present[own],
                "reverse": reverse[own],
            }
        for layer in self._tagged:
            batch.setdefault(batches.TAGS, {})[layer.metric_prefix] = {
                "partners": self._relations._tags(rows, layer.names or ()),
                "present": self._relations._annotated[rows],
            }
        return tree.lists_to_tuples((batch, *labels))

    def _fetch(self, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(leaf[rows] for leaf in tree.flatten(self._source.encoder_inputs))
