"""Builds prepared data from any kind of file, as the paper's appendix E does."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

import keras_constraints as kc
from gqa.preparation.ids import ABSENT
from gqa.preparation.prepared import SPLITS, UNSEEN, Prepared, Rows
from gqa.preparation.table import QuestionTable
from gqa.text import PADDING, RESERVED, UNKNOWN

PARTNER = -1
_HELD_OUT_SHARE, _CHUNK_ROWS = 0.1, 2**20


class Settings(NamedTuple):
    max_words: int
    min_operation_count: int
    seed: int


def hold_out(
    splits: np.ndarray, images: np.ndarray, absent: list[str], seed: int, remedy: str
) -> np.ndarray:
    """Gives each absent split the training rows of a tenth of the images."""
    splits = splits.astype("int8")
    pool = np.random.default_rng(seed).permutation(np.unique(images[splits == 0]))
    count = max(round(_HELD_OUT_SHARE * len(pool)), 1)
    if len(pool) <= count * len(absent):
        raise ValueError(
            f"The training questions cover {len(pool)} image(s), too few to hold out "
            f"a split. {remedy}"
        )
    for place, name in enumerate(absent):
        chosen = pool[place * count : (place + 1) * count]
        splits[(splits == 0) & np.isin(images, chosen)] = SPLITS.index(name)
    return splits


def build(
    table: QuestionTable,
    splits: np.ndarray,
    pairs: dict[str, np.ndarray],
    min_operation_count: int,
) -> Prepared:
    """Divides the rows among the splits, with vocabularies from training data alone.

    `splits` has a position in SPLITS for each row, or PARTNER. `pairs` has the
    "equivalent" and the "entailed" pairs of rows.
    """
    equivalent, entailed = pairs["equivalent"], pairs["entailed"]
    entails = _paper_entailments(table, equivalent, entailed)
    trained = splits == SPLITS.index("train")
    members = {
        name: _members(
            splits, code, equivalent, entails if name == "train" else entailed
        )
        for code, name in enumerate(SPLITS)
    }

    # Partners are encoded in training, so their words belong to the vocabulary.
    used = np.zeros(len(table.words), bool)
    for rows in _pieces(members["train"]):
        used[table.column("tokens")[rows]] = True
    used[PADDING] = False
    texts = (word.decode() for word in table.words)
    words, word_codes = _vocabulary(texts, used, RESERVED, UNKNOWN)
    word_codes[PADDING] = PADDING

    counts = np.bincount(table.column("answers")[trained], minlength=len(table.answers))
    answers, answer_codes = _vocabulary(table.answers, counts > 0, 0, UNSEEN)

    steps = table.column("operations")[trained.repeat(table.column("operation_counts"))]
    counts = np.bincount(steps, minlength=len(table.operations))
    frequent = counts >= min_operation_count
    operations, operation_codes = _vocabulary(table.operations, frequent, 0, ABSENT)

    texts_of_rows = None if table.texts is None else np.array(table.texts, object)
    built = {}
    for name, rows in members.items():
        places = np.full(table.num_rows, ABSENT, "int32")
        places[rows] = np.arange(len(rows))
        own = splits == SPLITS.index(name)
        labels = answer_codes[table.column("answers")[rows]]
        if name == "train":
            labels[~own[rows]] = UNSEEN
        built[name] = Rows(
            ids=table.column("ids")[rows],
            images=table.column("images")[rows],
            tokens=_tokens(table.column("tokens"), rows, word_codes),
            answers=labels,
            labelled=own[rows],
            equivalent=_among(equivalent, own, places),
            entails=_among(entails, own, places),
            implied=_among(entailed[:0] if name == "train" else entailed, own, places),
            annotated=table.column("annotated")[rows],
            operations=_operation_pairs(table, operation_codes, places),
            texts=None if texts_of_rows is None else texts_of_rows[rows],
        )
    return Prepared(words, answers, operations, list(table.images), built)


def _paper_entailments(
    table: QuestionTable, equivalent: np.ndarray, entailed: np.ndarray
) -> np.ndarray:
    """Keeps the entailments that have one answer and are no equivalences."""
    classes = kc.Relations(table.num_rows, equivalent=equivalent).classes
    answers = table.column("answers")
    kept = []
    for piece in _pieces(entailed):
        first, second = piece.T
        same_answer = answers[first] == answers[second]
        kept.append(piece[same_answer & (classes[first] != classes[second])])
    return np.concatenate(kept)


def _members(splits: np.ndarray, code: int, *links: np.ndarray) -> np.ndarray:
    """Returns a split's rows, then its partners, which belong to no other split."""
    own, linked = splits == code, np.zeros(len(splits), bool)
    for pairs in links:
        for piece in _pieces(pairs):
            linked[piece[own[piece[:, 0]], 1]] = True
    partners = linked & (splits == PARTNER)
    return np.concatenate([np.flatnonzero(own), np.flatnonzero(partners)])


def _vocabulary(
    names: Iterable[str], kept: np.ndarray, first_code: int, other_code: int
) -> tuple[list[str], np.ndarray]:
    """Returns the kept names in order, and each old code's new one."""
    entries = sorted((name, code) for code, name in enumerate(names) if kept[code])
    codes = np.full(len(kept), other_code, "int32")
    codes[[code for _, code in entries]] = first_code + np.arange(len(entries))
    return [name for name, _ in entries], codes


def _tokens(tokens: np.ndarray, rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
    narrow = codes.astype(np.min_scalar_type(codes.max()))
    return np.concatenate([narrow[tokens[piece]] for piece in _pieces(rows)])


def _among(pairs: np.ndarray, own: np.ndarray, places: np.ndarray) -> np.ndarray:
    renumbered = (places[piece[own[piece[:, 0]]]] for piece in _pieces(pairs))
    return np.concatenate([piece[piece[:, 1] != ABSENT] for piece in renumbered])


def _operation_pairs(
    table: QuestionTable, codes: np.ndarray, places: np.ndarray
) -> np.ndarray:
    rows = places.repeat(table.column("operation_counts"))
    operations = codes[table.column("operations")]
    kept = (rows != ABSENT) & (operations != ABSENT)
    return np.column_stack([rows[kept], operations[kept]])


def _pieces(array: np.ndarray) -> list[np.ndarray]:
    """Cuts it into one or more pieces, which keep temporary arrays small."""
    return np.array_split(array, len(array) // _CHUNK_ROWS + 1)
