"""The text half of BLIP (Li et al. 2022): it reads a question and writes answers."""

from typing import Any, NamedTuple

import tensorflow as tf

from gqa.photographs.transformer import Config, FrozenTransformer, Weights
from keras_constraints.pretrained.block import (
    MASKED,
    Sequences,
    dense,
    layer_norm,
    transformer_block,
)

Tensor = Any
map_structure = tf.nest.map_structure
MAX_ANSWER_TOKENS = 10
_ATTENTION = "self.query", "self.key", "self.value", "output.dense", "output.LayerNorm"
_PARTS = (
    *(f"attention.{part}" for part in _ATTENTION),
    *(f"crossattention.{part}" for part in _ATTENTION),
    *("intermediate.dense", "output.dense", "output.LayerNorm"),
)
# The parts that make keys and values of the other sequence.
_CROSS = slice(6, 8)
# Attention is shown for the 8th to 10th of 12 blocks, which look at the things named.
_SHOWN_BLOCKS = 3


class TextTransformer(FrozenTransformer):
    """A BERT whose blocks also attend to another sequence."""

    def __init__(self, weights: Weights, prefix: str, config: Config, precision: str):
        super().__init__(config, precision)
        self.tokens, self.positions = (
            self.add_constant(weights[f"{prefix}.embeddings.{kind}_embeddings.weight"])
            for kind in ("word", "position")
        )
        self.first_norm = self.add_part(weights, f"{prefix}.embeddings.LayerNorm")
        self.blocks = [
            [self.add_part(weights, f"{prefix}.encoder.layer.{n}.{p}") for p in _PARTS]
            for n in range(config["num_hidden_layers"])
        ]

    def embed(self, ids: Tensor, positions: Tensor) -> Tensor:
        x = tf.gather(self.tokens, ids) + tf.gather(self.positions, positions)
        return layer_norm(x, self.first_norm, self.epsilon)


