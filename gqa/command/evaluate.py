"""The command that scores predictions."""

import argparse
import json
from pathlib import Path
from typing import Any

from gqa.command import options
from gqa.formats.json_files import locate
from gqa.formats.questions import is_table
from gqa.scoring import vqa
from gqa.scoring.evaluation import Evaluation, report_lines
from keras_constraints.experiments import add_option, add_options

_KINDS = "all_", "", "balanced_"
# The first name that exists is used. Copies of the official script differ.
_DEFAULT_NAMES = {
    "questions": [f"{{tier}}_{kind}questions.json" for kind in _KINDS],
    "predictions": ["{tier}_predictions.json"],
    "choices": ["{tier}_choices.json"],
    "scenes": ["{tier}_sceneGraphs.json"],
    "attentions": ["{tier}_attentions.json"],
}
_OPTIONS = {
    "--consistency": "fail if entailed questions lack predictions",
    "--grounding": "score the default attentions file",
    "--objectFeatures": "attentions are rows [x0, y0, x1, y1, weight]",
    "--annotations FILE": "the VQA data set's, to score by its metric",
    "--pairs FILE": "VQA v2's complementary pairs",
    "--json": "print one JSON object",
}
_GQA_ONLY = "choices", "scenes", "attentions", "consistency", "grounding", "normalize"


def add_commands(commands: Any) -> None:
    parser = options.add_command(commands, evaluate)
    add_option(parser, "--tier TIER", "such as testdev", default="val")
    for name, defaults in _DEFAULT_NAMES.items():
        add_option(parser, f"--{name} PATH", f"default: {' or '.join(defaults)}")
    add_option(parser, "--mapSize N", "the side of a spatial attention map", default=7)
    text = "lower-case predictions, and drop outer spaces and final full stops"
    parser.add_argument("--normalize", "--normalise", action="store_true", help=text)
    add_options(parser, _OPTIONS)
    options.add_table_options(parser)


def evaluate(args: argparse.Namespace) -> None:
    """Scores predictions with every official metric that the files allow.

    A path may hold {tier}, and may be a folder of shards.
    """
    if args.annotations:
        options.refuse(args, _GQA_ONLY, "is for GQA. Leave it out, or --annotations.")
        options.table_options(args, [])
        asked = _find(args, "questions") if args.questions else None
        predictions = _required(args, "predictions")
        results = vqa.evaluate(asked, args.annotations, predictions, args.pairs)
        lines = vqa.report_lines(results)
    else:
        options.refuse(args, ["pairs"], "is for VQA v2. Pass --annotations too.")
        questions = _required(args, "questions")
        predictions = _required(args, "predictions")
        choices, scenes = _find(args, "choices"), _find(args, "scenes")
        maps = _find(args, "attentions") if args.grounding or args.attentions else None
        files = questions, predictions, choices, scenes, maps
        map_size = None if args.objectFeatures else args.mapSize
        evaluation = Evaluation(*files, map_size, args.consistency, args.normalize)
        results = evaluation.run(**options.table_options(args, [questions]))
        # A table cannot have what GQA's other metrics need.
        lines = report_lines(results, with_unavailable=not is_table(questions))
    print(json.dumps(results) if args.json else "\n".join(lines))


def _find(args: argparse.Namespace, name: str) -> Path | None:
    """Finds a file. One that the user named must exist, and a default one need not."""
    given = getattr(args, name)
    patterns = [str(given)] if given else _DEFAULT_NAMES[name]
    paths = [Path(pattern.replace("{tier}", args.tier)) for pattern in patterns]
    found = next(filter(None, map(locate, paths)), None)
    if given and found is None:
        raise ValueError(f"--{name}: {paths[0]} does not exist. Check the path.")
    return found


def _required(args: argparse.Namespace, name: str) -> Path:
    if found := _find(args, name):
        return found
    default = _DEFAULT_NAMES[name][0].format(tier=args.tier)
    raise ValueError(f"There is no {default} here. Pass --{name} or --tier.")
