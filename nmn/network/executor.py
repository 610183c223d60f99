"""Runs all candidate layouts of a batch of questions in one static graph."""

from collections.abc import Sequence
from typing import Any

from keras import ops

from nmn.layouts.candidates import SET_KINDS
from nmn.layouts.layout import MAX_DEPTH
from nmn.layouts.tables import INPUTS, WORD, Code
from nmn.network import base
from nmn.network.base import StoredLayer, Tensor, module_words, register, runs
from nmn.network.linear import LinearFind, LinearRelate
from nmn.network.modules import And, Describe, Exists, Find, Lookup, Relate


@register
class Executor(StoredLayer):
    """Gives each candidate's answer, and each node's attention.

    Every module runs on every row of the tables, and each row keeps the result of
    its own. Relate is repeated, so that nested ones see finished inputs.

    Args:
        family: "softmax", "sigmoid" or "linear": the kind of find and relate.
        kind: The kind of answer. That to a set question is a score from 0 to 1 for
            no, yes and each entity. Others are the logits of the labels.
        channels: For "linear", the numbers of features and of relations.
        namesakes: For "linear", those of find and of relate.
    """

    def __init__(
        self,
        family: str,
        num_words: int,
        width: int,
        num_labels: int,
        yes: int | None,
        kind: str,
        channels: Sequence[int],
        use_bias: bool,
        namesakes: Sequence[Sequence[int] | None],
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.family, self.num_words, self.width = family, num_words, width
        self.num_labels, self.yes, self.kind = num_labels, yes, kind
        self.channels, self.use_bias, self.namesakes = channels, use_bias, namesakes
        self.is_linear, self.answers_sets = family == "linear", kind in SET_KINDS
        self.lookup, self.conjoin = Lookup(), And()
        if self.is_linear:
            self.find = LinearFind(num_words, channels[0], use_bias, namesakes[0])
            self.relate = LinearRelate(num_words, channels[1], use_bias, namesakes[1])
        else:
            self.find = Find(num_words, width, family)
            self.relate = Relate(num_words, width, family)
        if not (self.is_linear and self.answers_sets):
            self.exists = Exists(num_labels, yes)
        if kind == "label":
            self.describe = Describe(num_words, width, num_labels)

    def call(
        self,
        nodes: Tensor,
        roots: Tensor,
        vectors: Tensor,
        present: Tensor,
        relations: Tensor = None,
    ) -> tuple[Tensor, Tensor]:
        words = module_words(nodes)
        named = self.lookup(nodes[..., WORD], present)
        found = self.find(words, vectors, present)
        found = ops.where(runs(nodes, Code.FIND), found, 0.0)
        attention = ops.where(runs(nodes, Code.LOOKUP), named, found)
        context = relations if self.is_linear else vectors
        for _ in range(MAX_DEPTH):
            source = self.conjoin(attention, nodes[..., INPUTS]) * present[:, None]
            related = self.relate(words, source, context, present)
            attention = ops.where(runs(nodes, Code.RELATE), related, attention)

        body = self.conjoin(attention, roots[..., INPUTS]) * present[:, None]
        if self.answers_sets:
            truth = None if self.is_linear else ops.softmax(self.exists(body))
            return base.set_answers(roots, body, truth), attention
        if self.kind == "truth":
            return self.exists(body), attention
        described = self.describe(module_words(roots), body, vectors)
        logits = ops.where(runs(roots, Code.DESCRIBE), described, self.exists(body))
        return logits, attention
