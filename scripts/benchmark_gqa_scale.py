"""Measures `gqa prepare`, `evaluate` and `train` on as many questions as GQA has.

The questions are generated, and take 11 GB in the temporary folder. Fails if preparing
one shard takes 4 GB of memory, or all ten take 8 GB. Needs Linux or macOS.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

SHARDS, SHARD_QUESTIONS, BALANCED_QUESTIONS = 10, 1_430_536, 943_000
MAX_SHARD_BYTES, MAX_BYTES = 4 * 10**9, 8 * 10**9
# Stands where a copy's number goes, in ids of questions and of images.
MARK = "@@@@"


def measure(*words: object) -> tuple[str, float, int]:
    """A command's output, CPU seconds and peak bytes."""
    command = [sys.executable, "-m", "gqa", *map(str, words)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    assert process.stdout
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"`{' '.join(command)}` failed.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return output, usage.ru_utime + usage.ru_stime, peak


def report(title: str, *words: object) -> int:
    output, seconds, peak = measure(*words)
    print(*output.splitlines()[:3], sep="\n")
    print(f"{title}: {seconds:.0f} s of CPU, {peak / 1e9:.2f} GB\n", flush=True)
    return peak


def marked_questions(folder: Path) -> dict[str, Any]:
    """A block to copy: generating 14 million questions would take half an hour."""
    measure("synth", "--out", folder, "--images", 1000)
    records = json.loads((folder / "val_all_questions.json").read_bytes())
    names = {key: f"{MARK}{number:05}" for number, key in enumerate(records)}
    for record in records.values():
        record["imageId"] = MARK + record["imageId"]
        for relation in ("equivalent", "entailed"):
            record[relation] = [names[key] for key in record[relation]]
    return {names[key]: record for key, record in records.items()}


def write_copies(path: Path, block: Any, numbers: range) -> None:
    text = json.dumps(block).encode()
    with path.open("wb") as stream:
        for number in numbers:
            stream.write(text[:1] if number == numbers[0] else b",")
            stream.write(text[1:-1].replace(MARK.encode(), b"%04d" % number))
        stream.write(text[-1:])


def write_release(folder: Path, scale: float) -> None:
    records = marked_questions(folder / "block")
    copies = int(scale * SHARD_QUESTIONS / len(records)) + 1
    shards = folder / "train_all_questions"
    shards.mkdir()
    for shard in range(SHARDS):
        numbers = range(shard * copies, (shard + 1) * copies)
        write_copies(shards / f"train_all_questions_{shard}.json", records, numbers)
    balanced = {key: record for key, record in records.items() if record["isBalanced"]}
    wanted = scale * BALANCED_QUESTIONS / len(balanced)
    numbers = range(0, SHARDS * copies, max(int(SHARDS * copies / wanted), 1))
    write_copies(folder / "train_balanced_questions.json", balanced, numbers)
    answers = [{"questionId": key, "prediction": "yes"} for key in records]
    write_copies(folder / "predictions.json", answers, range(copies))
    links = sum(len(record["entailed"]) for record in records.values()) / len(records)
    print(
        f"{copies * len(records):,} questions a shard, {links:.1f} entailed by each\n"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="a share of GQA's size")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_release(folder, parser.parse_args().scale)
        shards, out = folder / "train_all_questions", folder / "prepared.h5"
        first = shards / "train_all_questions_0.json"

        def prepare(title: str, *sources: object) -> int:
            peak = report(title, "prepare", *sources, "--out", out, "--overwrite")
            print(f"The prepared file has {out.stat().st_size / 1e6:.0f} MB\n")
            return peak

        one = prepare("prepare, one shard", "--train", first)
        files = "--questions", first, "--predictions", folder / "predictions.json"
        report("evaluate, one shard", "evaluate", *files)
        usual = prepare("prepare, balanced with partners from ten shards", folder)
        tiny = "--blind --width 16 --word-size 8 --epochs 2 --steps-per-epoch 10"
        report("train, 20 steps", "train", out, "--out", folder / "run", *tiny.split())
        ten = prepare("prepare, all of ten shards", "--train", shards)
    return int(one >= MAX_SHARD_BYTES or max(usual, ten) >= MAX_BYTES)


if __name__ == "__main__":
    sys.exit(main())
