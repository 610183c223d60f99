"""`synth`: a generated stand-in for the official download."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any

from gqa.command.options import at_least
from gqa.synthetic.regions import MIN_REGIONS
from gqa.synthetic.release import Settings, synthesize

_NUMBERS = {
    "images": (1, "training images; val and testdev get a fifth as many each"),
    "questions_per_image": (1, "balanced questions"),
    "feature_size": (1, "the length of a region's vector; GQA's is 2048"),
    "regions": (MIN_REGIONS, "the most regions per image; GQA's is 100"),
    "seed": (0, "the same seed gives the same data"),
}


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "synth",
        help="generate a stand-in for the data set",
        description="Generates scenes, questions, choices and region features in "
        "the official file formats.",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="FOLDER")
    for name, (minimum, text) in _NUMBERS.items():
        parser.add_argument(
            f"--{name.replace('_', '-')}",
            type=at_least(minimum),
            default=getattr(Settings, name),
            metavar="N",
            help=f"{text} (default: %(default)s)",
        )
    parser.add_argument(
        "--spatial", action="store_true", help="also write 7 x 7 spatial features"
    )


def run(args: argparse.Namespace) -> None:
    settings = Settings(**{f.name: getattr(args, f.name) for f in fields(Settings)})
    for tier, (balanced, total) in synthesize(args.out, settings).items():
        print(f"{tier}: {balanced:,} balanced questions, {total:,} in all")
    print(f"Wrote generated data to {args.out}")
