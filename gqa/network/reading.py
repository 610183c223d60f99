"""Turns raw questions into the compact model's inputs.

It is written in TensorFlow, so that training and the export share it.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

import keras_constraints as kc
from gqa.features.store import BackboneId

# Saved models depend on all of these.
MAX_WORDS, MAX_MENTIONS, _LONGEST_ANSWER, NUM_CONTEXTS = 32, 8, 3, 8192
# In scripts without spaces, each character counts as a word.
_UNSPACED = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}])"
_MAX_TERMS, _BATCH_SIZE, _ENCODER_BATCH_SIZE = 20_000, 4096, 64


class Reader:
    """Finds a question's terms, and the answers that it mentions.

    `terms` are the known words and pairs of words, which are numbered from 1, and
    `answers` are in the order of the model's scores. `encoder` is a pretrained one.
    """

    def __init__(
        self, terms: list[str], answers: list[str], encoder: BackboneId | None
    ) -> None:
        self.terms = numbering({term: n for n, term in enumerate(terms, 1)})
        spelled = tf.strings.reduce_join(_words(answers), axis=1, separator=" ")
        self.answers = numbering({a: n for n, a in enumerate(spelled.numpy(), 1)})
        self.encoder = None
        if encoder:
            self.encoder = kc.pretrained_encoder(encoder.name, digest=encoder.sha256)
            texts = tf.TensorSpec([None], tf.string)
            self._encode = tf.function(self.encoder.call).get_concrete_function(texts)

    def __call__(self, texts: Any) -> tuple[Any, tf.Tensor]:
        """Returns the encoder's input, and the head's `mentions`."""
        terms, mentions = self._look_up(texts)
        return (terms, self._encode(texts)) if self.encoder else terms, mentions

    def arrays(self, texts: np.ndarray) -> tuple[Any, np.ndarray]:
        """Returns the same inputs as NumPy arrays, for any number of texts."""
        distinct, places = np.unique(texts, return_inverse=True)
        parts = [self._look_up(some) for some in _batches(distinct, _BATCH_SIZE)]
        terms, mentions = (np.concatenate(p)[places] for p in zip(*parts, strict=True))
        if not self.encoder:
            return terms, mentions
        # Texts of like length need little padding.
        order = np.argsort([len(text) for text in distinct])
        batches = _batches(distinct[order], _ENCODER_BATCH_SIZE)
        vectors = np.concatenate([self._encode(batch) for batch in batches])
        return (terms, vectors[np.argsort(order)[places]]), mentions

    def _look_up(self, texts: Any) -> tuple[tf.Tensor, tf.Tensor]:
        words = _words(texts)
        terms = tf.ragged.map_flat_values(self.terms.lookup, _terms(words))
        terms = tf.ragged.boolean_mask(terms, terms > 0)
        return terms.to_tensor(shape=(None, 2 * MAX_WORDS)), self._mentions(words)

    def _mentions(self, words: tf.RaggedTensor) -> tf.Tensor:
        """Finds each mentioned answer, from 1, and hashes the words beside it."""
        padded = words.to_tensor("", shape=(None, MAX_WORDS + _LONGEST_ANSWER))
        padded = tf.pad(padded, [[0, 0], [1, 0]])
        half = NUM_CONTEXTS // 2
        hashes = tf.cast(tf.strings.to_hash_bucket_fast(padded, half), tf.int32)
        found = []
        for length in range(_LONGEST_ANSWER, 0, -1):
            spans = [padded[:, n : n + MAX_WORDS] for n in range(1, length + 1)]
            answer = self.answers.lookup(tf.strings.join(spans, " "))
            after = half + hashes[:, length + 1 : length + 1 + MAX_WORDS]
            found.append(tf.stack([answer, hashes[:, :MAX_WORDS], after], -1))
        every = tf.concat(found, 1)
        mentions = tf.ragged.boolean_mask(every, every[..., 0] > 0)
        return mentions.to_tensor(shape=(None, MAX_MENTIONS, 3))


def learn_terms(texts: np.ndarray) -> list[str]:
    """Returns the commonest words and pairs of words that two of the texts hold."""
    counts: Counter[bytes] = Counter()
    for batch in _batches(texts, _BATCH_SIZE):
        for terms in _terms(_words(batch)).to_list():
            counts.update(dict.fromkeys(terms, 1))
    return sorted(term.decode() for term, n in counts.most_common(_MAX_TERMS) if n > 1)


def _words(texts: Any) -> tf.RaggedTensor:
    texts = tf.strings.lower(texts, "utf-8")
    texts = tf.strings.regex_replace(texts, _UNSPACED, r" \1 ")
    texts = tf.strings.regex_replace(texts, r"[^\pL\pN\pM]", " ")
    return tf.strings.split(texts)[:, :MAX_WORDS]


def _terms(words: tf.RaggedTensor) -> tf.RaggedTensor:
    # "^ is" marks a first word, which tells much about the kind of answer.
    starts = tf.fill([words.nrows(), 1], "^")
    return tf.concat([words, tf.strings.ngrams(tf.concat([starts, words], 1), 2)], 1)


def numbering(numbers: dict[Any, int], other: int = 0) -> tf.lookup.StaticHashTable:
    """Returns a table that gives `other` for any other text, and 0 for padding."""
    numbers = {key: n for key, n in numbers.items() if key} | {"": 0}
    pairs = tf.lookup.KeyValueTensorInitializer([*numbers], [*numbers.values()])
    return tf.lookup.StaticHashTable(pairs, default_value=other)


def _batches(texts: np.ndarray, size: int) -> Iterator[tf.Tensor]:
    for start in range(0, len(texts), size):
        yield tf.constant(texts[start : start + size].tolist())
