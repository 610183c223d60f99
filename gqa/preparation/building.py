"""Builds prepared data from any kind of file, as the paper's appendix E does."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

import keras_constraints as kc
from gqa.preparation.prepared import SPLITS, UNSEEN, Prepared, Rows, linked, pieces
from gqa.preparation.table import ABSENT, QuestionTable
from gqa.text import PADDING, RESERVED, UNKNOWN

PARTNER = -1
_HELD_OUT_SHARE = 0.1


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
    table: QuestionTable, splits: np.ndarray, pairs: dict, settings: Settings
) -> Prepared:
    """Divides the rows among the splits, with vocabularies from training data alone.

    `splits` has a position in SPLITS for each row, or PARTNER. `pairs` has the
    "equivalent" and the "entailed" pairs of rows.
    """
    equivalent, entailed = pairs["equivalent"], pairs["entailed"]
    entails = _paper_entailments(table, equivalent, entailed)
    trained, members = splits == SPLITS.index("train"), []
    for code in range(len(SPLITS)):
        # A split's rows come first, and then its partners, which are in no other.
        own, links = splits == code, entailed if code else entails
        partners = linked(own, equivalent, links) & (splits == PARTNER)
        members.append(np.r_[np.flatnonzero(own), np.flatnonzero(partners)])

    # Partners are encoded in training, so their words belong to the vocabulary.
    used = np.zeros(len(table.words), bool)
    for rows in pieces(members[0]):
        used[table.column("tokens")[rows]] = True
    used[PADDING] = False
    texts = (word.decode() for word in table.words)
    words, word_codes = _vocabulary(texts, used, RESERVED, UNKNOWN)
    word_codes[PADDING] = PADDING

    counts = np.bincount(table.column("answers")[trained], minlength=len(table.answers))
    answers, answer_codes = _vocabulary(table.answers, counts > 0, 0, UNSEEN)

    steps, lengths = table.column("operations"), table.column("operation_counts")
    trained_steps = steps[trained.repeat(lengths)]
    counts = np.bincount(trained_steps, minlength=len(table.operations))
    frequent = counts >= settings.min_operation_count
    operations, operation_codes = _vocabulary(table.operations, frequent, 0, ABSENT)

    word_codes = word_codes.astype(np.min_scalar_type(word_codes.max()))
    owners = np.arange(table.num_rows, dtype="int32")
    steps = np.column_stack([owners.repeat(lengths), operation_codes[steps]])
    steps = steps[steps[:, 1] != ABSENT]
    every = Rows(
        ids=table.column("ids"),
        images=table.column("images"),
        tokens=np.concatenate([word_codes[p] for p in pieces(table.column("tokens"))]),
        answers=answer_codes[table.column("answers")],
        labelled=splits != PARTNER,
        equivalent=equivalent,
        entails=entails,
        implied=entailed,
        annotated=table.column("annotated"),
        operations=steps,
        texts=None if table.texts is None else np.array(table.texts, object),
    )
    # Training sees neither its partners' answers nor the unfiltered entailments.
    known = np.where(trained, every.answers, UNSEEN)
    seen = replace(every, answers=known, implied=entailed[:0])
    if table.texts is not None:
        spelled = np.array([answer or "" for answer in table.answers], object)
        every = replace(every, answer_texts=spelled[table.column("answers")])
    built = {
        name: (every if code else seen).take(members[code], splits == code)
        for code, name in enumerate(SPLITS)
    }
    return Prepared(words, answers, operations, list(table.images), built)


def _paper_entailments(
    table: QuestionTable, equivalent: np.ndarray, entailed: np.ndarray
) -> np.ndarray:
    """Keeps the entailments that have one answer and are no equivalences."""
    classes = kc.Relations(table.num_rows, equivalent=equivalent).classes
    answers = table.column("answers")
    kept = []
    for piece in pieces(entailed):
        first, second = piece.T
        same_answer = answers[first] == answers[second]
        kept.append(piece[same_answer & (classes[first] != classes[second])])
    return np.concatenate(kept)


def _vocabulary(
    names: Iterable[str], kept: np.ndarray, first_code: int, other_code: int
) -> tuple[list[str], np.ndarray]:
    """Returns the kept names in order, and each old code's new one."""
    entries = sorted((name, code) for code, name in enumerate(names) if kept[code])
    codes = np.full(len(kept), other_code, "int32")
    codes[[code for _, code in entries]] = first_code + np.arange(len(entries))
    return [name for name, _ in entries], codes
