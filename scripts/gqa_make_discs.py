"""Pastes a coloured disc on photographs, and writes questions about it.

Only the picture tells the answers, so this shows whether a model can see colour.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import ImageDraw

from gqa.photographs.pictures import find_pictures, open_picture

COLOURS, SIDES = ("red", "green", "blue", "yellow"), ("left", "right")
SPLITS = ["train"] * 100 + ["validation"] * 20 + ["test"] * 40


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="a folder of 160 or more pictures")
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    args = parser.parse_args(argv)
    paths = list(find_pictures(args.images).values())
    if len(paths) < len(SPLITS) or args.out.exists():
        parser.error(f"give at least {len(SPLITS)} pictures, and a new folder as --out")
    args.out.mkdir(parents=True)
    random, lines = np.random.default_rng(0), ["image,question,answer,split"]
    for number, (split, path) in enumerate(zip(SPLITS, paths, strict=False)):
        colour, side = COLOURS[random.integers(4)], int(random.integers(2))
        y, x = int(random.integers(160)), int(random.integers(30)) + 130 * side
        picture = open_picture(path).resize((224, 224))
        ImageDraw.Draw(picture).ellipse([x, y, x + 60, y + 60], fill=colour)
        picture.save(args.out / f"{number}.jpg")
        lines += [
            f"{number},What color is the disc?,{colour},{split}",
            f"{number},Which side is the disc on?,{SIDES[side]},{split}",
        ]
    (args.out / "questions.csv").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
