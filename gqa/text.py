"""Encodes many texts at once, without making a Python object for each word.

The export repeats the rules for words in TensorFlow.
"""

import string
import unicodedata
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
# UTF-8 never holds this byte, so it can mark where each of several texts ends.
END = 0xFF
# The lone surrogate that stands for it. No decoded text holds one.
END_CHARACTER = "\udcff"


def tidy(text: str) -> str:
    """Normalizes a text as the table reader and the export do."""
    return unicodedata.normalize("NFC", text.strip().replace("\N{NO-BREAK SPACE}", " "))


def word_matrix(
    texts: Iterable[str], max_words: int, codes: Mapping[bytes, int]
) -> np.ndarray:
    """Encodes the first words of each text by `codes`, and pads them at the end."""
    text = joined(list(texts)).translate(_FOLDING)
    symbols = np.frombuffer(text, "uint8")
    breaks = symbols == END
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
    numbers = cut(text, starts[short], lengths[short], 8).view("uint64")
    distinct, inverse = np.unique(numbers, return_inverse=True)
    words = distinct.view("S8").tolist()
    found[short] = np.fromiter(map(codes.__getitem__, words), "int32")[inverse]
    others = zip(starts[~short].tolist(), ends[~short].tolist(), strict=True)
    found[~short] = [codes[text[start:end]] for start, end in others]
    return found


def as_bytes(ids: Iterable[str]) -> np.ndarray:
    text = joined(list(ids))
    ends = np.flatnonzero(np.frombuffer(text, "uint8") == END)
    lengths = np.diff(ends, prepend=-1) - 1
    return cut(text, ends - lengths, lengths, lengths.max(initial=1))


def joined(texts: list[str]) -> bytes:
    """Joins the texts in UTF-8, each followed by END."""
    text = END_CHARACTER.join(texts) + END_CHARACTER * bool(texts)
    return text.encode(errors="surrogateescape")


def cut(text: bytes, starts: np.ndarray, lengths: np.ndarray, width: int) -> np.ndarray:
    """Returns the pieces as an array of bytes of this width, which drops the rest."""
    windows = np.ndarray(len(text) + 1, f"S{width}", text + bytes(width), strides=1)
    pieces = windows[starts]
    pieces.view("uint8").reshape(-1, width)[:] *= np.arange(width) < lengths[:, None]
    return pieces
