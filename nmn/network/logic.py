"""The logic modules: not, or, all and counting, over a learned find and relate.

An attention is each entity's degree of truth. Only find and relate have weights, so
the others need no examples, and all of them pass gradients on.
"""

from collections.abc import Sequence
from typing import Any

from keras import ops

from nmn.layouts.tables import BACKWARDS, FIRST, LEAST, SECOND, WORD, Code
from nmn.network import base
from nmn.network.base import StoredLayer, Tensor, module_words, one_hot, register, runs
from nmn.network.linear import LinearFind, LinearLinks
from nmn.network.modules import Lookup

# The logit with which a word starts for the predicate of its name, and against others.
_NAMESAKE_LOGIT = 5.0


@register
class LogicExecutor(StoredLayer):
    """Runs a batch of programs, row by row. It gives answers and attentions.

    An answer has scores for no, yes and each entity. That to a count of n has the
    first n entities' scores on.

    Args:
        channels: The numbers of features and of relations.
        namesakes: Those of find and of relate, as for `LinearFind`.
    """

    answers_sets = True

    def __init__(
        self,
        num_words: int,
        channels: Sequence[int],
        namesakes: Sequence[Sequence[int]],
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_words, self.channels, self.namesakes = num_words, channels, namesakes
        self.lookup = Lookup()
        self.find = LinearFind(num_words, channels[0], True, namesakes[0])
        self.links = LinearLinks(num_words, channels[1], True, namesakes[1])
        for module in self.find, self.links:
            module.namesake_weight.assign(2 * _NAMESAKE_LOGIT)
            module.namesake_bias.assign(-_NAMESAKE_LOGIT)

    def call(
        self,
        nodes: Tensor,
        roots: Tensor,
        vectors: Tensor,
        present: Tensor,
        relations: Tensor,
    ) -> tuple[Tensor, Tensor]:
        words, num_rows = module_words(nodes), ops.shape(nodes)[1]
        named = self.lookup(nodes[..., WORD], present)
        found = self.find(words, vectors, present)
        leaves = ops.where(runs(nodes, Code.LOOKUP), named, found)
        links = self.links(words, relations)
        backwards = nodes[..., BACKWARDS, None, None] > 0
        links = ops.where(backwards, ops.swapaxes(links, -1, -2), links)

        def step(place: Tensor, attention: Tensor) -> tuple[Tensor, Tensor]:
            row, leaf, link = (ops.take(x, place, 1) for x in (nodes, leaves, links))
            inputs = one_hot(row[:, FIRST : SECOND + 1], num_rows)
            first, second = ops.unstack(ops.matmul(inputs, attention), 2, axis=1)
            result = _run_row(row, leaf, link, first, second) * present
            written = one_hot(place, num_rows)[:, None] * result[:, None]
            return place + 1, ops.reshape(attention + written, ops.shape(leaves))

        start = ops.array(0, "int32"), ops.zeros_like(leaves)
        _, attention = ops.while_loop(lambda k, _: k < num_rows, step, start, num_rows)
        body = ops.matmul(one_hot(roots[..., FIRST], num_rows), attention)
        counted = at_least(body, ops.arange(ops.shape(body)[-1]) + 1)
        body = ops.where(runs(roots, Code.COUNT), counted, body)
        return base.set_answers(roots, body), attention


def at_least(truths: Tensor, least: Tensor) -> Tensor:
    """Tells whether `least` entities are attended, keeping their (last) axis.

    Weights near 0 or 1 are rounded, so that a large world's do not add up to one more.
    """
    total = ops.sum(ops.clip(2 * truths - 0.5, 0, 1), axis=-1, keepdims=True)
    counted = ops.clip(total - ops.cast(least - 1, "float32"), 0, 1)
    return ops.where(ops.equal(least, 1), ops.max(truths, -1, keepdims=True), counted)


def _run_row(
    row: Tensor, leaf: Tensor, link: Tensor, first: Tensor, second: Tensor
) -> Tensor:
    """Runs one row. `link[:, k, j]` is how far entity k is related to entity j."""
    least, source = row[:, LEAST, None], first[:, None]
    results = {
        Code.LOOKUP: leaf,
        Code.FIND: leaf,
        Code.ANYTHING: ops.ones_like(leaf),
        Code.NOT: 1 - first,
        Code.AND: first * second,
        Code.OR: ops.maximum(first, second),
        Code.RELATE: at_least(link * source, least[..., None])[..., 0],
        Code.RELATE_ALL: 1 - ops.max((1 - link) * source, axis=-1),
        Code.EXISTS: at_least(first, least),
        Code.ALL: 1 - ops.max(first * (1 - second), axis=-1, keepdims=True),
    }
    return sum(ops.where(runs(row, name), own, 0.0) for name, own in results.items())
