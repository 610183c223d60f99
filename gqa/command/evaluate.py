"""Scores predictions with every official metric that the files allow.

A path may hold {tier}, and may be a folder of shards.
"""

import argparse
import json
from pathlib import Path

from gqa.command import options
from gqa.command.options import add_count, add_flag, add_path, refuse
from gqa.formats.json_files import locate
from gqa.formats.tables import is_table
from gqa.scoring import vqa
from gqa.scoring.evaluation import Request, evaluate
from gqa.scoring.printing import report_lines

# The first name that exists is used. Copies of the official script differ.
_DEFAULT_NAMES = {
    "questions": [
        f"{{tier}}_{kind}questions.json" for kind in ("all_", "", "balanced_")
    ],
    "predictions": ["{tier}_predictions.json"],
    "choices": ["{tier}_choices.json"],
    "scenes": ["{tier}_sceneGraphs.json"],
    "attentions": ["{tier}_attentions.json"],
}
_GQA_ONLY = "choices", "scenes", "attentions", "consistency", "grounding", "normalize"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tier", default="val", help="such as testdev (default: val)")
    for name, defaults in _DEFAULT_NAMES.items():
        text = f"default: {' or '.join(defaults)}"
        parser.add_argument(f"--{name}", metavar="PATH", help=text)
    add_flag(parser, "--consistency", "fail if entailed questions lack predictions")
    add_flag(parser, "--grounding", "score the default attentions file")
    add_flag(parser, "--objectFeatures", "attentions are rows [x0, y0, x1, y1, weight]")
    add_count(parser, "--mapSize", 7, "the side of a spatial attention map")
    text = "lower-case predictions, and drop outer spaces and final full stops"
    add_flag(parser, "--normalize --normalise", text)
    add_path(parser, "--annotations FILE", "the VQA data set's, to score by its metric")
    add_path(parser, "--pairs FILE", "VQA v2's complementary pairs")
    add_flag(parser, "--json", "print one JSON object")
    options.add_table_options(parser)


def run(args: argparse.Namespace) -> None:
    if args.annotations:
        _run_vqa(args)
        return
    if args.pairs:
        raise ValueError("--pairs is for the VQA data set. Pass --annotations too.")
    questions = _required(args, "questions")
    results = evaluate(
        Request(
            questions,
            _required(args, "predictions"),
            _find(args, "choices"),
            _find(args, "scenes"),
            _find(args, "attentions") if args.grounding or args.attentions else None,
            map_size=None if args.objectFeatures else args.mapSize,
            require_consistency=args.consistency,
            normalize=args.normalize,
        ),
        **options.table_options(args, [questions]),
    )
    # A table cannot have what GQA's other metrics need.
    lines = report_lines(results, with_unavailable=not is_table(questions))
    print(json.dumps(results) if args.json else "\n".join(lines))


def _run_vqa(args: argparse.Namespace) -> None:
    refuse(args, _GQA_ONLY, "is for GQA. Leave it out, or --annotations.")
    options.table_options(args, [])
    questions = _find(args, "questions") if args.questions else None
    predictions = _required(args, "predictions")
    results = vqa.evaluate(questions, args.annotations, predictions, args.pairs)
    print(json.dumps(results) if args.json else "\n".join(vqa.report_lines(results)))


def _find(args: argparse.Namespace, name: str) -> Path | None:
    """Finds a file. One that the user named must exist, and a default one need not."""
    given = getattr(args, name)
    patterns = [given] if given else _DEFAULT_NAMES[name]
    paths = [Path(pattern.replace("{tier}", args.tier)) for pattern in patterns]
    found = next(filter(None, map(locate, paths)), None)
    if given and found is None:
        raise ValueError(f"--{name}: {paths[0]} does not exist. Check the path.")
    return found


def _required(args: argparse.Namespace, name: str) -> Path:
    found = _find(args, name)
    if found is None:
        default = _DEFAULT_NAMES[name][0].format(tier=args.tier)
        raise ValueError(f"There is no {default} here. Pass --{name} or --tier.")
    return found