class QuestionEncoder(TextTransformer):
    """Reads questions about one picture, whose keys and values they all share."""

    def __init__(self, weights: Weights, config: Config, precision: str) -> None:
        super().__init__(weights, "text_encoder", config, precision)
        self.summarized = -(-3 * len(self.blocks) // 4), len(self.blocks)

    def call(self, ids: Tensor, picture: Tensor) -> tuple[Tensor, ...]:
        """Takes token ids, padded with -1, and the picture's vectors.

        Returns:
            The tokens' states, padded with zeros. For each question, a summary: its
            first and mean state, three quarters through the blocks and at their end.
            And its attention to the picture's patches.
        """
        places = _places(ids >= 0)
        questions = Sequences(tf.shape(ids), self.num_heads, places)
        own = questions.self_attention(_padding_bias(ids >= 0))
        tokens, patches = (
            Sequences((1, tf.shape(x)[0]), self.num_heads) for x in (places, picture)
        )
        looks = []

        def look(x: Tensor, query: Any, *others: Any) -> Tensor:
            keys, values = (patches.split(dense(picture, part)) for part in others)
            mixed, weights = tokens.attend(dense(x, query), keys, values)
            looks.append((weights[0], values[0]))
            return mixed

        x, summaries = self.embed(tf.gather_nd(ids, places), places[:, 1]), []
        rows, firsts = places[:, 0], tf.where(places[:, 1] == 0)
        for number, parts in enumerate(self.blocks, 1):
            x = transformer_block(x, parts, [own, look], self.epsilon)
            for _ in range(self.summarized.count(number)):
                summaries += [tf.gather_nd(x, firsts), tf.math.segment_mean(x, rows)]
        # Idle heads rest on patches whose values are near zero, and so tell nothing.
        shown = looks[len(looks) * 7 // 12 :][:_SHOWN_BLOCKS]
        taken = sum(tf.einsum("htp,hp->tp", w, tf.norm(v, axis=-1)) for w, v in shown)
        attention = tf.math.segment_sum(tf.cast(taken, tf.float32)[:, 1:], rows)
        states = tf.scatter_nd(places, x, [*tf.unstack(tf.shape(ids)), x.shape[1]])
        attention /= tf.reduce_sum(attention, 1, keepdims=True)
        return states, tf.concat(summaries, 1), attention

    def ground(self, ids: Tensor, shares: Tensor) -> Tensor:
        """Reads phrases with no picture, and averages their tokens by `shares`.

        Returns:
            Shape (2, phrases, width): the direction of the picture vectors that their
            queries seek, and of those whose values, in late blocks, resemble them.
        """
        places = _places(ids >= 0)
        phrases = Sequences(tf.shape(ids), self.num_heads, places)
        own, states = phrases.self_attention(_padding_bias(ids >= 0)), []
        shares = tf.gather_nd(shares, places)[:, None]

        def look(x: Tensor, *_: Any) -> Tensor:
            states.append(tf.math.segment_sum(x * shares, places[:, 0]))
            return tf.zeros_like(x)

        x = self.embed(tf.gather_nd(ids, places), places[:, 1])
        sought, resembling = [], []
        for parts in self.blocks:
            x = transformer_block(x, parts, [own, look], self.epsilon)
            key, value, output = (tf.transpose(kernel) for kernel, _ in parts[6:9])
            sought.append(dense(states[-1], parts[5]) @ key)
            resembling.append(tf.cast(states[-1], output.dtype) @ output @ value)
        late = resembling[len(self.blocks) * 2 // 3 :]
        return tf.cast([sum(sought), sum(late)], tf.float32)


class _Memory(NamedTuple):
    """What the decoder attends to, for each question that it is still answering.

    Attributes:
        question: Each block's keys and values of the question's tokens.
        written: The same of the answers' tokens so far.
    """

    question: list[list[Tensor]]
    padding_bias: Tensor
    written: list[list[Tensor]]


class AnswerDecoder(TextTransformer):
    """Writes answers to questions about any pictures, from their tokens' states."""

    def __init__(self, weights: Weights, config: Config, precision: str) -> None:
        super().__init__(weights, "text_decoder.bert", config, precision)
        self.start, self.end = config["bos_token_id"], config["sep_token_id"]
        name = "text_decoder.cls.predictions"
        self.transform = self.add_part(weights, f"{name}.transform.dense")
        self.last_norm = self.add_part(weights, f"{name}.transform.LayerNorm")
        self.bias = self.add_constant(weights[f"{name}.bias"])

    def call(self, states: Tensor, present: Tensor, count: int) -> dict[str, Tensor]:
        """Completes each question's `count` likeliest first tokens, greedily.

        Returns:
            The answers' `tokens`, padded with -1, and `log_probabilities`. Also the
            `output` state that chose the first tokens, and their logits' `normalizer`.
        """
        places, rows = _places(present), tf.shape(present)[0]
        split = Sequences(tf.shape(present), self.num_heads, places).split
        states = tf.gather_nd(states, places)
        question = [[split(dense(states, p)) for p in b[_CROSS]] for b in self.blocks]
        nothing = map_structure(lambda x: x[:, :, :0], question)
        memory = _Memory(question, _padding_bias(present), nothing)
        last, memory = self._advance(tf.fill([rows, 1], self.start), 0, memory)
        output, normalizer, scores = self._predict(last)
        no_end = tf.one_hot(self.end, scores.shape[1], MASKED)
        openings, ids = tf.math.top_k(scores + no_end, count)
        later = [[0, 0], [0, 0], [0, MAX_ANSWER_TOKENS - 1]]
        tokens = tf.pad(ids[:, :, None], later, constant_values=-1)

        def write(step: Any, going: Any, tokens: Any, totals: Any) -> Any:
            rows, ids, memory = going
            states, memory = self._advance(ids, step, memory)
            gains, best = (x[:, 0] for x in tf.math.top_k(self._predict(states)[2]))
            best, places = tf.where(best == self.end, -1, best), _places(ids >= 0)
            answers = tf.stack([tf.gather(rows, places[:, 0]), places[:, 1]], 1)
            cells = tf.pad(answers, [[0, 0], [0, 1]], constant_values=step)
            ids = tf.tensor_scatter_nd_update(ids, places, best)
            # A question whose answers have all ended takes no further part.
            kept = tf.where(tf.reduce_any(ids >= 0, 1))[:, 0]
            going = map_structure(lambda x: tf.gather(x, kept), (rows, ids, memory))
            tokens = tf.tensor_scatter_nd_update(tokens, cells, best)
            totals = tf.tensor_scatter_nd_add(totals, answers, gains)
            return step + 1, going, tokens, totals

        def goes_on(step: Any, going: Any, *_: Any) -> Any:
            return (step < MAX_ANSWER_TOKENS) & (tf.size(going[0]) > 0)

        state = tf.constant(1), (tf.range(rows), ids, memory), tokens, openings
        shapes = map_structure(lambda x: tf.TensorShape([None] * x.shape.rank), state)
        *_, tokens, totals = tf.while_loop(goes_on, write, state, shapes)
        written = {"tokens": tokens, "log_probabilities": totals}
        return {**written, "normalizer": normalizer, "output": output}

    def _advance(self, ids: Tensor, step: Any, memory: _Memory) -> tuple[Any, _Memory]:
        """Reads each answer's latest token, which is -1 if it has ended."""
        places, count = _places(ids >= 0), tf.shape(ids)[1]
        answers = Sequences(tf.shape(ids), self.num_heads, places)
        # A question's answers share the start token, and otherwise see only their own.
        others = tf.pad(tf.tile(1 - tf.eye(count), [1, step]), [[0, 0], [1, 0]])
        written: list[list[Tensor]] = []

        def own(x: Tensor, query: Any, *parts: Any) -> Tensor:
            new = (answers.split(dense(x, part)) for part in parts)
            pairs = zip(memory.written[len(written)], new, strict=True)
            keys, values = (tf.concat(pair, 2) for pair in pairs)
            written.append([keys, values])
            return answers.attend(dense(x, query), keys, values, others * MASKED)[0]

        def cross(x: Tensor, query: Any, *_: Any) -> Tensor:
            keys, values = memory.question[len(written) - 1]
            return answers.attend(dense(x, query), keys, values, memory.padding_bias)[0]

        x = self.embed(tf.gather_nd(ids, places), step)
        for parts in self.blocks:
            x = transformer_block(x, parts, [own, cross], self.epsilon)
        return x, memory._replace(written=written)

    def _predict(self, states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the output states, the normalizer and the log-probabilities."""
        x = tf.cast(tf.nn.gelu(dense(states, self.transform)), tf.float32)
        x = layer_norm(x, self.last_norm, self.epsilon)
        logits = tf.matmul(x, self.tokens, transpose_b=True) + self.bias
        scores = tf.nn.log_softmax(logits)
        return x, logits[:, :1] - scores[:, :1], scores


def _places(present: Tensor) -> Tensor:
    return tf.cast(tf.where(present), tf.int32)


def _padding_bias(present: Tensor) -> Tensor:
    return tf.where(present, 0.0, MASKED)[:, None, None]
