"""The parts of a training step that pair a batch's rows with other rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
from keras import ops, tree

from keras_constraints.data import batches
from keras_constraints.layers.chain import Unweighted

# By relation, a constraint's call arguments: "partners", "present" and "reverse".
Partners = dict[str, dict[str, Any]]


class Constrained(NamedTuple):
    """A batch after its constraints.

    Attributes:
        embeddings: Those of the rows that `partners` and the constraints refer to.
        projected: What the head answers for the task loss.
        measured: The names of the metrics that the constraints updated.
    """

    embeddings: Any
    projected: Any
    partners: Partners
    measured: list[str]
    unweighted: Unweighted


def encode_with_partners(
    encode: Callable[[Any], Any], batch: dict[str, Any], own: Any
) -> tuple[Any, Any, Partners]:
    """The embeddings of a batch's own rows, of its related rows or None, and partners.

    It takes one pass, so that the encoder's own regularizers count once.
    """
    drawn = batch.get(batches.PARTNERS, {})
    related = [batch[batches.RELATED]] if batches.RELATED in batch else []
    if not (drawn or related):
        return encode(own), None, {}
    groups = [*(one["inputs"] for one in drawn.values()), *related]
    embeddings, *others = _encode_together(encode, [tree.flatten(own), *groups], own)
    if batches.STARTED in batch:
        # Adam takes full steps on the faintest gradient, so a low weight is no use.
        others = [
            ops.where(batch[batches.STARTED], e, ops.stop_gradient(e)) for e in others
        ]
    return embeddings, others.pop() if related else None, _as_arguments(drawn, others)


def encode_partners(
    encode: Callable[[Any], Any], batch: dict[str, Any], own: Any
) -> Partners:
    drawn = batch.get(batches.PARTNERS, {})
    groups = [one["inputs"] for one in drawn.values()]
    return _as_arguments(drawn, _encode_together(encode, groups, own) if drawn else [])


def borrowed_side_inputs(batch: dict[str, Any], side: list[Any]) -> list[Any]:
    """Gives each row a later row's side inputs: equivalence holds for any of them."""

    def rolled(rows: Any) -> Any:
        if batches.GROUPED not in batch:
            return ops.concatenate([rows[1:], rows[:1]])
        # In a small batch, the full distance would lead back to the same row.
        count = ops.shape(rows)[0]
        distance = ops.clip(count // 2, 1, batches.GROUP_ROWS)
        return ops.take(rows, (ops.arange(count) + distance) % count, axis=0)

    return batches.map_rows(rolled, side)


def agreement_loss(
    head: Callable[[Any, list[Any]], Any],
    divergence: Callable[[Any, Any], Any],
    weight: float,
    embeddings: Any,
    equivalent: dict[str, Any],
    side: list[Any],
) -> Any:
    """How far the head's outputs differ between rows and their equivalent partners."""
    pair, present = (embeddings, equivalent["partners"]), equivalent["present"]
    if not any(isinstance(part, batches.SharedRows) for part in side):
        gaps = divergence(*(head(part, side) for part in pair))
        return weight * ops.mean(ops.where(present, gaps, 0.0))
    # Shapes may vary here, so the head runs once, on the rows that have a partner.
    # The first row always goes along, to keep the batch from being empty.
    rows = tf.where(present | (tf.range(tf.size(present)) == 0))[:, 0]
    both = [tf.gather(part, rows) for part in pair]
    side = batches.map_rows(lambda part: tf.gather(part, tf.tile(rows, [2])), side)
    gaps = divergence(*tf.split(head(tf.concat(both, 0), side), 2))
    total = ops.sum(ops.where(tf.gather(present, rows), gaps, 0.0))
    return weight * total / ops.cast(tf.size(present), "float32")


def _encode_together(encode: Callable[[Any], Any], groups: list[Any], like: Any) -> Any:
    """Each group holds as many rows, as the flat arrays of an input such as `like`."""
    columns = [ops.concatenate(parts) for parts in zip(*groups, strict=True)]
    return ops.split(encode(tree.pack_sequence_as(like, columns)), len(groups))


def _as_arguments(drawn: dict[str, Any], encoded: list[Any]) -> Partners:
    return {
        name: {"partners": e, "present": one["present"], "reverse": one["reverse"]}
        for (name, one), e in zip(drawn.items(), encoded, strict=True)
    }
