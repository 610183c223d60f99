"""Scores `python -m nmn ask` on questions that it was not trained on.

FOLDER is a knowledge base that also has questions.txt, of `question;answer` lines.
An answer is names or options joined by commas, yes, no or a number. One that starts
with "?" is a word that a refusal must name.
"""

import argparse
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from nmn import Reply
from nmn.asking.answerer import NotUnderstood
from nmn.asking.knowledge_base import train_logic, train_paper
from nmn.tasks.text_files import read_lines

RIGHT, REFUSED, WRONG = OUTCOMES = "right", "refused", "wrong"


def judge(reply: Reply, expected: str) -> str:
    if reply.answer is None:
        named = expected.startswith("?") and expected[1:] in reply.not_understood
        return RIGHT if named else REFUSED
    given = [reply.answer] if isinstance(reply.answer, str) else reply.answer
    if set(given) == {name.strip() for name in expected.split(",") if name.strip()}:
        return RIGHT
    return WRONG


def score(folder: Path, modules: str = "logic") -> Iterator[tuple[str, str, Reply]]:
    """Yields each question's outcome, line and reply."""
    world, answerer = (train_logic if modules == "logic" else train_paper)(folder)
    for _, line in read_lines(folder / "questions.txt"):
        question, expected = line.split(";")
        with warnings.catch_warnings(action="ignore", category=NotUnderstood):
            reply = answerer.ask(question, world)
        yield judge(reply, expected), line, reply


def main(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--modules", choices=("logic", "linear"), default="logic")
    args, counts = parser.parse_args(), Counter[str]()
    for outcome, line, reply in score(args.folder, args.modules):
        counts[outcome] += 1
        if outcome != RIGHT:
            print(f"{outcome}: {line}\n  {reply.not_understood or reply.answer}")
            print(f"  {reply.layout}")
    for outcome in OUTCOMES:
        print(f"{outcome}: {counts[outcome]} of {counts.total()}")
