"""Turns the pictures in a folder and below it into one file for --features.

Run it again to resume, or to add new and changed pictures.
"""

import argparse
import contextlib

from gqa.command.options import add_flag, add_path
from gqa.features.extracted import FeatureWriter, recorded_backbone
from gqa.outputs import reserve_file
from gqa.photographs.backbone import DEFAULT_BACKBONE, Backbone
from gqa.photographs.extraction import extract
from gqa.photographs.pictures import find_pictures


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_path(parser, "images IMAGES", "a folder")
    add_path(parser, "--out FEATURES", required=True)
    parser.add_argument(
        "--backbone",
        metavar="NAME",
        help="hf://OWNER/NAME or a local folder, with a DINOv2, a ViT or one of timm's "
        f"ResNets (default: the one that FEATURES records, or {DEFAULT_BACKBONE})",
    )
    text = "leave out each cell's colour histogram (default: as FEATURES records)"
    add_flag(parser, "--no-colours", text)
    add_flag(parser, "--overwrite", "start again, instead of resuming")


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
            print(extract(args.images, pictures, backbone, writer))
