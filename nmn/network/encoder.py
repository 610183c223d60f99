"""Reads a question into one vector."""

from typing import Any

from keras import layers, ops

from nmn.network.base import StoredLayer, Tensor, WordVectors, register
from nmn.training.vocabulary import PADDING_TOKEN


@register
class QuestionEncoder(StoredLayer):
    """An LSTM's state after the last token. Padding comes at the end."""

    def __init__(self, num_tokens: int, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_tokens, self.width = num_tokens, width
        self.token_vectors = WordVectors(num_tokens, width, scale=1.0)
        # With cuDNN's kernel, an export made on a GPU would run only on one.
        self.lstm = layers.LSTM(width, return_sequences=True, use_cudnn=False)

    def call(self, tokens: Tensor) -> Tensor:
        states = self.lstm(self.token_vectors(tokens))
        # Picking the state afterwards is cheaper than a mask at every step.
        lengths = ops.sum(ops.cast(ops.not_equal(tokens, PADDING_TOKEN), "int32"), 1)
        last = ops.equal(ops.arange(ops.shape(tokens)[1]), lengths[:, None] - 1)
        return ops.sum(ops.where(last[..., None], states, 0.0), axis=1)
