"""The default text encoder's first layer: a weighted bag of character n-grams."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops
from scipy import sparse

from keras_constraints import keras_internals
from keras_constraints.pretrained.tokenizer import decode, encode, owners

# Saved models depend on how texts become keys. To change that, add a new layer.
LONGEST_NGRAM, MAX_CHARACTERS, KEY_RANGE = 5, 4000, 2**62
MAX_NGRAMS, _BATCH_SIZE, _VOCABULARY_TEXTS = 30_000, 2048, 50_000
# Each takes up to 40 bytes.
_REMEMBERED_CHARACTERS = 4_000_000
_TEXTS, _INTEGERS = tf.TensorSpec([None], tf.string), tf.TensorSpec([None], tf.int64)
_ENDS = "left", "right"


@keras.saving.register_keras_serializable("keras_constraints")
class NgramBag(keras.Layer):
    """Multiplies a text's TF-IDF vector of character n-grams by a learned matrix.

    Characters need no tokenizer, so any script works, with or without spaces. Only
    stock TensorFlow operations are used, so an export needs nothing else.

    Args:
        num_ngrams: The size of the vocabulary, which `set_vocabulary` fills.
        width: The size of the output.
        dropout: The share of a text's n-grams that training hides.
    """

    def __init__(self, num_ngrams: int, width: int, dropout: float, **kwargs: Any):
        super().__init__(**kwargs)
        self.num_ngrams, self.width, self.dropout = num_ngrams, width, dropout
        # The sums are in float32 under any policy, so no weight is cast down.
        fixed = {"initializer": "zeros", "trainable": False, "autocast": False}
        self.keys = self.add_weight((num_ngrams,), dtype="int64", name="keys", **fixed)
        self.rarity = self.add_weight((num_ngrams,), name="rarity", **fixed)
        start = keras.initializers.RandomNormal(stddev=0.01)
        self.kernel = self.add_weight(
            (num_ngrams, width), start, autocast=False, name="kernel"
        )
        self.seeds = keras.random.SeedGenerator()
        self._count_in_training: Callable[..., Any] | None = None
        self.supports_jit = False
        self.built = True

    def set_vocabulary(self, keys: np.ndarray, rarity: np.ndarray) -> None:
        self.keys.assign(keys)
        self.rarity.assign(rarity)

    def remember(self, texts: Sequence[str]) -> None:
        """Counts their n-grams now, instead of in each epoch. This is not saved."""
        if sum(map(len, texts)) <= _REMEMBERED_CHARACTERS:
            keys = ops.convert_to_tensor(self.keys.numpy())
            self._count_in_training = _cached_counter(texts, keys)

    def call(self, texts: Any, training: bool | None = None) -> Any:
        if keras_internals.is_exporting_onnx():
            # The converter would only log that, and write an invalid file.
            raise ValueError(
                "ONNX lacks the string operations of `text_encoder`. Export the model "
                'with format="tf_saved_model".'
            )
        texts, size = tf.reshape(texts, [-1]), tf.size(texts, tf.int64)
        keys = ops.convert_to_tensor(self.keys)
        rarity = ops.cast(self.rarity, "float32")
        kernel = tf.convert_to_tensor(ops.convert_to_tensor(self.kernel, "float32"))
        has_gpu = tf.config.get_visible_devices("GPU")
        if not (training or has_gpu):
            return tf.cast(_served(texts, keys, rarity, kernel), self.compute_dtype)
        count = self._count_in_training if training else None
        rows, columns, values = tf_idf(texts, keys, rarity, count)
        if training:
            values = keras.random.dropout(values, self.dropout, seed=self.seeds)
        if has_gpu:
            # Under op determinism it refuses the sparse product.
            terms = tf.gather(kernel, columns) * values[:, None]
            product = tf.math.unsorted_segment_sum(terms, rows, size)
        else:
            # With a spare row, since a matrix without rows crashes the process.
            shape = tf.stack([size + 1, self.num_ngrams])
            cells = tf.stack([rows, columns], 1)
            product = _csr_product(cells, values, shape, kernel)[:-1]
        return tf.ensure_shape(tf.cast(product, self.compute_dtype), (None, self.width))

    def compute_output_spec(self, texts: Any, training: Any = None) -> Any:
        return keras.KerasTensor((None, self.width), self.compute_dtype)


def tf_idf(
    texts: tf.Tensor, keys: Any, rarity: Any, count: Callable[..., Any] | None = None
) -> tuple[tf.Tensor, ...]:
    """Returns the rows, columns and values of the texts' vectors of length 1."""
    rows, columns, counts = (count or _count_ngrams)(texts, keys)
    values = _weights(counts, columns, rarity)
    squares = tf.math.unsorted_segment_sum(tf.square(values), rows, tf.size(texts))
    return rows, columns, values * tf.math.rsqrt(tf.gather(squares, rows))


