"""`convert`: TSV features to a file that can be read by image."""

import argparse
from pathlib import Path
from typing import Any

from gqa.command.options import add_overwrite
from gqa.features.converted import convert
from gqa.outputs import reserve_file


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "convert",
        help="convert TSV features, once",
        description="Joins bottom-up-attention or LXMERT feature files into one "
        "file for --features. The official HDF5 features need no conversion.",
    )
    parser.add_argument("files", type=Path, nargs="+", metavar="TSV")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE")
    add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    with reserve_file(args.out, args.overwrite, args.files):
        for path in args.files:
            if not path.exists():
                raise ValueError(f"{path} does not exist. Check the path.")
        count = convert(args.files, args.out)
    print(f"Wrote {count:,} images to {args.out}")
