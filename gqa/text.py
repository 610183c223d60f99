"""Cuts questions into words. The export repeats these rules in TensorFlow."""

import itertools
import string
from collections.abc import Iterable, Mapping

import numpy as np

PADDING, UNKNOWN = 0, 1
# The number of token ids that come before the vocabulary's.
RESERVED = 2
# Bytes that separate words: controls, the space and ASCII punctuation.
SEPARATORS = bytes([*range(33), *string.punctuation.encode(), 127])

_FOLDING = bytes.maketrans(
    string.ascii_uppercase.encode() + SEPARATORS,
    string.ascii_lowercase.encode() + b" " * len(SEPARATORS),
)


def word_matrix(
    texts: Iterable[str], max_words: int, codes: Mapping[bytes, int]
) -> np.ndarray:
    """`codes[word]` for the first words of each text, padded at the end."""
    sentences = [
        text.encode().translate(_FOLDING).split()[:max_words] for text in texts
    ]
    lengths = np.fromiter(map(len, sentences), "int32")
    matrix = np.full((len(sentences), max_words), PADDING, "int32")
    words = itertools.chain.from_iterable(sentences)
    filled = np.arange(max_words) < lengths[:, None]
    matrix[filled] = np.fromiter(map(codes.__getitem__, words), "int32")
    return matrix
