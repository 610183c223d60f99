"""Joins bottom-up-attention's or LXMERT's TSV features into one file for --features.

The official HDF5 features need no conversion.
"""

import argparse

from gqa.command.options import add_overwrite, add_path
from gqa.features.converted import convert
from gqa.outputs import reserve_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_path(parser, "files TSV...")
    add_path(parser, "--out FILE", required=True)
    add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    with reserve_file(args.out, args.overwrite, args.files):
        for path in args.files:
            if not path.exists():
                raise ValueError(f"{path} does not exist. Check the path.")
        count = convert(args.files, args.out)
    print(f"Wrote {count:,} images to {args.out}")
