"""Applies the paper's appendix E, and builds vocabularies from training data alone."""

from collections.abc import Iterable

import numpy as np

import keras_constraints as kc
from gqa.preparation.collecting import PARTNER, Collection
from gqa.preparation.ids import ABSENT
from gqa.preparation.prepared import SPLITS, UNSEEN, Prepared, Rows
from gqa.text import PADDING, RESERVED, UNKNOWN

_CHUNK_ROWS = 2**20


def build(collection: Collection, min_operation_count: int) -> Prepared:
    table = collection.table
    entails = _paper_entailments(collection)
    trained = collection.splits == SPLITS.index("train")
    members = {name: _members(collection, entails, name) for name in SPLITS}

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
    splits = {}
    for name, rows in members.items():
        places = np.full(table.num_rows, ABSENT, "int32")
        places[rows] = np.arange(len(rows))
        own = collection.splits == SPLITS.index(name)
        labels = answer_codes[table.column("answers")[rows]]
        implied = collection.pairs["entailed"]
        if name == "train":
            labels[~own[rows]], implied = UNSEEN, implied[:0]
        splits[name] = Rows(
            ids=table.column("ids")[rows],
            images=table.column("images")[rows],
            tokens=_tokens(table.column("tokens"), rows, word_codes),
            answers=labels,
            labelled=own[rows],
            equivalent=_among(collection.pairs["equivalent"], own, places),
            entails=_among(entails, own, places),
            implied=_among(implied, own, places),
            annotated=table.column("annotated")[rows],
            operations=_operation_pairs(collection, operation_codes, places),
            texts=None if texts_of_rows is None else texts_of_rows[rows],
        )
    return Prepared(words, answers, operations, list(table.images), splits)


def _paper_entailments(collection: Collection) -> np.ndarray:
    """Keeps the entailments that have one answer and are no equivalences."""
    table, pairs = collection.table, collection.pairs
    classes = kc.Relations(table.num_rows, equivalent=pairs["equivalent"]).classes
    answers = table.column("answers")
    kept = []
    for piece in _pieces(pairs["entailed"]):
        first, second = piece.T
        same_answer = answers[first] == answers[second]
        kept.append(piece[same_answer & (classes[first] != classes[second])])
    return np.concatenate(kept)


def _members(collection: Collection, entails: np.ndarray, name: str) -> np.ndarray:
    """Returns a split's rows, then its partners, which belong to no other split."""
    own = collection.splits == SPLITS.index(name)
    entailed = entails if name == "train" else collection.pairs["entailed"]
    linked = np.zeros(len(own), bool)
    for pairs in (collection.pairs["equivalent"], entailed):
        for piece in _pieces(pairs):
            linked[piece[own[piece[:, 0]], 1]] = True
    partners = linked & (collection.splits == PARTNER)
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
    collection: Collection, codes: np.ndarray, places: np.ndarray
) -> np.ndarray:
    rows = places.repeat(collection.table.column("operation_counts"))
    operations = codes[collection.table.column("operations")]
    kept = (rows != ABSENT) & (operations != ABSENT)
    return np.column_stack([rows[kept], operations[kept]])


def _pieces(array: np.ndarray) -> list[np.ndarray]:
    """Cuts it into one or more pieces, which keep temporary arrays small."""
    return np.array_split(array, len(array) // _CHUNK_ROWS + 1)
