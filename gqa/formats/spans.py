"""Cuts pieces out of a text without making a Python object for each."""

import numpy as np

# UTF-8 never holds this byte, so it can mark where each of several texts ends.
END = 0xFF
# The lone surrogate that stands for it. No decoded text holds one.
END_CHARACTER = "\udcff"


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
