"""`prepare`: question files to one compact file for training."""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gqa.command.options import add_overwrite, at_least
from gqa.formats.json_files import locate
from gqa.outputs import reserve_file
from gqa.preparation.building import build
from gqa.preparation.collecting import all_files, collect
from gqa.preparation.prepared import SPLITS, UNSEEN, Prepared, write_prepared

# The official name, then LXMERT's.
_NAMES_IN_FOLDER = {
    "train": ("train_balanced_questions.json", "train.json"),
    "validation": ("val_balanced_questions.json", "valid.json"),
    "test": ("testdev_balanced_questions.json", "testdev.json"),
}


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "prepare",
        help="turn question files into training data",
        description="Reads questions and their relations into one file. A split "
        "that has no file is held out from the training images, a tenth of them.",
    )
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        metavar="FOLDER",
        help="the unzipped questions: its train, val and testdev become the splits",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="FILE")
    paths = {"type": Path, "nargs": "+", "action": "extend", "metavar": "PATH"}
    for split in SPLITS:
        parser.add_argument(
            f"--{split}", **paths, help="question files or folders of shards"
        )
    parser.add_argument(
        "--all",
        **paths,
        help='where else to find partners; an "all" file that lies beside its '
        '"balanced" file is found anyway',
    )
    parser.add_argument(
        "--min-operation-count",
        type=at_least(1),
        default=1000,
        metavar="N",
        help="how often an operation must occur in training (default: 1000)",
    )
    parser.add_argument(
        "--max-words",
        type=at_least(1),
        default=14,
        metavar="N",
        help="where questions are cut (default: 14)",
    )
    parser.add_argument(
        "--seed", type=at_least(0), default=0, help="chooses held-out images"
    )
    add_overwrite(parser)
    parser.set_defaults(handler=run)


def run(args: argparse.Namespace) -> None:
    sources = {split: _sources(args, split) for split in SPLITS}
    if not sources["train"]:
        place = f"{args.folder} has no {_NAMES_IN_FOLDER['train'][0]}. "
        raise ValueError(
            f"{place if args.folder else ''}Give the folder of the official question "
            "files, or name a file with --train."
        )
    partners = args.all or []
    inputs = [path for paths in sources.values() for path in paths]
    with reserve_file(args.out, args.overwrite, inputs + all_files(partners, inputs)):
        collection = collect(sources, partners, args.max_words, args.seed)
        prepared = build(collection, args.min_operation_count)
        write_prepared(args.out, prepared)
    if not prepared.operations and prepared.splits["train"].annotated.any():
        warnings.warn(
            f"No operation occurs {args.min_operation_count:,} times in training. "
            "Lower --min-operation-count to train with operations.",
            stacklevel=1,
        )
    held_out = [split for split in SPLITS if not sources[split]]
    print(*_summary(prepared, held_out), f"Wrote {args.out}", sep="\n")


def _sources(args: argparse.Namespace, split: str) -> list[Path]:
    if getattr(args, split) or args.folder is None:
        return getattr(args, split) or []
    if not args.folder.is_dir():
        raise ValueError(f"{args.folder} is not a folder. Name files with --train.")
    found = (locate(args.folder / name) for name in _NAMES_IN_FOLDER[split])
    return [path for path in found if path][:1]


def _summary(prepared: Prepared, held_out: list[str]) -> Iterator[str]:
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
            + ("  (held out by image)" if name in held_out else "")
        )
    yield (
        f"Vocabularies: {len(prepared.words):,} words, {len(prepared.answers):,} "
        f"answers, {len(prepared.operations):,} operations"
    )
    train, *others = prepared.splits.values()
    commonest = np.bincount(train.answers[train.labelled]).argmax()
    validation, test = (np.mean(r.answers[r.labelled] == commonest) for r in others)
    yield (
        f"Always answering {prepared.answers[commonest]!a} scores {validation:.2%} "
        f"on validation and {test:.2%} on test"
    )
