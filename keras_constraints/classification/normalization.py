"""Gives served texts the form in which a table's cells are read."""

import functools
import unicodedata
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

_SPACES = r"[\s\pZ\x0b\x1c-\x1f\x85]+"
# Words of these are left as they are: combining marks begin at U+0300.
_LATIN = r"[!-~\x{a1}-\x{2ff}]+"
# Unicode's later planes hold nothing that decomposes or combines.
_NUM_POINTS, _PAIR = 0x30000, 2**21


@keras.saving.register_keras_serializable("keras_constraints")
class TextNormalization(keras.Layer):
    """Applies `normalize_texts`, so that a saved model reads raw texts as tables do."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_jit = False

    def call(self, texts: Any) -> Any:
        return normalize_texts(texts)

    def compute_output_spec(self, texts: Any) -> Any:
        return keras.KerasTensor(texts.shape, "string")


@tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
def normalize_texts(texts: tf.Tensor) -> tf.Tensor:
    """Strips them, unifies newlines and no-break spaces, and applies Unicode NFC.

    TensorFlow has no operation for NFC. Bytes that are not UTF-8 are refused.
    """
    is_done = tf.strings.regex_full_match(texts, f"{_LATIN}([ \n]+{_LATIN})*")
    return tf.cond(tf.reduce_all(is_done), lambda: texts, lambda: _normalize(texts))


# Inlined, its hundreds of operations would each have to be skipped in every request.
@tf.function(autograph=False, experimental_attributes={"_noinline": True})
def _normalize(texts: tf.Tensor) -> tf.Tensor:
    for old, new in (f"^{_SPACES}|{_SPACES}$", ""), (r"\r\n?", "\n"), (r"\xa0", " "):
        texts = tf.strings.regex_replace(texts, old, new)
    with tf.device("CPU:0"):
        # A return, of which none is left, marks the start of each text.
        joined = tf.strings.reduce_join("\r" + texts) + "\r"
        points = tf.strings.unicode_decode(joined, "UTF-8", errors="strict")
        points = tf.cast(_nfc(tf.cast(points, tf.int64)), tf.int32)
        return tf.strings.split(tf.strings.unicode_encode(points, "UTF-8"), "\r")[1:-1]


def _nfc(points: tf.Tensor) -> tf.Tensor:
    """Decomposes code points, sorts the marks by their class, and composes them."""
    parts_of, class_of, composite_of = map(_look_up, _tables())

    def compose(points: Any, _: Any) -> tuple[Any, Any]:
        classes, places = class_of(points), tf.range(tf.size(points))
        count = tf.cumsum(tf.cast(classes == 0, tf.int32), exclusive=True)
        bases = tf.gather(places[classes == 0], tf.maximum(count - 1, 0))
        composites = composite_of(tf.gather(points, bases) * _PAIR + points)
        # A mark of the same class blocks those after it. A base takes one a round.
        joins = (composites > 0) & (tf.roll(classes, 1, 0) < tf.maximum(classes, 1))
        firsts = tf.math.segment_min(tf.where(joins, places, tf.int32.max), count)
        joins &= places == tf.gather(firsts, count)
        changed = bases[joins][:, None]
        points = tf.tensor_scatter_nd_update(points, changed, composites[joins])
        return points[~joins], tf.reduce_any(joins)

    parts = parts_of(points)
    parts = tf.where(parts[:, :1] > 0, parts, tf.pad(points[:, None], [[0, 0], [0, 3]]))
    points = parts[(parts > 0) | (tf.range(4) == 0)]
    classes = class_of(points)
    order = 256 * tf.cumsum(tf.cast(classes == 0, tf.int64)) + classes
    state = tf.gather(points, tf.argsort(order, stable=True)), tf.constant(True)
    return tf.while_loop(lambda _, goes_on: goes_on, compose, state)[0]


@functools.cache
def _tables() -> tuple[dict[int, Any], ...]:
    """Returns the characters' parts and classes, and what each pair composes to."""
    parts, classes, composites = {}, {}, {}
    for point, character in enumerate(map(chr, range(_NUM_POINTS))):
        if rank := unicodedata.combining(character):
            classes[point] = rank
        if (split := unicodedata.normalize("NFD", character)) != character:
            parts[point] = [*map(ord, split.ljust(4, "\0"))]
            if unicodedata.is_normalized("NFC", character):
                base = unicodedata.normalize("NFC", split[:-1])
                composites[ord(base) * _PAIR + ord(split[-1])] = point
    return parts, classes, composites


def _look_up(table: dict[int, Any]) -> Callable[[tf.Tensor], tf.Tensor]:
    """Returns a function that gives each key's value, or zeros."""
    keys = tf.constant([-1, *sorted(table)], tf.int64)
    values = np.array([table[key] for key in sorted(table)], "int64")
    rows = tf.constant(np.insert(values, 0, 0, axis=0))

    def look_up(wanted: tf.Tensor) -> tf.Tensor:
        places = tf.searchsorted(keys, wanted, "right") - 1
        return tf.gather(rows, tf.where(tf.gather(keys, places) == wanted, places, 0))

    return look_up
