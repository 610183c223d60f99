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
            return self.add_weight(
                shape, "zeros", dtype, trainable=False, autocast=False, name=name
            )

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
            words = self._words(self.prompt + tf.reshape(texts, [-1]))
            characters = tf.strings.unicode_split(" " + words.flat_values, "UTF-8")
            ids, word = self._pieces(characters)
            rows, num_rows = tf.gather(words.value_rowids(), word), words.nrows()
            ids = tf.RaggedTensor.from_value_rowids(ids, rows, num_rows, validate=False)
            ids, counts = ids.to_tensor(), ids.row_lengths()[:, None]
            counts = tf.minimum(counts, self.max_tokens - 2)
            ids = tf.pad(ids[:, : self.max_tokens - 2], [[0, 0], [1, 1]], "CONSTANT")
            place = tf.range(tf.shape(ids, tf.int64)[1])[None]
            first, last = (tf.constant(one, tf.int64) for one in self.ends)
            ids = tf.where(place == 0, first, tf.where(place <= counts, ids, -1))
            return tf.where(place == counts + 1, last, ids)

    def compute_output_spec(self, texts: Any) -> Any:
        return keras.KerasTensor((None, None), "int64")

    def _words(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """Splits texts into normalized words, and no more than can be used."""
        if self.special:  # Of two that overlap, the earlier in the text is taken.
            texts = tf.strings.regex_replace(texts, "|".join(self.special), r" \0 ")
        for number, pattern in enumerate(self.special):
            placeholder = chr(FIRST_PLACEHOLDER + number)
            texts = tf.strings.regex_replace(texts, pattern, f" {placeholder} ")
        # The space keeps a cluster from reaching into the next text.
        characters = tf.strings.unicode_split(texts + " ", "UTF-8")
        flat = characters.flat_values
        places, found = _find(self.cluster_keys, flat, LONGEST_CLUSTER)
        size = _longest(found)
        place = tf.gather(places, tf.maximum(size - 1, 0), batch_dims=1)
        points = tf.gather(self.replacements, place)
        points = tf.RaggedTensor.from_tensor(tf.cast(points, tf.int32), padding=0)
        new = tf.where(size > 0, tf.strings.unicode_encode(points, "UTF-8"), flat)
        for step in range(1, LONGEST_CLUSTER):
            new = tf.where(tf.roll(size, step, 0) > step, "", new)
        texts = tf.strings.unsorted_segment_join(
            new, characters.value_rowids(), characters.nrows()
        )
        words = tf.strings.split(texts)[:, : self.max_tokens]
        longest = self.longest_word + 1
        cut = tf.strings.substr(words.values, 0, longest, unit="UTF8_CHAR")
        return words.with_values(cut)

    def _pieces(self, characters: tf.RaggedTensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each piece's id, and the word that it is in."""
        bounds = characters.row_splits
        places, found = _find(self.piece_keys, characters.values, self.longest_piece)
        if self.greedy:
            size = tf.maximum(_longest(found), 1)
            ends = tf.range(bounds[-1]) + size
            cuts = _follow(ends, bounds[:-1], bounds)
        else:
            scores = tf.gather(self.piece_scores, places)
            unknown = [self.piece_scores[-1], *[-np.inf] * (self.longest_piece - 1)]
            scores = tf.where(found, scores, tf.stack(unknown))
            cuts = _follow(_best_starts(scores, bounds), bounds[1:], bounds)
        cells = tf.stack([cuts[:-1], cuts[1:] - cuts[:-1] - 1], 1)
        ids = tf.gather(self.piece_ids, tf.gather_nd(places, cells))
        lost = ~tf.gather_nd(found, cells)
        word = tf.gather(characters.value_rowids(), cuts[:-1])
        if self.greedy:
            # One unknown piece, or too many characters, makes the whole word unknown.
            any_lost = tf.math.segment_max(tf.cast(lost, tf.int32), word) > 0
            too_long = characters.row_lengths() > self.longest_word + 1
            lost = tf.gather(any_lost | too_long, word)
        starts_word = cuts[:-1] == tf.gather(bounds, word)
        kept = ~(lost & tf.roll(lost, 1, 0)) | starts_word
        ids = tf.where(lost, tf.constant(self.unknown, tf.int64), ids)
        return ids[kept], word[kept]


def _keys(strings: Any) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(strings, KEY_RANGE)


def _find(keys: Any, characters: tf.Tensor, longest: int) -> tuple[Any, Any]:
    """Looks up the run of each start and length in the sorted `keys`."""
    padded, size = tf.concat([characters, [" "] * longest], 0), tf.size(characters)
    # Column k holds the run of k + 1 characters, and the shorter ones are joined to it.
    shifted = tf.gather(padded, tf.range(longest)[:, None] + tf.range(size))
    wanted = _keys(tf.reshape(tf.scan(tf.add, shifted), [-1]))
    keys = keras.ops.convert_to_tensor(keys)
    places = tf.searchsorted(keys, wanted, out_type=tf.int64)
    places = tf.minimum(places, keys.shape[0] - 1)
    found = tf.gather(keys, places) == wanted
    return tuple(tf.transpose(tf.reshape(a, [longest, size])) for a in (places, found))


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


def _follow(pointers: tf.Tensor, places: tf.Tensor, bounds: tf.Tensor) -> tf.Tensor:
    """Returns the sorted `bounds`, and all that `pointers` lead to from `places`."""

    def mark(seen: Any, places: Any) -> Any:
        ones = tf.ones_like(places, tf.bool)
        return tf.tensor_scatter_nd_update(seen, places[:, None], ones)

    def advance(seen: Any, places: Any) -> tuple[Any, Any]:
        places = tf.gather(pointers, places)
        return mark(seen, places), places[~tf.gather(seen, places)]

    seen = mark(tf.zeros([bounds[-1] + 1], tf.bool), bounds)
    seen, _ = tf.while_loop(
        lambda _, places: tf.size(places) > 0,
        advance,
        (seen, places),
        (tf.TensorShape([None]),) * 2,
    )
    return tf.where(seen)[:, 0]
