"""WordPiece and Unigram tokenization that a SavedModel can hold.

Tokenizer libraries run outside the graph, or add operations that a server must have
installed. Here the model's own tables are weights, and stock operations apply them.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

# Saved models depend on how texts become keys. To change that, add a new layer.
KEY_RANGE, LONGEST_CLUSTER = 2**62, 3
# Unicode keeps these code points for internal use. They stand for special tokens.
FIRST_PLACEHOLDER, NUM_PLACEHOLDERS = 0xFDD0, 32


@keras.saving.register_keras_serializable("keras_constraints")
class SubwordTokenizer(keras.Layer):
    """Turns strings into token ids, padded with -1.

    A piece that starts a word is written with a space in front.

    Args:
        greedy: Whether to take the longest piece first (WordPiece), or the most
            probable division of each word (Unigram).
        num_pieces: The size of the vocabulary, which `set_tables` fills.
        longest_piece: In characters, as is `longest_word`.
        replacements_shape: How many clusters of characters are normalized, and the
            length of the longest result.
        unknown: The id for what the vocabulary lacks.
        ends: The ids that start and end every text.
        special: Regular expressions of the special tokens that a text may hold.
        max_tokens: Texts are cut to this many, with their ends.
        prompt: What is put in front of every text.
    """

    def __init__(
        self,
        greedy: bool,
        num_pieces: int,
        longest_piece: int,
        longest_word: int,
        replacements_shape: Sequence[int],
        unknown: int,
        ends: Sequence[int],
        special: Sequence[str],
        max_tokens: int,
        prompt: str = "",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.greedy, self.unknown, self.ends = greedy, unknown, tuple(ends)
        self.longest_piece, self.longest_word = longest_piece, longest_word
        self.special, self.max_tokens, self.prompt = tuple(special), max_tokens, prompt

        def table(name: str, dtype: str, *shape: int) -> Any:
            frozen = {"trainable": False, "autocast": False}
            return self.add_weight(shape, "zeros", dtype, name=name, **frozen)

        self.cluster_keys = table("cluster_keys", "int64", replacements_shape[0])
        self.replacements = table("replacements", "int64", *replacements_shape)
        self.piece_keys = table("piece_keys", "int64", num_pieces)
        self.piece_ids = table("piece_ids", "int64", num_pieces)
        # The last is that of an unknown character.
        self.piece_scores = table("piece_scores", "float64", num_pieces + 1)
        self.supports_jit, self.built = False, True

    def set_tables(
        self,
        replacements: Mapping[str, str],
        pieces: Mapping[str, tuple[int, float]],
        unknown_score: float,
    ) -> None:
        """Fills the tables. `pieces` gives each one's id and log-probability."""
        keys = _keys([*replacements]).numpy()
        order, width = np.argsort(keys), self.replacements.shape[1]
        # NumPy pads strings with zeros, and stores them as code points.
        points = np.array([*replacements.values()], f"<U{width}").view("<u4")
        self.cluster_keys.assign(keys[order])
        self.replacements.assign(points.reshape(-1, width)[order].astype("int64"))
        keys = _keys([*pieces]).numpy()
        order = np.argsort(keys)
        ids, scores = np.array([*pieces.values()])[order].T
        self.piece_keys.assign(keys[order])
        self.piece_ids.assign(ids.astype("int64"))
        self.piece_scores.assign(np.append(scores, unknown_score))

    def call(self, texts: Any) -> Any:
        with tf.device("CPU:0"):
            texts = self.prompt + tf.reshape(texts, [-1])
            words, rows = self._words(self._normalize(texts))
            ids, word = self._pieces(words)
            numbers = tf.range(tf.size(texts, tf.int64) + 1)
            starts = tf.searchsorted(tf.gather(rows, word), numbers)[:, None]
            counts = tf.minimum(starts[1:] - starts[:-1], self.max_tokens - 2)
            place = tf.range(tf.reduce_max(tf.pad(counts, [[1, 0], [0, 0]])) + 2)
            is_piece = place <= counts
            first, last = (tf.constant(one, tf.int64) for one in self.ends)
            sources = tf.where(is_piece & (place > 0), starts[:-1] + place, 0)
            ids = tf.gather(tf.concat([[first], ids], 0), sources)
            return tf.where(is_piece, ids, tf.where(place == counts + 1, last, -1))

    def compute_output_spec(self, texts: Any) -> Any:
        return keras.KerasTensor((None, None), "int64")

    def _normalize(self, texts: tf.Tensor) -> tf.Tensor:
        if self.special:  # Of two that overlap, the earlier in the text is taken.
            texts = tf.strings.regex_replace(texts, "|".join(self.special), r" \0 ")
        for number, pattern in enumerate(self.special):
            placeholder = chr(FIRST_PLACEHOLDER + number)
            texts = tf.strings.regex_replace(texts, pattern, f" {placeholder} ")
        bounds, points = decode(texts)
        places, found = _find(self.cluster_keys, bounds, points, LONGEST_CLUSTER)
        size = _longest(found)[:, None]
        place = tf.gather(places, tf.maximum(size - 1, 0), batch_dims=1)
        new = tf.cast(tf.gather_nd(self.replacements, place), tf.int32)
        kept = tf.where(size > 0, new > 0, np.arange(new.shape[1]) == 0)
        for step in range(1, LONGEST_CLUSTER):
            kept &= tf.pad(size, [[step, 0], [0, 0]])[:-step] <= step
        cells = tf.where(kept)
        points = tf.gather_nd(tf.where(size > 0, new, points[:, None]), cells)
        return encode(points, tf.searchsorted(cells[:, 0], bounds))

    def _words(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the words and the row of each, but no more than can be used."""
        cells, words, _ = tf.raw_ops.StringSplitV2(input=texts, sep="")
        rows, places = tf.unstack(cells, 2, axis=1)
        words = tf.strings.substr(words, 0, self.longest_word + 1, unit="UTF8_CHAR")
        used = tf.where(places < self.max_tokens)
        return tf.gather_nd(words, used), tf.gather_nd(rows, used)

    def _pieces(self, words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each piece's id, and the word that it is in."""
        bounds, points = decode(" " + words)
        places, found = _find(self.piece_keys, bounds, points, self.longest_piece)
        if self.greedy:
            sizes = tf.pad(tf.maximum(_longest(found), 1), [[0, 1]])
            pointers = tf.range(bounds[-1] + 1) + sizes
        else:
            scores = tf.gather(self.piece_scores, places)
            unknown = [self.piece_scores[-1], *[-np.inf] * (self.longest_piece - 1)]
            pointers = _best_starts(tf.where(found, scores, tf.stack(unknown)), bounds)
        cuts = _follow(pointers, bounds, self.longest_word + 2)
        starts = cuts[:-1]
        cells = tf.stack([starts, cuts[1:] - starts - 1], 1)
        ids = tf.gather(self.piece_ids, tf.gather_nd(places, cells))
        lost = ~tf.gather_nd(found, cells)
        word = tf.searchsorted(bounds[1:], starts, "right")
        if self.greedy:
            # One unknown piece, or too many characters, makes the whole word unknown.
            any_lost = tf.math.segment_max(tf.cast(lost, tf.int32), word) > 0
            too_long = bounds[1:] - bounds[:-1] > self.longest_word + 1
            lost = tf.gather(any_lost | too_long, word)
        starts_word = starts == tf.gather(bounds, word)
        kept = tf.where(~(lost & tf.pad(lost, [[1, 0]])[:-1]) | starts_word)
        ids = tf.where(lost, tf.constant(self.unknown, tf.int64), ids)
        return tf.gather_nd(ids, kept), tf.gather_nd(word, kept)


def decode(texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the texts' bounds among their code points, and those points.

    A ragged tensor would hold the same, but add dozens of operations to each step.
    """
    return tf.raw_ops.UnicodeDecode(input=texts, input_encoding="UTF-8")


def encode(points: tf.Tensor, bounds: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.UnicodeEncode(
        input_values=points, input_splits=bounds, output_encoding="UTF-8"
    )


def owners(bounds: tf.Tensor) -> tf.Tensor:
    """Returns for each place below the last bound the number of its span."""
    return tf.searchsorted(bounds[1:], tf.range(bounds[-1]), "right", tf.int64)


def _keys(strings: Any) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(strings, KEY_RANGE)


def _find(keys: Any, bounds: Any, points: Any, longest: int) -> tuple[Any, Any]:
    """Looks up the run of each start and length in the sorted `keys`.

    Returns its place there, and whether it was found. No run crosses the `bounds`.
    """
    windows = tf.range(bounds[-1])[:, None] + np.arange(longest)
    cells = tf.where(windows < tf.gather(bounds[1:], owners(bounds))[:, None])
    start, step = tf.unstack(cells, 2, axis=1)
    characters = tf.gather(tf.pad(points, [[0, longest]]), tf.reshape(windows, [-1]))
    runs = tf.gather(encode(characters, tf.range(bounds[-1] + 1) * longest), start)
    wanted = _keys(tf.strings.substr(runs, 0 * step, step + 1, unit="UTF8_CHAR"))
    keys = keras.ops.convert_to_tensor(keys)
    places = tf.minimum(tf.searchsorted(keys, wanted), keys.shape[0] - 1)
    places = tf.where(tf.gather(keys, places) == wanted, places + 1, 0)
    places = tf.scatter_nd(cells, places, tf.shape(windows, tf.int64))
    places = tf.ensure_shape(places, (None, longest))
    return tf.maximum(places - 1, 0), places > 0


def _longest(found: tf.Tensor) -> tf.Tensor:
    sizes = tf.range(1, found.shape[1] + 1, dtype=tf.int64)
    return tf.reduce_max(tf.cast(found, tf.int64) * sizes, axis=1)


def _best_starts(scores: tf.Tensor, bounds: tf.Tensor) -> tf.Tensor:
    """Finds where the best piece to each end starts, by Viterbi in all words."""
    # Of equal divisions, the one with the longest last piece wins.
    sizes = tf.range(scores.shape[1], 0, -1, dtype=tf.int64)
    firsts, lengths = bounds[:-1], bounds[1:] - bounds[:-1]

    def advance(step: Any, best: Any, starts: Any) -> tuple[Any, Any, Any]:
        ends = firsts[lengths >= step][:, None] + step
        begins = tf.maximum(ends - sizes, 0)
        last = tf.gather(tf.reshape(scores, [-1]), begins * scores.shape[1] + sizes - 1)
        totals = tf.where(sizes < step, tf.gather(best, begins), 0) + last
        totals = tf.where(sizes <= step, totals, -np.inf)
        chosen = ends[:, 0] - tf.gather(sizes, tf.argmax(totals, axis=1))
        best = tf.tensor_scatter_nd_update(best, ends, tf.reduce_max(totals, axis=1))
        return step + 1, best, tf.tensor_scatter_nd_update(starts, ends, chosen)

    shape, first_step = [bounds[-1] + 1], tf.ones((), tf.int64)
    state = first_step, tf.zeros(shape, tf.float64), tf.zeros(shape, tf.int64)
    return tf.while_loop(
        lambda step, *_: step <= tf.reduce_max(lengths), advance, state
    )[2]


def _follow(pointers: tf.Tensor, starts: tf.Tensor, max_steps: int) -> tf.Tensor:
    """Returns the `starts` and all places that `pointers` lead to from them, sorted."""
    ones = tf.ones_like(starts)
    seen = tf.scatter_nd(starts[:, None], ones, tf.shape(pointers, tf.int64))
    pointers = pointers[:, None]
    # Each round doubles the distance that a pointer spans.
    for _ in range(max_steps.bit_length()):
        seen = tf.tensor_scatter_nd_max(seen, pointers, seen)
        pointers = tf.gather_nd(pointers, pointers)
    return tf.where(seen > 0)[:, 0]
