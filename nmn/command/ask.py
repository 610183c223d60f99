"""`ask`: answers a typed question, and shows the layout and its attentions."""

import argparse
import json
import sys
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from gqa.features.store import BackboneId
from gqa.photographs.pictures import SUFFIXES
from keras_constraints.experiments import start_tensorflow
from nmn.asking import worlds
from nmn.asking.answerer import Answerer, NotUnderstood, Reply
from nmn.asking.knowledge_base import train_logic, train_paper, without_title
from nmn.asking.picture import View, draw_picture
from nmn.layouts.parsing import load_parser
from nmn.layouts.phrases import check_question
from nmn.tasks.geoqa_files import read_facts
from nmn.tasks.knowledge import make_world
from nmn.training import folders
from nmn.world import World

_SHOWN_LAYOUTS, _SHOWN_ENTITIES, _LEAST_SHOWN_WEIGHT = 3, 6, 0.05
# The options that only a network of these tasks can use.
_TASKS = {
    "image_id": ("shapes", "gqa"),
    "picture": ("shapes", "gqa"),
    "background": ("gqa",),
}


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "ask",
        help="answer a question, and show how",
        description="Answers a question about a world, and shows the chosen layout "
        "and each module's attention. Try: ask 'Which towns are on Brenna?'",
    )
    add = parser.add_argument
    add("question", metavar="QUESTION")
    add(
        "--run",
        type=Path,
        metavar="FOLDER",
        help="from a command's --out; without it, a network is made from the "
        "knowledge base and its own questions",
    )
    add(
        "--world",
        type=Path,
        metavar="PATH",
        help="a knowledge base's folder, a photograph, a SHAPES image or .npy file, "
        "or GQA's features (default without --run: Skerrow, an invented archipelago)",
    )
    add(
        "--modules",
        choices=("logic", "linear"),
        help="without --run: logic (the default) has not, or, all and counting, and "
        "linear is the paper's set",
    )
    add("--image-id", metavar="ID", help="a row of the .npy file, or GQA's image id")
    add("--picture", type=Path, metavar="FILE", help="draw the attentions to a new PNG")
    add("--background", type=Path, metavar="FILE", help="GQA's image, to draw them on")
    add("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(handler=run)


def run(args: argparse.Namespace) -> None:
    task = _task_of(args.run) if args.run else "geoqa"
    _check_options(args, task)
    load_parser()
    world, view, answerer = _open(args, task) if args.run else _train(args)
    question = args.question
    if not args.run:
        question = without_title(question, args.world or worlds.EXAMPLE, world)
    with warnings.catch_warnings():
        # The reply says so itself.
        warnings.simplefilter("ignore", NotUnderstood)
        reply = answerer.ask(question, world)
    if args.picture and reply.answer is None:
        print(f"{args.picture} is not written, as there is no answer.", file=sys.stderr)
    elif args.picture and view:
        draw_picture(args.picture, args.question, reply, view)
    if args.json:
        entities = list(map(world.name, range(len(world.vectors))))
        content = {**asdict(reply), "entities": entities}
        print(json.dumps(content, default=np.ndarray.tolist))
    else:
        _show(reply, world)


def _task_of(run: Path) -> str:
    if (run / folders.NETWORK).exists() and not (run / folders.SETTINGS).exists():
        raise ValueError(
            f"{run} is from `Answerer.save`, and does not say how its worlds are read. "
            "Open it in Python with `nmn.Answerer.load`."
        )
    return folders.read_json(run / folders.SETTINGS)["task"]


def _check_options(args: argparse.Namespace, task: str) -> None:
    check_question(args.question)
    for name, tasks in _TASKS.items():
        if getattr(args, name) is not None and task not in tasks:
            flag = name.replace("_", "-")
            raise ValueError(f"--{flag} needs --run, from `{'` or `'.join(tasks)}`.")
    if args.run and args.modules:
        raise ValueError(f"{args.run} has its own modules. Drop --modules.")
    if args.run and not args.world:
        kind = "knowledge bases" if task == "geoqa" else "images"
        raise ValueError(f"{args.run} answers about {kind}. Name one with --world.")
    if task == "geoqa" and args.world and not args.world.is_dir():
        raise ValueError(
            f"{args.world} is not a knowledge base's folder. Name one, or for an "
            "image, give --run from `shapes` or `gqa`."
        )
    if args.picture and (args.picture.exists() or args.picture.suffix != ".png"):
        raise ValueError(
            f"--picture {args.picture}: name a new file that ends in .png."
        )


def _open(args: argparse.Namespace, task: str) -> tuple[World, View | None, Answerer]:
    view: View | None = None
    if task == "shapes":
        world, view = worlds.read_grid(args.world, args.image_id)
    elif task == "gqa":
        world, view = _read_image(args)
    else:
        vocabulary, _ = folders.read_network(args.run)
        facts = read_facts(args.world)
        world = make_world(facts, vocabulary.categories, vocabulary.relations)
    start_tensorflow()
    return world, view, Answerer.load(args.run)


def _read_image(args: argparse.Namespace) -> tuple[World, View]:
    stored = folders.read_json(args.run / folders.SETTINGS).get("backbone")
    backbone = BackboneId(**stored) if stored else None
    if args.world.suffix.lower() not in SUFFIXES:
        return worlds.read_regions(args.world, args.image_id, args.background, backbone)
    if args.image_id or args.background:
        raise ValueError(
            f"{args.world} is a picture. Drop --image-id and --background."
        )
    return worlds.read_photograph(args.world, backbone)


def _train(args: argparse.Namespace) -> tuple[World, None, Answerer]:
    train = train_paper if args.modules == "linear" else train_logic
    world, answerer = train(args.world or worlds.EXAMPLE)
    return world, None, answerer


def _show(reply: Reply, world: World) -> None:
    words = ", ".join(f'"{word}"' for word in reply.not_understood)
    if reply.answer is None:
        advice = reply.reason or "Try other words."
        print(f"The question was not understood, because of {words}. {advice}")
        return
    answer = reply.answer if isinstance(reply.answer, str) else ", ".join(reply.answer)
    print(f"answer: {answer or '(none)'}")
    print("layouts, the chosen one first:")
    for layout, chance in list(reply.candidates.items())[:_SHOWN_LAYOUTS]:
        print(f"  {chance:.2f} {layout}")
    print("attention:")
    for part, weights in reply.attentions.items():
        order = np.argsort(-weights.round(2), kind="stable")
        strong = order[weights[order] >= _LEAST_SHOWN_WEIGHT]
        shown = [f"{world.name(k)} {weights[k]:.2f}" for k in strong[:_SHOWN_ENTITIES]]
        if more := len(strong) - len(shown):
            shown.append(f"and {more} more")
        print(f"  {part}\n    {', '.join(shown) or '(none)'}")
