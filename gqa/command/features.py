"""The commands that make a file of image features."""

import argparse
import contextlib
from pathlib import Path
from typing import Any

from gqa.command.options import add_command, add_output
from gqa.features import converted
from gqa.features.extracted import FeatureWriter, recorded_backbone
from gqa.outputs import reserve_file
from gqa.photographs import extraction
from gqa.photographs.backbone import DEFAULT_BACKBONE, Backbone
from gqa.photographs.pictures import find_pictures
from keras_constraints.experiments import add_option


def add_commands(commands: Any) -> None:
    parser = add_command(commands, extract)
    add_option(parser, "images IMAGES", "a folder", type=Path)
    add_output(parser, "start again, instead of resuming")
    text = (
        "hf://OWNER/NAME or a local folder, with a DINOv2, a ViT or one of timm's "
        f"ResNets (default: the one that --out records, or {DEFAULT_BACKBONE})"
    )
    add_option(parser, "--backbone NAME", text)
    text = "leave out each cell's colour histogram (default: as --out records)"
    add_option(parser, "--no-colours", text)

    parser = add_command(commands, convert)
    add_option(parser, "files TSV...", type=Path)
    add_output(parser)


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
        writer = FeatureWriter(args.out, backbone.id, args.overwrite)
        with contextlib.closing(writer):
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
