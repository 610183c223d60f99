"""Turns VQA-RAD's file, or GQA's questions and translations, into a table.

It writes OUT/questions.csv and OUT/pairs.csv, for `python -m gqa prepare`.
"""

import argparse
import csv
import json
from collections.abc import Sequence
from pathlib import Path

from gqa.formats import Question, read_questions
from gqa.preparation.prepared import SPLITS
from gqa.preparation.table import operation_name

COLUMNS = "id", "image", "question", "answer", "group", "split", "operations"
Rows = list[Sequence[object]]


def vqa_rad(args: argparse.Namespace) -> tuple[Rows, Rows]:
    """Only "strict agreement" is used: the few other links do not state a direction."""
    rows: Rows = []
    for one in json.loads(args.file.read_bytes()):
        is_paraphrase = one["question_relation"].strip().lower() == "strict agreement"
        group = one["qid_linked_id"] if is_paraphrase else ""
        split = "test" if one["phrase_type"].startswith("test") else "train"
        cells = (one[key] for key in ("qid", "image_name", "question", "answer"))
        rows.append([*cells, group, split, ""])
    return rows, []


def gqa(args: argparse.Namespace) -> tuple[Rows, Rows]:
    pictures = {path.stem for path in args.images.iterdir()}
    languages = json.loads(args.translations.read_bytes()) if args.translations else {}
    rows: Rows = []
    questions: dict[str, Question] = {}
    split_of_image: dict[str, str] = {}
    # An image goes to the first of these splits that has it.
    for split in ("test", "train", "validation"):
        for path in getattr(args, split):
            for key, one in read_questions(path):
                is_own = split_of_image.setdefault(one.image, split) == split
                if is_own and one.image in pictures and key not in questions:
                    questions[key] = one
    others = sorted({i for i, split in split_of_image.items() if split == "validation"})
    left_out = set(others[args.validation_images :])
    questions = {k: one for k, one in questions.items() if one.image not in left_out}
    for key, one in questions.items():
        names = (operation_name(s.operation, s.argument) for s in one.semantic or ())
        # In a table, "|" separates operations.
        steps = "|".join(name.replace("|", "/") for name in names)
        split = split_of_image[one.image]
        rows.append([key, one.image, one.question, one.answer, key, split, steps])
        for language, texts in languages.items() if split == "train" else ():
            if text := texts.get(key, "").strip():
                rows.append(
                    [f"{key}-{language}", one.image, text, "", key, split, steps]
                )
    pairs: Rows = [
        [key, other, "entails"]
        for key, one in questions.items()
        for other in one.entailed or ()
        if other != key and other in questions
    ]
    return rows, pairs


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    first, second = commands.add_parser("vqa-rad"), commands.add_parser("gqa")
    first.add_argument("file", type=Path)
    second.add_argument(
        "--images", type=Path, required=True, help="other images' questions are dropped"
    )
    for split in SPLITS:
        second.add_argument(f"--{split}", type=Path, nargs="+", default=[])
    second.add_argument("--validation-images", type=int, default=50, help="at most")
    second.add_argument(
        "--translations", type=Path, help="{language: {id: text}}, for training"
    )
    for command, convert in ((first, vqa_rad), (second, gqa)):
        command.add_argument("--out", type=Path, required=True, help="a new folder")
        command.set_defaults(convert=convert)
    args = parser.parse_args(argv)
    rows, pairs = args.convert(args)
    args.out.mkdir(parents=True)
    for name, lines in {
        "questions.csv": [COLUMNS, *rows],
        "pairs.csv": [("first", "second", "relation"), *pairs],
    }.items():
        with (args.out / name).open("w", encoding="utf-8", newline="") as stream:
            csv.writer(stream, quoting=csv.QUOTE_ALL).writerows(lines)
    print(f"Wrote {len(rows):,} questions and {len(pairs):,} pairs to {args.out}")


if __name__ == "__main__":
    main()
