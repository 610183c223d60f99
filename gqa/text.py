"""Cuts questions into words. The export repeats these rules in TensorFlow."""

import string
import unicodedata
from collections.abc import Iterable, Mapping

import numpy as np

from gqa.formats import spans

PADDING, UNKNOWN = 0, 1
# The number of token ids that come before the vocabulary's.
RESERVED = 2
# Bytes that separate words: controls, the space and ASCII punctuation.
SEPARATORS = bytes([*range(33), *string.punctuation.encode(), 127])

_FOLDING = bytes.maketrans(
    string.ascii_uppercase.encode() + SEPARATORS,
    string.ascii_lowercase.encode() + b" " * len(SEPARATORS),
)


def tidy(text: str) -> str:
    """Returns it as a table's cell is read, and as the export reads it."""
    return unicodedata.normalize("NFC", text.strip().replace("\N{NO-BREAK SPACE}", " "))


def word_matrix(
    texts: Iterable[str], max_words: int, codes: Mapping[bytes, int]
) -> np.ndarray:
    """Encodes the first words of each text by `codes`, and pads them at the end."""
    text = spans.joined(list(texts)).translate(_FOLDING)
    symbols = np.frombuffer(text, "uint8")
    breaks = symbols == spans.END
    letters = ~breaks & (symbols != ord(" "))
    starts, ends = np.flatnonzero(np.diff(letters, prepend=False)).reshape(-1, 2).T
    totals = np.searchsorted(starts, np.flatnonzero(breaks))
    counts = np.diff(totals, prepend=0)
    kept = np.arange(len(starts)) - (totals - counts).repeat(counts) < max_words
    matrix = np.full((len(counts), max_words), PADDING, "int32")
    filled = np.arange(max_words) < counts[:, None]
    matrix[filled] = _look_up(text, starts[kept], ends[kept], codes)
    return matrix


def _look_up(
    text: bytes, starts: np.ndarray, ends: np.ndarray, codes: Mapping[bytes, int]
) -> np.ndarray:
    found, lengths = np.empty(len(starts), "int32"), ends - starts
    # Most words fit in one number, so that each distinct one is looked up once.
    short = lengths <= 8
    numbers = spans.cut(text, starts[short], lengths[short], 8).view("uint64")
    distinct, inverse = np.unique(numbers, return_inverse=True)
    words = distinct.view("S8").tolist()
    found[short] = np.fromiter(map(codes.__getitem__, words), "int32")[inverse]
    others = zip(starts[~short].tolist(), ends[~short].tolist(), strict=True)
    found[~short] = [codes[text[start:end]] for start, end in others]
    return found
