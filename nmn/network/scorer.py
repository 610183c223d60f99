"""Encodes a question, scores its candidate layouts, and chooses one."""

from typing import Any

import keras
from keras import layers, ops

from nmn.layouts.layout import MAX_DEPTH
from nmn.layouts.tables import INPUTS, MODULE, PADDING, UNKNOWN_WORD, Code
from nmn.network import base
from nmn.network.base import IMPOSSIBLE, StoredLayer, Tensor, WordVectors, register
from nmn.training.vocabulary import PADDING_TOKEN

# The columns of the model's output, which has a row for each candidate.
LOG_PROBABILITY, CHOSEN, ANSWER = 0, 1, slice(2, None)


@register
class QuestionEncoder(StoredLayer):
    """Encodes a question as an LSTM's state after the last token before padding."""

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


@register
class LayoutScorer(StoredLayer):
    """Scores layouts by `log softmax_z(a . relu(B h + C f(z) + d))`.

    h is the question's encoding, and f(z) counts z's modules by type and word. If
    `guided`, f also has the size (0, 1 or more) and highest score of z's answer.
    """

    def __init__(
        self, num_words: int, width: int = 100, guided: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.num_words, self.width, self.guided = num_words, width, guided
        self.of_question = layers.Dense(width)
        self.of_module = WordVectors(int(Code.DESCRIBE) + 1, width)
        self.of_word = WordVectors(num_words, width)
        self.score = layers.Dense(1, use_bias=False)
        if guided:
            self.of_answer = layers.Dense(width, use_bias=False)

    def call(
        self, question: Tensor, nodes: Tensor, roots: Tensor, answers: Tensor = None
    ) -> Tensor:
        count = ops.shape(nodes)[1]
        feeds = ops.sum(base.one_hot(nodes[..., INPUTS], count), axis=2)
        uses = level = ops.sum(base.one_hot(roots[..., INPUTS], count), axis=2)
        for _ in range(MAX_DEPTH):
            level = ops.matmul(level, feeds)
            uses += level
        layout = self._features(roots) + ops.matmul(uses, self._features(nodes))
        if self.guided:
            layout += self.of_answer(_summarize(answers))
        hidden = ops.relu(self.of_question(question)[:, None] + layout)
        real = ops.not_equal(roots[..., MODULE], PADDING)
        return ops.log_softmax(ops.where(real, self.score(hidden)[..., 0], IMPOSSIBLE))

    def _features(self, table: Tensor) -> Tensor:
        """Returns C f for the modules of each row, with the `and` of its inputs."""
        modules, words = table[..., MODULE], base.module_words(table)
        joins = ops.sum(ops.cast(table[..., INPUTS] >= 0, "int32"), axis=-1) > 1
        terms = (
            (ops.not_equal(modules, int(Code.AND)), self.of_module(modules)),
            (joins, self.of_module(ops.full_like(modules, int(Code.AND)))),
            (ops.not_equal(words, UNKNOWN_WORD), self.of_word(words)),
        )
        return sum(ops.where(counts[..., None], term, 0.0) for counts, term in terms)


def _summarize(answers: Tensor) -> Tensor:
    """Describes answers without a gradient, lest the modules sway the scorer."""
    size = ops.sum(ops.cast(answers > 0.5, "float32"), axis=-1)
    features = ops.minimum(size, 1), ops.clip(size - 1, 0, 1), ops.max(answers, -1)
    return ops.stop_gradient(2 * ops.stack(features, axis=-1) - 1)


@register
class Choice(StoredLayer):
    """Samples a layout in training, and otherwise takes the most probable.

    The loss needs the choice and all answers together, so they are one tensor.
    Without `log_probabilities`, the first layout is taken.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seed_generator = keras.random.SeedGenerator()

    def call(
        self, answers: Tensor, log_probabilities: Tensor = None, training: Any = None
    ) -> Tensor:
        count = ops.shape(answers)[1]
        if log_probabilities is None:
            later = ops.cast(ops.arange(count) > 0, "float32")
            log_probabilities = ops.zeros_like(answers[..., 0]) + IMPOSSIBLE * later
            training = False
        if training:
            seed = self.seed_generator
            choice = keras.random.categorical(log_probabilities, 1, seed=seed)[:, 0]
        else:
            choice = ops.argmax(log_probabilities, axis=-1)
        columns = ops.stack([log_probabilities, base.one_hot(choice, count)], axis=-1)
        return ops.concatenate([columns, answers], axis=-1)


def chosen_answer(outcomes: Tensor) -> Tensor:
    return ops.sum(outcomes[..., CHOSEN, None] * outcomes[..., ANSWER], axis=1)
