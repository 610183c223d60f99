"""Generates a stand-in for GQA's scenes, questions and features, in its formats."""

import argparse
from dataclasses import fields

from gqa.command.options import add_count, add_flag, add_path
from gqa.synthetic.regions import MIN_REGIONS
from gqa.synthetic.release import Settings, synthesize

_NUMBERS = {
    "images": (1, "training images; val and testdev get a fifth as many each"),
    "questions_per_image": (1, "balanced questions"),
    "feature_size": (1, "the length of a region's vector; GQA's is 2048"),
    "regions": (MIN_REGIONS, "the most regions per image; GQA's is 100"),
    "seed": (0, "the same seed gives the same data"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_path(parser, "--out FOLDER", required=True)
    for name, (least, text) in _NUMBERS.items():
        flag = f"--{name.replace('_', '-')}"
        add_count(parser, flag, getattr(Settings, name), text, least)
    add_flag(parser, "--spatial", "also write 7 x 7 spatial features")


def run(args: argparse.Namespace) -> None:
    settings = Settings(**{f.name: getattr(args, f.name) for f in fields(Settings)})
    for tier, (balanced, total) in synthesize(args.out, settings).items():
        print(f"{tier}: {balanced:,} balanced questions, {total:,} in all")
    print(f"Wrote generated data to {args.out}")
