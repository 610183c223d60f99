"""The default text encoder's first layer: a weighted bag of character n-grams."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from keras_constraints import keras_internals

# Saved models depend on how texts become keys. To change that, add a new layer.
LONGEST_NGRAM, MAX_CHARACTERS, KEY_RANGE = 5, 4000, 2**62
_BATCH_SIZE, _VOCABULARY_TEXTS = 512, 50_000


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
        self.supports_jit = False
        self.built = True

    def set_vocabulary(self, keys: np.ndarray, rarity: np.ndarray) -> None:
        self.keys.assign(keys)
        self.rarity.assign(rarity)

    def call(self, texts: Any, training: bool | None = None) -> Any:
        if keras_internals.is_exporting_onnx():
            # The converter would only log that, and write an invalid file.
            raise ValueError(
                "ONNX lacks the string operations of `text_encoder`. Export the model "
                'with format="tf_saved_model".'
            )
        size = tf.size(texts, tf.int64)
        # Under op determinism, a GPU refuses the counting inside ragged operations.
        with tf.device("CPU:0"):
            rows, columns, counts = self._count_ngrams(texts)
        rarity = tf.gather(ops.cast(self.rarity, "float32"), columns)
        values = (1 + tf.math.log(tf.cast(counts, tf.float32))) * rarity
        squares = tf.math.unsorted_segment_sum(tf.square(values), rows, size)
        values *= tf.math.rsqrt(tf.gather(squares, rows))
        if training:
            values = keras.random.dropout(values, self.dropout, seed=self.seeds)
        kernel = ops.convert_to_tensor(self.kernel, "float32")
        if tf.config.get_visible_devices("GPU"):
            # It refuses the sparse product too, which is the faster way on a CPU.
            terms = tf.gather(kernel, columns) * values[:, None]
            product = tf.math.unsorted_segment_sum(terms, rows, size)
        else:
            cells, shape = tf.stack([rows, columns], 1), [size, self.num_ngrams]
            bags = tf.SparseTensor(cells, values, shape)
            product = tf.sparse.sparse_dense_matmul(bags, kernel)
        return tf.ensure_shape(tf.cast(product, self.compute_dtype), (None, self.width))

    def compute_output_spec(self, texts: Any, training: Any = None) -> Any:
        return keras.KerasTensor((None, self.width), self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("num_ngrams", "width", "dropout")}
        return {**super().get_config(), **own}

    def _count_ngrams(self, texts: Any) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Each known n-gram of each text: its row, its column and its count."""
        rows, keys = ngram_keys(texts)
        columns = tf.searchsorted(self.keys, keys, out_type=tf.int64)
        columns = tf.minimum(columns, self.num_ngrams - 1)
        known = tf.gather(self.keys, columns) == keys
        cells, _, counts = tf.unique_with_counts(
            (rows * self.num_ngrams + columns)[known]
        )
        return cells // self.num_ngrams, cells % self.num_ngrams, counts


def ngram_keys(texts: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """Each n-gram within a word, as its text's position and a 62-bit fingerprint."""
    texts = tf.strings.substr(
        tf.reshape(texts, [-1]), 0, MAX_CHARACTERS, unit="UTF8_CHAR"
    )
    texts = tf.strings.lower(texts, "utf-8")
    words = tf.strings.split(
        tf.strings.regex_replace(texts, r"[\pZ\pC]|(\pP)", r" \1 ")
    )
    characters = tf.strings.unicode_split(" " + words.flat_values + " ", "UTF-8")
    ngrams = tf.strings.ngrams(characters, list(range(1, LONGEST_NGRAM + 1)), "")
    rows = tf.gather(words.value_rowids(), ngrams.value_rowids())
    return rows, tf.strings.to_hash_bucket_fast(ngrams.flat_values, KEY_RANGE)


def learn_vocabulary(texts: Sequence[str], limit: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted keys of the n-grams in most texts, and how rare each one is."""
    texts = texts[:: len(texts) // _VOCABULARY_TEXTS + 1]
    found = [np.zeros(0, "int64")]
    for start in range(0, len(texts), _BATCH_SIZE):
        with tf.device("CPU:0"):
            rows, keys = ngram_keys(tf.constant(texts[start : start + _BATCH_SIZE]))
        distinct, numbers = np.unique(keys, return_inverse=True)
        cells = np.unique(numbers * _BATCH_SIZE + rows.numpy())
        found.append(distinct[cells // _BATCH_SIZE])
    keys, counts = np.unique(np.concatenate(found), return_counts=True)
    kept = np.sort(np.argsort(-counts, kind="stable")[:limit])
    # The root spares frequent words: in a short text, "who" or "when" may decide.
    return keys[kept], np.sqrt(1 + np.log((1 + len(texts)) / (1 + counts[kept])))
