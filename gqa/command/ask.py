"""`ask`: one question about one photograph."""

import argparse
import contextlib
import json
from pathlib import Path
from typing import Any

from gqa.asking import ask, draw_attention
from gqa.command.options import add_overwrite, at_least
from gqa.outputs import reserve_file


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "ask",
        help="answer a question about a photograph",
        description="Prints the answer and the runners-up, with their scores.",
    )
    parser.add_argument(
        "run", type=Path, metavar="RUN", help="trained on features from `extract`"
    )
    parser.add_argument("image", type=Path, metavar="IMAGE")
    parser.add_argument("question", metavar="QUESTION")
    parser.add_argument(
        "--top", type=at_least(1), default=5, metavar="N", help="default: 5 answers"
    )
    parser.add_argument(
        "--attention",
        type=Path,
        metavar="FILE",
        help="write the photograph, darkened where the model did not look",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    with contextlib.ExitStack() as stack:
        if args.attention:
            if args.attention.suffix.lower() not in (".png", ".jpg", ".jpeg"):
                raise ValueError(f"--attention {args.attention}: name a .png or .jpg.")
            stack.enter_context(
                reserve_file(args.attention, args.overwrite, [args.image])
            )
        reply = ask(args.run, args.image, args.question)
        if args.attention:
            draw_attention(args.image, reply.attention, args.attention)
    (answer, score), *others = reply.ranked[: args.top]
    if args.json:
        runners_up = [{"answer": text, "score": value} for text, value in others]
        fields = {"answer": answer, "score": score, "runners_up": runners_up}
        print(json.dumps({**fields, "attention": reply.attention.tolist()}))
        return
    print(f"{answer} ({score:.1%})")
    if others:
        print("Runners-up:", ", ".join(f"{text} ({v:.1%})" for text, v in others))
    if args.attention:
        print(f"Wrote {args.attention}")
