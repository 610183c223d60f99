"""`evaluate`: the official metrics, under the official script's flags."""

import argparse
import json
from pathlib import Path
from typing import Any

from gqa.command.options import (
    TABLE_OPTIONS,
    add_table_options,
    at_least,
    refuse,
    table_options,
)
from gqa.formats.json_files import locate
from gqa.formats.tables import is_table
from gqa.scoring import vqa
from gqa.scoring.evaluation import Request, evaluate
from gqa.scoring.printing import report_lines

# The first name that exists is used. Copies of the official script differ.
_DEFAULT_NAMES = {
    "questions": [
        "{tier}_all_questions.json",
        "{tier}_questions.json",
        "{tier}_balanced_questions.json",
    ],
    "predictions": ["{tier}_predictions.json"],
    "choices": ["{tier}_choices.json"],
    "scenes": ["{tier}_sceneGraphs.json"],
    "attentions": ["{tier}_attentions.json"],
}
_GQA_ONLY = "choices", "scenes", "attentions", "consistency", "grounding", "normalize"


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "evaluate",
        help="score predictions with the official metrics",
        description="Scores predictions with every official metric that the files "
        "allow. A path may hold {tier}, and may be a folder of shards.",
    )
    parser.add_argument("--tier", default="val", help="such as testdev (default: val)")
    for name, defaults in _DEFAULT_NAMES.items():
        parser.add_argument(
            f"--{name}", metavar="PATH", help=f"default: {' or '.join(defaults)}"
        )
    parser.add_argument(
        "--consistency",
        action="store_true",
        help="make it an error if entailed questions lack predictions",
    )
    parser.add_argument(
        "--grounding", action="store_true", help="score the default attentions file"
    )
    parser.add_argument(
        "--objectFeatures",
        action="store_true",
        help="attentions are rows of [x0, y0, x1, y1, weight]",
    )
    parser.add_argument(
        "--mapSize",
        type=at_least(1),
        default=7,
        metavar="N",
        help="the side of a spatial attention map (default: 7)",
    )
    parser.add_argument(
        "--normalize",
        "--normalise",
        action="store_true",
        help="lower-case predictions, and drop outer spaces and final full stops",
    )
    parser.add_argument(
        "--annotations",
        type=Path,
        metavar="FILE",
        help="the VQA data set's answers, to score with its metric",
    )
    parser.add_argument(
        "--pairs", type=Path, metavar="FILE", help="VQA v2's complementary pairs"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_table_options(parser)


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
        **table_options(args, [questions]),
    )
    # A table cannot have what GQA's other metrics need.
    lines = report_lines(results, with_unavailable=not is_table(questions))
    print(json.dumps(results) if args.json else "\n".join(lines))


def _run_vqa(args: argparse.Namespace) -> None:
    refuse(args, _GQA_ONLY, "is for GQA. Leave it out, or --annotations.")
    refuse(args, TABLE_OPTIONS, "is only for a table.")
    questions = _find(args, "questions") if args.questions else None
    predictions = _required(args, "predictions")
    results = vqa.evaluate(questions, args.annotations, predictions, args.pairs)
    print(json.dumps(results) if args.json else "\n".join(vqa.report_lines(results)))


def _find(args: argparse.Namespace, name: str) -> Path | None:
    """A path that the user gave must exist; a default one may not."""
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
