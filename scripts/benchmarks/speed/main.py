"""Times every interface beside its fastest rival, and records peak memory.

Each job prints its rows as they finish, and keeps them in --folder. A later call runs
only the jobs that are missing there, or those that it names. Needs Linux or macOS, a
C++ compiler, and the packages that docs/speed.md lists.
"""

import argparse
import json
import os
import shutil
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keras_constraints.storage import staged_file
from scripts.benchmarks.common import reporting
from scripts.benchmarks.speed.workers import Setup, race

# Our side of each job and then its rivals, as "module:function".
JOBS = {
    "table": ["tables:built_in", "tables:tfidf", "tables:other_checkout"],
    "minilm": ["tables:pretrained", "tables:onnx_runtime"],
    "butd": ["butd:ours", "torch_peers:butd"],
    "arith": [
        "arithmetic:ours",
        "torch_peers:arithmetic",
        "torch_peers:arithmetic_on_one_thread",
    ],
    "reconcile": ["solvers:reconcile", "solvers:reconcile_by_scipy"],
    "project": ["solvers:project", "solvers:project_by_scipy"],
    "estimator": ["tables:estimator", "tables:logistic_regression"],
    "propose": ["tables:propose", "tables:neighbours"],
    "cnn": ["own_models:cnn", "own_models:cnn_by_hand", "serving:onnx_export"],
    "vectors": ["own_models:vectors", "own_models:vectors_by_hand"],
    "check": ["tables:check", "tables:csv_module"],
    "gqa-files": ["commands:gqa_files", "commands:json_load"],
    "blip": ["commands:blip", "commands:blip_by_transformers"],
    "photographs": ["commands:photographs", "commands:dinov2_by_transformers"],
    "nmn": ["commands:module_networks"],
    "other": ["commands:others"],
}
HEADER = "job", "work", "time", "GB", "rival", "its time", "its GB", "ours over its"


def duration(seconds: float) -> str:
    value, unit = (seconds, "s") if seconds >= 1 else (1000 * seconds, "ms")
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def lines(job: str, rows: list[list[dict[str, Any]]]) -> Iterator[list[str]]:
    """Yields a line of the table for each rival of each row."""
    before = np.nan
    for ours, *rivals in rows:
        seconds = np.median(ours["seconds"])
        growth = f" ({seconds / before:.1f} times the last)" if ours["tenfold"] else ""
        own = [job, ours["label"], duration(seconds) + growth, _gigabytes(ours)]
        before = seconds
        for rival in rivals:
            ratios = np.divide(ours["seconds"], rival["seconds"])
            low, middle, high = (f"{x:.3g}" for x in np.quantile(ratios, [0, 0.5, 1]))
            ratio = f"**{middle}**" + (f" ({low} to {high})" if len(ratios) > 1 else "")
            theirs = duration(np.median(rival["seconds"]))
            if rival["unfinished"]:
                theirs, ratio = f"stopped at {theirs}", f"below {middle}"
            yield [*own, rival["label"], theirs, _gigabytes(rival), ratio]
        if not rivals:
            yield [*own, "", "", "", ""]


def _gigabytes(side: dict[str, Any]) -> str:
    return f"{side['peak'] / 1e9:.2f}"


def run_job(name: str, args: argparse.Namespace, path: Path) -> None:
    """Runs a job in an empty folder. Its rows go to `path` once all are there."""
    folder, partial = path.with_suffix(""), path.with_suffix(".partial")
    path.unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    # Vectors kept from an earlier run would make this one look faster.
    os.environ["HF_ASSETS_CACHE"] = str(folder / "assets")
    options = args.scale, args.seconds, args.other, args.transformers
    rows: list[Any] = []
    for row in race(JOBS[name], Setup(args.data, folder, *options)):
        shown = len([*lines(name, rows)])
        rows.append(row)
        for line in [*lines(name, rows)][shown:]:
            print(" | ".join(line), flush=True)
        with staged_file(partial) as scratch:
            scratch.write_text(json.dumps(rows), "utf-8")
    partial.replace(path)
    shutil.rmtree(folder)


def _absolute(name: str) -> Path:
    return Path(name).resolve()


def main(parser: argparse.ArgumentParser) -> str | None:
    add = parser.add_argument
    add("data", type=_absolute, help="the folder of advising/, digits/ and gqa/")
    add("--jobs", nargs="*", choices=JOBS, metavar="JOB", help="of %(choices)s")
    add("--folder", type=_absolute, default="runs/speed", help="default: %(default)s")
    add("--scale", type=float, default=1.0, help="multiplies the inputs' sizes")
    add("--seconds", type=float, default=2.0, help="for repeating a row (default: 2)")
    add("--other", type=_absolute, help="a checkout whose `fit` is timed beside ours")
    add("--transformers", type=_absolute, help="where `pip --target` put that package")
    reporting.add_update_docs(parser)
    args = parser.parse_args()
    paths = {name: args.folder / f"scale-{args.scale:g}/{name}.json" for name in JOBS}
    missing, failed = [name for name in JOBS if not paths[name].exists()], []
    for name in missing if args.jobs is None else args.jobs:
        start = time.monotonic()
        try:
            run_job(name, args, paths[name])
        except Exception:
            traceback.print_exc()
            failed.append(name)
        print(f"({name} took {time.monotonic() - start:.0f} s)\n", flush=True)
    done = {name: json.loads(p.read_bytes()) for name, p in paths.items() if p.exists()}
    rows = (line for name in done for line in lines(name, done[name]))
    table = reporting.print_table(HEADER, rows)
    if args.update_docs:
        reporting.update_docs("speed", table)
    return f"These jobs failed: {' '.join(failed)}" if failed else None
