"""Makes training batches: rows, and randomly drawn partners for them."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from keras import tree

from keras_constraints.data import arrays, batches
from keras_constraints.data.source import Block, Plan
from keras_constraints.data.training_data import TrainingData
from keras_constraints.layers.constraint import Constraint
from keras_constraints.layers.operations import Operations
from keras_constraints.relations.relations import EQUIVALENT, OPERATIONS
from keras_constraints.relations.sampling import PartnerSampler

# Given encoder inputs and a seed, a random view of each row.
View = Callable[[Any, int], Any]


class PartnerFeed:
    """Makes a phase's batches.

    Every draw depends on the seed and the epoch alone. Each worker draws for the
    whole batch, and then reads its own share.

    Args:
        constraints: Partners or tags are added for each of these.
        share: Whether a `SharedArray` gives its distinct values and indices.
        also_draw: Relations to draw partners for, though no constraint reads them.
        task_rows: A mask of the rows that the task loss is taken of. If it is given,
            each batch has as many of those as of the plan's, which become RELATED.
        view: Changes every encoder input. A row is then equivalent to itself too.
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
        task_rows: np.ndarray | None = None,
        view: View | None = None,
        augment: bool = False,
        extras: dict[str, Any],
    ) -> None:
        source, relations = data.source, data.relations
        self._class_weight = data.class_weight
        self.epochs, self._task_epochs = source.epochs(plan), None
        if task_rows is not None:
            seed, size = int(plan.random(2).integers(2**32)), self.epochs.batch_size
            own = dataclasses.replace(plan, visited=task_rows, seed=seed)
            own.batch_size, own.steps_per_epoch = size, self.epochs.steps
            self._task_epochs = source.in_memory().epochs(own)
        self._source, self._relations, self._plan = source, relations, plan
        self._own_rows, self._share, self._view = own_rows, share, view
        self._augment, self._extras = augment, dict(extras)
        # A row must feel its lower and upper bounds alike, or it would drift away.
        self._sampler = PartnerSampler(relations, plan.visited, both_ends=also_draw)
        wanted = {*also_draw, *(constraint.relation for constraint in constraints)}
        kinds = dict.fromkeys([EQUIVALENT] * bool(view) + relations.kinds())
        self._drawn = [name for name in kinds if name in wanted - {OPERATIONS}]
        self._tagged = [c for c in constraints if isinstance(c, Operations)]

    def blocks(self, epoch: int, done: int = 0) -> Iterator[tuple[Any, ...] | None]:
        """Yields an epoch's blocks, with None for the first `done` of a resumed run."""
        random = self._plan.random(1, epoch)
        task_blocks = self._task_epochs and self._task_epochs.blocks(epoch)
        for number, block in enumerate(self.epochs.blocks(epoch)):
            rows = block.rows
            if task_blocks:
                other = next(task_blocks)
                # A pass may end with a short batch.
                places = np.resize(other.rows, len(rows))
                if batches.IN_BOTH_PARTS in self._extras:
                    twice = self._extras[batches.IN_BOTH_PARTS][rows, 0]
                    places = np.where(twice, rows, places)
                block = Block(places, other.data, places)
            substitutes = block.rows
            if self._augment:
                substitutes = self._sampler.substitute(substitutes, random)
            drawn = {
                name: self._sampler.draw(name, rows, random) for name in self._drawn
            }
            seed = int(random.integers(2**31)) if self._view else 0
            is_done = number < done
            yield None if is_done else self._read(block, substitutes, rows, drawn, seed)

    def _read(
        self, block: Block, substitutes: Any, rows: Any, drawn: Any, seed: int
    ) -> tuple[Any, ...]:
        """Reads a block. `drawn` has the partners of `rows`, which may be others."""
        own = self._own_rows(len(rows)) if self._own_rows else slice(None)
        batch, *labels = batches.read_batch(block.data, block.places[own], self._share)
        if self._class_weight and labels:
            labels = [labels[0], arrays.class_weights(self._class_weight, *labels)]
        batch.update(arrays.take(self._extras, rows[own]))
        if self._own_rows:
            batch[batches.WHOLE_ROWS] = np.array([len(rows)])
        rows = rows[own]
        if self._plan.batch_by is not None:
            batch[batches.GROUPED] = np.ones(len(rows), bool)
        wanted = {batches.RELATED: rows} if self._task_epochs else {}
        if self._augment or self._view:
            wanted[batches.SUBSTITUTES] = substitutes[own]
        inputs = self._fetch(
            [*wanted.values(), *(one[0][own] for one in drawn.values())], seed
        )
        batch.update(zip(wanted, inputs, strict=False))
        for name, (_, present, reverse) in drawn.items():
            is_own_partner = name == EQUIVALENT and self._view is not None
            batch.setdefault(batches.PARTNERS, {})[name] = {
                "inputs": next(inputs),
                "present": present[own] | is_own_partner,
                "reverse": reverse[own],
            }
        for layer in self._tagged:
            batch.setdefault(batches.TAGS, {})[layer.metric_prefix] = {
                "partners": self._relations.operation_tags(rows, layer.names or ()),
                "present": self._relations.annotated[rows],
            }
        return tree.lists_to_tuples((batch, *labels))

    def _fetch(self, lists: list[np.ndarray], seed: int) -> Iterator[tuple[Any, ...]]:
        """Yields the flat encoder inputs of each list of rows, all of one length."""
        inputs = arrays.take(self._source.encoder_inputs, np.concatenate(lists))
        if self._view:
            inputs = self._view(inputs, seed)
        yield from arrays.in_batches(tuple(tree.flatten(inputs)), len(lists[0]))
