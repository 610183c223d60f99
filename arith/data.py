"""Generates every instance of the task, its equivalence classes and the splits."""

import itertools
from functools import cache, partial
from typing import NamedTuple

import numpy as np

import keras_constraints as kc
from keras_constraints.experiments import Split

DIGITS = np.arange(-9, 10)
MAX_LENGTH = 3
# Token 0 pads a short sequence on the left.
TOKENS = ["", *(f"{digit:+d}" for digit in DIGITS), *(f"*{digit}" for digit in DIGITS)]
HELD_OUT = 20_000
_NUM_SEQUENCES = sum((len(TOKENS) - 1) ** n for n in range(1, MAX_LENGTH + 1))
MAX_EXAMPLES = _NUM_SEQUENCES * len(DIGITS) - 2 * HELD_OUT


class Sequences(NamedTuple):
    """Every sequence of one to three operations. Each computes `slope * x + offset`."""

    tokens: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray
    classes: np.ndarray


@cache
def all_sequences() -> Sequences:
    operations, lengths = range(1, len(TOKENS)), range(1, MAX_LENGTH + 1)
    rows = (row for n in lengths for row in itertools.product(operations, repeat=n))
    tokens = np.array([(0,) * (MAX_LENGTH - len(row)) + row for row in rows], "int32")
    factors = np.concatenate([np.ones(1 + len(DIGITS), int), DIGITS])
    summands = np.concatenate([[0], DIGITS, np.zeros(len(DIGITS), int)])
    slopes, offsets = np.ones(len(tokens), int), np.zeros(len(tokens), int)
    for column in tokens.T:
        slopes = slopes * factors[column]
        offsets = offsets * factors[column] + summands[column]
    functions = np.column_stack([slopes, offsets])
    classes = np.unique(functions, axis=0, return_inverse=True)[1].ravel()
    return Sequences(tokens, slopes, offsets, classes)


def make_splits(examples: int, annotated: float = 1.0) -> tuple[Split, Split, Split]:
    """Makes train, validation and test. The last two are the same for every call.

    A smaller training set is part of a larger. `annotated` is the share of its
    sequences whose class is given.
    """
    count, random = _NUM_SEQUENCES, np.random.default_rng(0)
    order = random.permutation(count * len(DIGITS))
    validation, test, rest = np.split(order, [HELD_OUT, 2 * HELD_OUT])
    train, everything = rest[:examples], np.ones(count, bool)
    known = random.random(count) < annotated
    split = partial(_split, seen=np.isin(np.arange(count), train // len(DIGITS)))
    return split(train, known), split(validation, everything), split(test, everything)


def _split(instances: np.ndarray, annotated: np.ndarray, seen: np.ndarray) -> Split:
    """Makes a split, with relations among its instances. Masks span all sequences."""
    sequences = all_sequences()
    numbers, positions = np.divmod(instances, len(DIGITS))
    digits, tokens = DIGITS[positions], sequences.tokens[numbers]
    results = sequences.slopes[numbers] * digits + sequences.offsets[numbers]
    groups = np.where(annotated[numbers], sequences.classes[numbers], np.nan)
    x = {"operations": tokens, "digit": digits.astype("int32")}
    y, subsets = results.astype("float32")[:, None], {"unseen": ~seen[numbers]}
    relations = kc.Relations(len(instances), groups=groups)
    texts = [" ".join(TOKENS[t] for t in row if t) for row in tokens.tolist()]
    return Split(x=x, y=y, relations=relations, texts=texts, subsets=subsets)
