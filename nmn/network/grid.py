"""The paper's network for photographs: find, and and describe over a grid of cells."""

from typing import Any

from keras import layers, ops

from nmn.layouts.tables import INPUTS, WORD
from nmn.network.base import StoredLayer, Tensor, register
from nmn.network.modules import And, Describe, Find


@register
class GridExecutor(StoredLayer):
    """Gives each candidate's embedding of the answer, and each find's attention.

    Describe pools the mean of the attended cells. Their sum, as in the paper, would
    mostly tell how large a thing is.
    """

    answers_sets = False

    def __init__(self, num_words: int, width: int, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_words, self.width, self.size = num_words, width, size
        self.find, self.conjoin = Find(num_words, width, "sigmoid"), And()
        self.describe = Describe(num_words, size, size)

    def call(
        self, nodes: Tensor, roots: Tensor, vectors: Tensor, present: Tensor
    ) -> tuple[Tensor, Tensor]:
        attention = self.find(nodes[..., WORD], vectors, present)
        body = self.conjoin(attention, roots[..., INPUTS]) * present[:, None]
        shares = body / (ops.sum(body, axis=-1, keepdims=True) + 1e-6)
        return self.describe(roots[..., WORD], shares, vectors), attention


@register
class Passthrough(StoredLayer):
    """The logits `W relu(A h + m)`, for the question's encoding h and a layout's m."""

    def __init__(
        self, size: int, num_labels: int, dropout: float, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.size, self.num_labels, self.dropout = size, num_labels, dropout
        self.of_question, self.classify = layers.Dense(size), layers.Dense(num_labels)
        self.drop = layers.Dropout(dropout)

    def call(
        self, question: Tensor, embeddings: Tensor, training: bool | None = None
    ) -> Tensor:
        hidden = ops.relu(self.of_question(question)[:, None] + embeddings)
        return self.classify(self.drop(hidden, training=training))
