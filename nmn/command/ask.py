"""`ask`: answers a typed question, and shows the layout and its attentions."""

import argparse
import json
import sys
import warnings
from dataclasses import asdict
from typing import Any

import numpy as np

from gqa.api import PICTURE_SUFFIXES, BackboneId
from keras_constraints.experiments import add_command, add_options, start_tensorflow
from nmn.asking import worlds
from nmn.asking.answerer import Answerer, NotUnderstood, Reply
from nmn.asking.knowledge_base import train_logic, train_paper, without_title
from nmn.asking.picture import View, draw_picture
from nmn.layouts.parsing import load_parser
from nmn.layouts.phrases import check_question
from nmn.tasks.geoqa_files import make_world, read_facts
from nmn.training import folders
from nmn.world import World

_DESCRIPTION = """Answer a question, and show how.
It shows the chosen layout and each module's attention. Try: ask 'Which towns are on
Brenna?'"""
_SHOWN_LAYOUTS, _SHOWN_ENTITIES, _LEAST_SHOWN_WEIGHT = 3, 6, 0.05
# The options that only a network of these tasks can use.
_TASKS = {
    "image_id": ("shapes", "gqa"),
    "picture": ("shapes", "gqa"),
    "background": ("gqa",),
}
_OPTIONS = {
    "question QUESTION": "in English",
    "--run FOLDER": "from a command's --out; without it, a network is made from the "
    "knowledge base and its own questions",
    "--world PATH": "a knowledge base's folder, a photograph, a SHAPES image or .npy "
    "file, or GQA's features (default without --run: Skerrow, an invented archipelago)",
    "--image-id ID": "a row of the .npy file, or GQA's image id",
    "--picture FILE": "draw the attentions to a new PNG",
    "--background FILE": "GQA's image, to draw them on",
    "--json": "print one JSON object",
}


def add_parser(subparsers: Any) -> None:
    parser = add_command(subparsers, "ask", run, _DESCRIPTION)
    add_options(parser, _OPTIONS)
    modules = "without --run: logic (the default) has not, or, all and counting, and "
    modules += "linear is the paper's set"
    parser.add_argument("--modules", choices=("logic", "linear"), help=modules)


def run(args: argparse.Namespace) -> None:
    settings: dict[str, Any] = {"task": "geoqa"}
    if args.run:
        path = args.run / folders.SETTINGS
        if (args.run / folders.NETWORK).exists() and not path.exists():
            raise ValueError(
                f"{args.run} is from `Answerer.save`, and does not say how its worlds "
                "are read. Open it in Python with `nmn.Answerer.load`."
            )
        settings = folders.read_json(path)
    _check_options(args, settings["task"])
    load_parser()
    question, view = args.question, None
    if args.run:
        world, view = _read_world(args, settings)
        start_tensorflow()
        answerer = Answerer.load(args.run)
    else:
        folder = args.world or worlds.EXAMPLE
        train = train_paper if args.modules == "linear" else train_logic
        world, answerer = train(folder)
        question = without_title(question, folder, world)
    # The reply says so itself.
    with warnings.catch_warnings(action="ignore", category=NotUnderstood):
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


def _read_world(args: argparse.Namespace, settings: Any) -> tuple[World, View | None]:
    if settings["task"] == "shapes":
        return worlds.read_grid(args.world, args.image_id)
    if settings["task"] == "geoqa":
        known, _ = folders.read_network(args.run)
        facts = read_facts(args.world)
        return make_world(facts, known.categories, known.relations), None
    backbone = BackboneId(**settings["backbone"]) if settings.get("backbone") else None
    if args.world.suffix.lower() not in PICTURE_SUFFIXES:
        return worlds.read_regions(args.world, args.image_id, args.background, backbone)
    if args.image_id or args.background:
        raise ValueError(
            f"{args.world} is a picture. Drop --image-id and --background."
        )
    return worlds.read_photograph(args.world, backbone)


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