def _weights(counts: tf.Tensor, columns: tf.Tensor, rarity: Any) -> tf.Tensor:
    return (1 + tf.math.log(tf.cast(counts, tf.float32))) * tf.gather(rarity, columns)


def _served(texts: tf.Tensor, keys: Any, rarity: Any, kernel: Any) -> tf.Tensor:
    """Multiplies `tf_idf` by `kernel` in common operations, as an export needs."""
    rows, columns, counts = _count_ngrams(texts, keys)
    # Texts share most of their n-grams, so each is weighted once for each count.
    cells, places = tf.unique(tf.cast(counts, tf.int64) * kernel.shape[0] + columns)
    counts, columns = cells // kernel.shape[0], cells % kernel.shape[0]
    values = _weights(counts, columns, rarity)[:, None]
    # Reshaping keeps the gradient dense, as training's is.
    vectors = tf.gather(tf.reshape(kernel, kernel.shape), columns)
    sums, squares = (
        tf.sparse.segment_sum(terms, places, rows, num_segments=tf.size(texts))
        for terms in (vectors * values, tf.square(values))
    )
    return tf.math.divide_no_nan(sums, tf.sqrt(squares))


def learn_vocabulary(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sorted keys of the n-grams in most texts, and each one's rarity."""
    texts = texts[:: len(texts) // _VOCABULARY_TEXTS + 1]
    found, counted = [np.zeros(0, "int64")], [np.zeros(0, "int64")]
    for start in range(0, len(texts), _BATCH_SIZE):
        batch = tf.reshape(tf.constant(texts[start : start + _BATCH_SIZE]), [-1])
        rows, words, sources, keys = (part.numpy() for part in _ngrams_of_words(batch))
        if len(keys):
            distinct, columns = np.unique(keys, return_inverse=True)
            by_text = _matrix(rows, words) @ _matrix(sources, columns)
            found.append(distinct)
            counted.append(np.bincount(by_text.indices))
    keys, places = np.unique(np.concatenate(found), return_inverse=True)
    counts = np.bincount(places, np.concatenate(counted))
    if not len(keys):
        raise ValueError("Every one of the texts is empty. Pass the training texts.")
    kept = np.sort(np.argsort(-counts, kind="stable")[:MAX_NGRAMS])
    # The root spares frequent words: in a short text, "who" or "when" may decide.
    return keys[kept], np.sqrt(1 + np.log((1 + len(texts)) / (1 + counts[kept])))


# These are traced once, for all of the graphs that use them. They stay on the CPU:
# under op determinism, a GPU refuses the counting inside ragged operations.
@tf.function(input_signature=[_TEXTS], autograph=False)
def _ngrams_of_words(texts: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """Cuts each distinct word into n-grams, once.

    Returns:
        For each word of the texts, its row and its number among the distinct words.
        Then for each n-gram, its word's number and a 62-bit fingerprint.
    """
    with tf.device("CPU:0"):
        texts = tf.strings.substr(texts, 0, MAX_CHARACTERS, unit="UTF8_CHAR")
        texts = tf.strings.lower(texts, "utf-8")
        texts = tf.strings.regex_replace(texts, r"[\pZ\pC]|(\pP)", r" \1 ")
        cells, words, _ = tf.raw_ops.StringSplitV2(input=texts, sep="")
        distinct, numbers = tf.unique(words, tf.int64)
        bounds, points = decode(" " + distinct + " ")
        characters = encode(points, tf.range(bounds[-1] + 1))
        characters = tf.RaggedTensor.from_row_splits(characters, bounds, validate=False)
        ngrams = tf.strings.ngrams(characters, list(range(1, LONGEST_NGRAM + 1)), "")
        keys = tf.strings.to_hash_bucket_fast(ngrams.values, KEY_RANGE)
        return cells[:, 0], numbers, owners(ngrams.row_splits), keys


@tf.function(input_signature=[_TEXTS, _INTEGERS], autograph=False)
def _count_ngrams(texts: tf.Tensor, vocabulary: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """Returns the row, column and count of each known n-gram of each text."""
    rows, words, sources, keys = _ngrams_of_words(texts)
    with tf.device("CPU:0"):
        size = tf.size(vocabulary, tf.int64)
        columns = tf.searchsorted(vocabulary, keys, out_type=tf.int64)
        columns = tf.minimum(columns, size - 1)
        known = tf.where(tf.gather(vocabulary, columns) == keys)[:, 0]
        sources, columns = tf.gather(sources, known), tf.gather(columns, known)
        spans = tf.ragged.range(
            *(tf.searchsorted(sources, words, end, tf.int64) for end in _ENDS)
        )
        rows = tf.gather(rows, owners(spans.row_splits))
        cells = rows * size + tf.gather(columns, spans.flat_values)
        cells, _, counts = tf.unique_with_counts(cells)
        return cells // size, cells % size, counts


def _cached_counter(known: Sequence[str], keys: tf.Tensor) -> Callable[..., Any]:
    """Returns a `_count_ngrams` that looks up the `known` texts, counted here once."""
    with tf.device("CPU:0"):
        given = tf.reshape(tf.constant(known), [-1])
        hashes = tf.strings.to_hash_bucket_fast(given, KEY_RANGE)
        distinct, firsts = np.unique(hashes, return_index=True)
        fingerprints, sizes, entries = tf.constant(distinct), [], []
        for start in range(0, len(firsts), _BATCH_SIZE):
            batch = tf.gather(given, firsts[start : start + _BATCH_SIZE])
            rows, *columns_and_counts = _count_ngrams(batch, keys)
            sizes.append(np.bincount(rows, minlength=len(batch)))
            entries.append(np.stack(columns_and_counts, 1, dtype="int32"))
        starts = np.concatenate([[0], *sizes]).cumsum()
        by_text = tf.RaggedTensor.from_row_splits(np.concatenate(entries), starts)

    def count(texts: tf.Tensor, vocabulary: tf.Tensor) -> tuple[tf.Tensor, ...]:
        def recall() -> tuple[tf.Tensor, ...]:
            found = tf.gather(by_text, places)
            columns, counts = tf.unstack(found.values, 2, axis=1)
            return found.value_rowids(), tf.cast(columns, tf.int64), counts

        with tf.device("CPU:0"):
            wanted = tf.strings.to_hash_bucket_fast(texts, KEY_RANGE)
            places = tf.searchsorted(fingerprints[:-1], wanted)
            has_texts = tf.reduce_all(tf.gather(fingerprints, places) == wanted)
            # Loading weights may have replaced the vocabulary.
            is_valid = has_texts & tf.reduce_all(vocabulary == keys)
            return tf.cond(is_valid, recall, lambda: _count_ngrams(texts, vocabulary))

    return count


@tf.custom_gradient
def _csr_product(
    cells: tf.Tensor, values: tf.Tensor, shape: tf.Tensor, kernel: tf.Tensor
) -> tuple[tf.Tensor, Callable[[tf.Tensor], Any]]:
    """Multiplies a sparse matrix by `kernel`, with a much faster gradient."""
    raw = tf.raw_ops
    bags = raw.SparseTensorToCSRSparseMatrix(
        indices=cells, values=values, dense_shape=shape
    )

    def gradient(upstream: tf.Tensor) -> Any:
        transposed = raw.SparseMatrixTranspose(input=bags, type=tf.float32)
        return None, None, None, raw.SparseMatrixMatMul(a=transposed, b=upstream)

    return raw.SparseMatrixMatMul(a=bags, b=kernel), gradient


def _matrix(rows: np.ndarray, columns: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)))
