"""The commands that turn pictures, features and questions into inputs of training."""

import argparse
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from gqa.command import options
from gqa.features import converted
from gqa.features.extracted import FeatureWriter, recorded_backbone
from gqa.formats.json_files import locate
from gqa.formats.questions import is_table
from gqa.formats.vqa import is_vqa
from gqa.outputs import reserve_file, warn
from gqa.photographs import extraction
from gqa.photographs.backbone import DEFAULT_BACKBONE, Backbone
from gqa.photographs.pictures import find_pictures
from gqa.preparation.building import Settings
from gqa.preparation.from_gqa import all_files, prepare_gqa
from gqa.preparation.from_table import prepare_table
from gqa.preparation.from_vqa import prepare_vqa
from gqa.preparation.prepared import SPLITS, UNSEEN, Prepared, Rows, write_prepared
from keras_constraints.experiments import add_option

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


def add_commands(commands: Any) -> None:
    parser = options.add_command(commands, extract)
    add_option(parser, "images IMAGES", "a folder", type=Path)
    options.add_output(parser, "start again, instead of resuming")
    text = (
        "hf://OWNER/NAME or a local folder, with BLIP, a DINOv2, a ViT or one of "
        f"timm's ResNets (default: the one that --out records, or {DEFAULT_BACKBONE})"
    )
    add_option(parser, "--backbone NAME", text)
    text = "leave out each cell's colour histogram (default: as --out records)"
    add_option(parser, "--no-colours", text)

    parser = options.add_command(commands, convert)
    add_option(parser, "files TSV...", type=Path)
    options.add_output(parser)

    parser = options.add_command(commands, prepare)
    text = (
        "the unzipped questions: its train, val and testdev become the splits. Or a "
        "table with the columns image, question and answer"
    )
    add_option(parser, "folder FOLDER|TABLE", text, type=Path, nargs="?")
    options.add_output(parser)
    text = (
        "question files or folders of shards; for the VQA data set, its questions, "
        "annotations and any complementary pairs"
    )
    for split in SPLITS:
        add_option(parser, f"--{split} PATH...", text, action="extend")
    text = 'where to find partners, apart from the "all" files beside "balanced" ones'
    add_option(parser, "--all PATH...", text, action="extend")
    text = "how often an operation must occur in training"
    add_option(parser, "--min-operation-count N", text, default=1000)
    add_option(parser, "--max-words N", "where questions are cut", default=14)
    add_option(parser, "--seed SEED", "chooses held-out images", default=0)
    table = options.add_table_options(parser)
    add_option(table, "--pairs FILE", "has columns first, second, relation")


def extract(args: argparse.Namespace) -> None:
    """Turns the pictures in a folder and below it into one file for --features.

    Run it again to resume, or to add new and changed pictures.
    """
    pictures = find_pictures(args.images)
    with reserve_file(args.out, True, pictures.values()):
        name, colours = DEFAULT_BACKBONE, True
        if args.out.exists() and not args.overwrite:
            recorded = recorded_backbone(args.out)
            name, colours = recorded.name, recorded.colours
        backbone = Backbone(args.backbone or name, colours and not args.no_colours)
        with FeatureWriter(args.out, backbone.id, args.overwrite) as writer:
            print(extraction.extract(args.images, pictures, backbone, writer))


def convert(args: argparse.Namespace) -> None:
    """Joins bottom-up-attention's or LXMERT's TSV features into a file for --features.

    The official HDF5 features need no conversion.
    """
    with reserve_file(args.out, args.overwrite, args.files):
        for path in args.files:
            if not path.exists():
                raise ValueError(f"{path} does not exist. Check the path.")
        count = converted.convert(args.files, args.out)
    print(f"Wrote {count:,} images to {args.out}")


def prepare(args: argparse.Namespace) -> None:
    """Reads questions and their relations into one file for training.

    A split that has no file is held out from the training images, a tenth of them.
    """
    table = args.folder if args.folder and is_table(args.folder) else None
    if table:
        reason = "is not for a table. Give that a split column."
        options.refuse(args, [*SPLITS, "all"], reason)
        inputs = [table, args.pairs or table]
    else:
        sources = _check_sources(args)
        inputs = [path for paths in sources.values() for path in paths]
        inputs += all_files(args.all or [], inputs)
        held_out = {split: "image" for split in SPLITS if not sources[split]}
    reading = options.table_options(args, inputs[:1])
    settings = Settings(args.max_words, args.min_operation_count, args.seed)
    with reserve_file(args.out, args.overwrite, inputs):
        if table:
            data, held_out = prepare_table(table, args.pairs, settings, **reading)
        elif is_vqa(inputs[0]):
            data = prepare_vqa(sources, settings)
        else:
            data = prepare_gqa(sources, args.all or [], settings)
        write_prepared(args.out, data)
    if not data.operations and data.splits["train"].annotated.any():
        warn(
            f"No operation occurs {args.min_operation_count:,} times in training. "
            "Lower --min-operation-count to train with operations."
        )
    print(*_summary(data, held_out), f"Wrote {args.out}", sep="\n")


def _check_sources(args: argparse.Namespace) -> dict[str, list[Path]]:
    """Returns the JSON files of each split."""
    sources = {split: _sources(args, split) for split in SPLITS}
    if not sources["train"]:
        place = f"{args.folder} has no {_NAMES_IN_FOLDER['train'][0]}. "
        raise ValueError(
            f"{place if args.folder else ''}Give the folder of the official question "
            "files or a table, or name a file with --train."
        )
    for path in filter(is_table, chain(*sources.values())):
        raise ValueError(f"{path} is a table. Give it alone, as `prepare {path}`.")
    options.refuse(args, ["pairs"], "is only for a table.")
    return sources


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
