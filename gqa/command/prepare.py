"""Reads questions and their relations into one file for training.

A split that has no file is held out from the training images, a tenth of them.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from gqa.command import options
from gqa.command.options import add_count, add_path, refuse
from gqa.formats.json_files import locate
from gqa.formats.tables import is_table
from gqa.formats.vqa import is_vqa
from gqa.outputs import reserve_file, warn
from gqa.preparation.building import build
from gqa.preparation.collecting import all_files, collect
from gqa.preparation.from_table import collect_table
from gqa.preparation.from_vqa import prepare_vqa
from gqa.preparation.prepared import SPLITS, UNSEEN, Prepared, Rows, write_prepared

# The official name, then LXMERT's.
_NAMES_IN_FOLDER = {
    "train": ("train_balanced_questions.json", "train.json"),
    "validation": ("val_balanced_questions.json", "valid.json"),
    "test": ("testdev_balanced_questions.json", "testdev.json"),
}
_VQA_TIERS = {"train": "train2014", "validation": "val2014"}
_VQA_NAMES = (
    "[!.]*Ended_mscoco_{}_questions.json",
    "[!.]*_{}_annotations.json",
    "[!.]*_{}_complementary_pairs.json",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = (
        "the unzipped questions: its train, val and testdev become the splits. Or a "
        "table with the columns image, question and answer"
    )
    add_path(parser, "folder FOLDER|TABLE", text, nargs="?")
    add_path(parser, "--out FILE", required=True)
    text = (
        "question files or folders of shards; for the VQA data set, its questions, "
        "annotations and any complementary pairs"
    )
    for split in SPLITS:
        add_path(parser, f"--{split} PATH...", text, action="extend")
    text = 'where to find partners, apart from the "all" files beside "balanced" ones'
    add_path(parser, "--all PATH...", text, action="extend")
    text = "how often an operation must occur in training"
    add_count(parser, "--min-operation-count", 1000, text)
    add_count(parser, "--max-words", 14, "where questions are cut")
    add_count(parser, "--seed", 0, "chooses held-out images", least=0)
    options.add_overwrite(parser)
    table = options.add_table_options(parser)
    add_path(table, "--pairs FILE", "has columns first, second, relation")


def run(args: argparse.Namespace) -> None:
    has_table = args.folder and is_table(args.folder)
    prepared, held_out = (_from_table if has_table else _from_json)(args)
    if not prepared.operations and prepared.splits["train"].annotated.any():
        warn(
            f"No operation occurs {args.min_operation_count:,} times in training. "
            "Lower --min-operation-count to train with operations."
        )
    print(*_summary(prepared, held_out), f"Wrote {args.out}", sep="\n")


def _from_table(args: argparse.Namespace) -> tuple[Prepared, dict[str, str]]:
    refuse(args, [*SPLITS, "all"], "is not for a table. Give that a split column.")
    path, reading = args.folder, options.table_options(args, [args.folder])
    with reserve_file(args.out, args.overwrite, [path, args.pairs or path]):
        found, held_out = collect_table(
            path, args.pairs, args.max_words, args.seed, **reading
        )
        prepared = build(found, args.min_operation_count)
        prepared = replace(prepared, source="table", na_values=reading["na_values"])
        write_prepared(args.out, prepared)
    return prepared, held_out


def _from_json(args: argparse.Namespace) -> tuple[Prepared, dict[str, str]]:
    sources = {split: _sources(args, split) for split in SPLITS}
    if not sources["train"]:
        place = f"{args.folder} has no {_NAMES_IN_FOLDER['train'][0]}. "
        raise ValueError(
            f"{place if args.folder else ''}Give the folder of the official question "
            "files or a table, or name a file with --train."
        )
    partners = args.all or []
    inputs = [path for paths in sources.values() for path in paths]
    for path in filter(is_table, inputs):
        raise ValueError(f"{path} is a table. Give it alone, as `prepare {path}`.")
    refuse(args, ["pairs", *options.TABLE_OPTIONS], "is only for a table.")
    with reserve_file(args.out, args.overwrite, inputs + all_files(partners, inputs)):
        if is_vqa(inputs[0]):
            prepared = prepare_vqa(sources, args.max_words, args.seed)
        else:
            collection = collect(sources, partners, args.max_words, args.seed)
            prepared = build(collection, args.min_operation_count)
        write_prepared(args.out, prepared)
    return prepared, {split: "image" for split in SPLITS if not sources[split]}


def _sources(args: argparse.Namespace, split: str) -> list[Path]:
    if getattr(args, split) or args.folder is None:
        return getattr(args, split) or []
    if not args.folder.is_dir():
        raise ValueError(
            f"{args.folder} is not a folder or a table. Check the path, or name JSON "
            "files with --train."
        )
    if tier := _VQA_TIERS.get(split):
        patterns = (pattern.format(tier) for pattern in _VQA_NAMES)
        if paths := [p for name in patterns for p in sorted(args.folder.glob(name))]:
            return paths
    found = (locate(args.folder / name) for name in _NAMES_IN_FOLDER[split])
    return [path for path in found if path][:1]


def _summary(prepared: Prepared, held_out: dict[str, str]) -> Iterator[str]:
    yield (
        f"{'split':<10} {'questions':>10} {'images':>8} {'partners':>10} "
        f"{'equivalent':>10} {'entails':>10} {'unseen answers':>14}"
    )
    for name, rows in prepared.splits.items():
        own = rows.labelled
        yield (
            f"{name:<10} {own.sum():>10,} {len(np.unique(rows.images)):>8,} "
            f"{(~own).sum():>10,} {len(rows.equivalent):>10,} "
            f"{len(rows.entails):>10,} {(rows.answers[own] == UNSEEN).sum():>14,}"
            + (f"  (held out by {held_out[name]})" if name in held_out else "")
        )
    yield (
        f"Vocabularies: {len(prepared.words):,} words, {len(prepared.answers):,} "
        f"answers, {len(prepared.operations):,} operations"
    )
    train, *others = prepared.splits.values()
    sizes = [len(r.complements) for r in (train, *others) if r.complements is not None]
    if any(sizes):
        counts = ", ".join(f"{size:,}" for size in sizes)
        yield f"Complementary pairs within each split: {counts}"
    commonest = np.bincount(train.answers[train.answers != UNSEEN]).argmax()
    validation, test = (_score_of(commonest, rows) for rows in others)
    yield (
        f"Always answering {prepared.answers[commonest]!a} scores {validation:.2%} "
        f"on validation and {test:.2%} on test"
    )


def _score_of(answer: np.intp, rows: Rows) -> float:
    if rows.credits is None:
        return np.mean(rows.answers[rows.labelled] == answer)
    return rows.credits[rows.credited == answer].sum() / len(rows.ids)
