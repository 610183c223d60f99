"""Find and relate as the authors released them for GeoQA: one weight a channel."""

from collections.abc import Sequence
from typing import Any

from keras import ops

from nmn.network import base
from nmn.network.base import StoredLayer, Tensor, WordVectors, register


class _Linear(StoredLayer):
    def __init__(
        self,
        num_words: int,
        num_channels: int,
        use_bias: bool = False,
        namesakes: Sequence[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if namesakes is not None and len(namesakes) != num_words:
            raise ValueError(
                f"`namesakes` has {len(namesakes)} entries for {num_words} words. "
                "Give a channel or -1 for each."
            )
        self.num_words, self.num_channels = num_words, num_channels
        self.use_bias = use_bias
        self.namesakes = None if namesakes is None else tuple(namesakes)
        self.word_vectors = WordVectors(num_words, num_channels)
        if use_bias:
            self.word_biases = WordVectors(num_words, 1)
            self.bias = self.add_weight((), "zeros", name="bias")
        if namesakes is not None:
            self.namesake_weight = self.add_weight((), "zeros", name="namesake_weight")
            self.namesake_bias = self.add_weight((), "zeros", name="namesake_bias")

    def _channel_weights(self, words: Tensor) -> Tensor:
        if self.namesakes is None:
            return self.word_vectors(words)
        return self.word_vectors(words) + self.namesake_weight * self._namesake(words)

    def _namesake(self, words: Tensor) -> Tensor:
        channels = ops.take(ops.array(self.namesakes, "int32"), words)
        return base.one_hot(channels, self.num_channels)

    def _biased(self, logits: Tensor, words: Tensor) -> Tensor:
        if self.use_bias:
            logits += self.word_biases(words) + self.bias
        if self.namesakes is not None:
            logits += self.namesake_bias * ops.sum(self._namesake(words), -1, True)
        return logits


@register
class LinearFind(_Linear):
    """Attends by `sigmoid(v . w_k)`, for word vector v and entities w_k.

    Args:
        num_words: The number of words, each with a vector of its own.
        num_channels: The length of an entity's vector.
        use_bias: Whether to add a bias for each word, and one that all share.
        namesakes: For each word, the channel that has its name, or -1. Such words
            share one learned weight for that channel, and one bias, so a word
            that training never saw can still find it.
    """

    def call(self, words: Tensor, vectors: Tensor, present: Tensor) -> Tensor:
        logits = ops.einsum("bnc,bkc->bnk", self._channel_weights(words), vectors)
        return base.to_attention(self._biased(logits, words), present, "sigmoid")


@register
class LinearRelate(_Linear):
    """Moves attention h by `sigmoid(sum_r u_r sum_j R[r, k, j] h_j)`, for word u.

    The arguments are those of `LinearFind`, with the world's relations as channels.
    `relations` has the shape (batch, channels, entities, entities).
    """

    def call(
        self, words: Tensor, attention: Tensor, relations: Tensor, present: Tensor
    ) -> Tensor:
        links = ops.einsum("bnr,brkj->bnkj", self._channel_weights(words), relations)
        logits = ops.sum(links * attention[:, :, None, :], axis=-1)
        return base.to_attention(self._biased(logits, words), present, "sigmoid")


@register
class LinearLinks(_Linear):
    """Scores how far a word holds of each pair: `sigmoid(sum_r u_r R[r, k, j])`.

    Unlike in `LinearRelate`, one attended entity cannot cancel another. The arguments
    are the same.
    """

    def call(self, words: Tensor, relations: Tensor) -> Tensor:
        logits = ops.einsum("bnr,brkj->bnkj", self._channel_weights(words), relations)
        return ops.sigmoid(logits + self._biased(0.0, words)[..., None])
