"""Prepares the questions of a user's table, with their relations."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import keras_constraints as kc
from gqa.features.names import PictureNames
from gqa.formats import Question, Step
from gqa.formats.questions import QuestionSheet, in_batches, read_sheet
from gqa.outputs import warn
from gqa.preparation.building import PARTNER, Settings, build, hold_out
from gqa.preparation.prepared import SPLITS, Prepared
from gqa.preparation.table import Codes, QuestionTable


def prepare_table(
    path: Path, pairs: Path | None, settings: Settings, **options: Any
) -> tuple[Prepared, dict[str, str]]:
    """Returns the data, and what each split that the table lacks was held out by."""
    sheet = read_sheet(path, True, pairs, **options)
    # Unlike NA or NULL, "None" is a real answer to many questions.
    replace(sheet.table, none_label="None").check_labels()
    table = QuestionTable(settings.max_words)
    columns = sheet.table.texts, sheet.images, sheet.answers, sheet.table.operations
    questions = (
        Question(text, image, answer=answer, semantic=tuple(map(Step, steps or ())))
        for text, image, answer, steps in zip(*columns, strict=True)
    )
    records = zip(sheet.table.ids, questions, strict=True)
    table.extend(in_batches(records), with_links=False)
    # A picture stays in one split, however its name is spelled.
    images = Codes().encode(map(PictureNames(sheet.images).fullest, sheet.images))
    splits, held_out = _splits(sheet, images, settings.seed)
    same = np.concatenate([_equivalents(sheet, splits, n) for n in range(len(SPLITS))])
    links = {"equivalent": same, "entailed": _entailments(sheet, splits)}
    data = build(table, splits, links, settings)
    return replace(data, source="table", na_values=options["na_values"]), held_out


def _splits(
    sheet: QuestionSheet, images: np.ndarray, seed: int
) -> tuple[np.ndarray, dict[str, str]]:
    table = sheet.table
    given = ["train"] * len(table) if table.split is None else table.split
    splits = np.where(table.labelled, list(map(SPLITS.index, given)), PARTNER)
    train, _, test = (splits == code for code in range(len(SPLITS)))
    if not train.any():
        raise ValueError(f"{table.path} has no training row with an answer. Add some.")
    absent = [name for code, name in enumerate(SPLITS) if code not in splits]
    # Validation should be like the test, which may ask anew about known images.
    units, unit = images, "image"
    if test.any() and np.isin(images[test], images[train]).mean() > 0.5:
        units, unit = _classes(sheet, np.ones(len(table), bool)), "question"
    elif count := len(np.intersect1d(images[train], images[~train & table.labelled])):
        warn(
            f"{count:,} held-out image(s) also occur in training, so the scores do not "
            "tell how new images would fare."
        )
    remedy = "Add images, or assign train, validation and test in a split column."
    return hold_out(splits, units, absent, seed, remedy), dict.fromkeys(absent, unit)


def _classes(sheet: QuestionSheet, among: np.ndarray) -> np.ndarray:
    """Returns each row's class. Rows outside the mask join no others."""
    names = zip(sheet.table.groups, among, strict=True)
    pairs = sheet.table.pairs.equivalent
    return kc.Relations(
        len(among),
        groups=[name if is_kept else None for name, is_kept in names],
        equivalent=pairs[among[pairs].all(axis=1)],
    ).classes


def _equivalents(sheet: QuestionSheet, splits: np.ndarray, code: int) -> np.ndarray:
    """Links each class's first row of this split with its others, both ways."""
    own = np.flatnonzero(splits == code)
    classes = _classes(sheet, np.isin(splits, [code, PARTNER]))
    found, places = np.unique(classes[own], return_index=True)
    firsts = np.full(len(splits), -1)
    firsts[found] = own[places]
    pairs = np.column_stack([firsts[classes], np.arange(len(splits))])
    pairs = pairs[(pairs[:, 0] >= 0) & (pairs[:, 0] != pairs[:, 1])]
    return np.concatenate([pairs, pairs[:, ::-1]]).astype("int32")


def _entailments(sheet: QuestionSheet, splits: np.ndarray) -> np.ndarray:
    stated = sheet.table.pairs
    first, second = splits[stated.rules.rows].T
    usable = stated.rules.plain & ~stated.rules.excludes & (first != PARTNER)
    usable &= second != PARTNER
    if not usable.all():
        warn(
            f"{stated.path}: {(~usable).sum():,} pair(s) are left out. Only "
            "'equivalent', and 'entails' between answered questions, are used."
        )
    if (stated.confidence < 1).any():
        warn(f"{stated.path}: confidences are not used.")
    return stated.rules.rows[usable & (first == second)].astype("int32")
