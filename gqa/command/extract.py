"""`extract`: a folder of photographs to features."""

import argparse
import contextlib
import sys
from functools import partial
from pathlib import Path
from typing import Any

from gqa.features.extracted import FeatureWriter, recorded_backbone
from gqa.outputs import reserve_file
from gqa.photographs.backbone import DEFAULT_BACKBONE, Backbone
from gqa.photographs.extraction import extract
from gqa.photographs.pictures import find_pictures


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "extract",
        help="turn a folder of photographs into features",
        description="Runs a pretrained network on every picture in a folder and "
        "below it, and writes one file for --features. Run it again to resume, or to "
        "add new and changed pictures.",
    )
    parser.add_argument("images", type=Path, metavar="IMAGES", help="a folder")
    parser.add_argument("--out", type=Path, required=True, metavar="FEATURES")
    parser.add_argument(
        "--backbone",
        metavar="NAME",
        help="hf://OWNER/NAME or a local folder, with a DINOv2, a ViT or one of timm's "
        f"ResNets (default: the one that FEATURES records, or {DEFAULT_BACKBONE})",
    )
    parser.add_argument(
        "--no-colours",
        action="store_true",
        help="store only the backbone's vectors, without each cell's colour histogram "
        "(default: as FEATURES records, or with it)",
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="start again, instead of resuming"
    )


def run(args: argparse.Namespace) -> None:
    pictures = find_pictures(args.images)
    with reserve_file(args.out, True, pictures.values()):
        name, colours = DEFAULT_BACKBONE, True
        if args.out.exists() and not args.overwrite:
            recorded = recorded_backbone(args.out)
            name, colours = recorded.name, recorded.colours
        backbone = Backbone(args.backbone or name, colours and not args.no_colours)
        writer = FeatureWriter(args.out, backbone.id, args.overwrite)
        with contextlib.closing(writer):
            counts = extract(
                args.images, pictures, backbone, writer, partial(print, file=sys.stderr)
            )
    if counts.skipped == len(pictures):
        raise ValueError(f"None of the pictures in {args.images} could be read.")
    print(
        f"Wrote {counts.extracted:,} pictures to {args.out}, with {backbone.id.name}"
        + "".join(
            f"; replaced {len(counts.replaced):,} that had changed, such as {name}"
            for name in counts.replaced[:1]
        )
        + (f"; {counts.kept:,} were there already" if counts.kept else "")
        + (f"; skipped {counts.skipped:,} that cannot be read" * bool(counts.skipped))
    )
