"""Runs the default method on each task, beside its rivals, and writes the docs' tables.

Run it again with the same --out to resume.
"""

import argparse
import csv
import dataclasses
import json
import re
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from tfidf_peer import best_peer

import keras_constraints as kc
from arith.task import make_task
from keras_constraints import experiments
from keras_constraints.classification.task import table_task
from keras_constraints.experiments import Task
from keras_constraints.storage import write_json
from keras_constraints.tables import read_table

DOCS = Path(__file__).parents[1] / "docs"
FEW, WRONG, XSID = "Advising, a fifth labelled", "Advising, wrong groups", "xSID"
TABLES = {
    "Advising": ("advising/questions.csv", None),
    FEW: ("advising/questions_few_labels.csv", None),
    WRONG: ("advising/questions_wrong_groups.csv", None),
    XSID: ("xsid/intents.csv", None),
    "BeliefBank": ("beliefbank/facts.csv", "beliefbank/rules.csv"),
}
WRONG_PERCENTS = (0, 2, 20, 50, 100)
GQA_RECIPE = (
    "--width 32 --word-size 16 --optimizer adam --learning-rate 0.02 --batch-size 64 "
    "--epochs 10 --distill-epochs 2 --steps-per-epoch 500 --no-check --resume"
)
GQA_WEIGHTS = {
    "automatic (the default)": "",
    "the paper's (`--weight 1`)": "--weight 1",
}
GQA_CELLS = ("validation", "accuracy"), ("test", "accuracy"), ("test", "consistency")
# Each part's table replaces the one that follows `<!-- part -->` on this page.
PAGES = {
    **dict.fromkeys(
        ["tables", "phases", "ordered_pairs", "suspects", "noise"], "results.md"
    ),
    "weights": "constraints.md",
    "gqa": "gqa-results.md",
    "arithmetic": "arithmetic.md",
}
_QUIET: dict[str, Any] = {"resume": True, "verbose": False}
Runs = list[dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Benchmark:
    data: Path
    out: Path
    seeds: int

    def task(self, name: str) -> Task:
        table, pairs = TABLES[name]
        found = read_table(
            self.data / table, pairs=self.data / pairs if pairs else None
        )
        return table_task(found)

    def folder(self, name: str) -> Path:
        return self.out / re.sub(r"\W+", "-", name.lower())

    def runs(self, name: str, task: Callable[[int], Task], method: Any) -> Runs:
        return [
            experiments.run(
                task(seed), self.folder(name) / f"seed-{seed}", method, seed, **_QUIET
            )
            for seed in range(self.seeds)
        ]

    def full(self, name: str, percent: int = 0) -> Runs:
        task = self.task(name)
        if percent:
            name = f"{name} {percent} percent wrong"
        return self.runs(name, lambda seed: shuffled(task, percent, seed), "full")

    def long_baseline(self, name: str) -> Runs:
        """It gets the steps of both models that `full` trains."""
        task = self.task(name)
        task = dataclasses.replace(task, epochs=2 * task.epochs)
        return self.runs(f"{name} baseline", lambda _: task, "baseline")

    def self_training(self, name: str) -> Runs:
        """The same two phases, with no relation among the training rows."""
        task = self.task(name)
        train = dataclasses.replace(
            task.train, relations=kc.Relations(len(task.train.y))
        )
        task = dataclasses.replace(task, train=train, distill_arguments={"teach": True})
        return self.runs(f"{name} self-training", lambda _: task, "full")

    def peer(self, name: str) -> dict[str, Any]:
        path = self.folder(f"{name} peer").with_suffix(".json")
        if not path.exists():
            scores = best_peer(self.task(name))
            write_json(path, scores, "keras-constraints benchmark")
        return json.loads(path.read_text("utf-8"))

    def tables(self) -> str:
        lines = []
        for name in TABLES:
            # Wrong groups change nothing for a model that does not read them.
            plain = FEW if name == WRONG else name
            full = self.full(name)
            baseline = max(
                [run["check"]["attempts"][0] for run in full],
                self.long_baseline(plain),
                key=lambda runs: sum(run["validation"]["accuracy"] for run in runs),
            )
            peer = self.peer(name)
            key = "f1" if "f1" in peer else "accuracy"
            lines.append(
                [
                    name + (" (F1)" if key == "f1" else ""),
                    spread(run["test"][key] for run in baseline),
                    f"{100 * peer[key]:.1f} ({peer['variant']})",
                    spread(run["test"][key] for run in full),
                    spread(run["test"][f"{key}_reconciled"] for run in baseline),
                    f"{100 * peer[f'{key}_reconciled']:.1f}",
                    spread(run["test"][f"{key}_reconciled"] for run in full),
                ]
            )
        rivals = ["baseline", "TF-IDF", "`full`"]
        return table(["task", *rivals, *(f"{r}, reconciled" for r in rivals)], lines)

    def phases(self) -> str:
        lines = []
        for name in FEW, XSID, "BeliefBank":
            alone, full = self.self_training(name), self.full(name)
            key = "f1" if "f1" in full[0]["test"] else "accuracy"
            rules = [run["phases"][-1]["audit"]["test"]["rules"] for run in full]
            lines.append(
                [
                    name + (" (F1)" if key == "f1" else ""),
                    spread(run["test"][key] for run in alone),
                    spread(run["phases"][0]["scores"]["test"][key] for run in full),
                    spread(run["test"][key] for run in full),
                    *(
                        spread(_total(r, how) / _total(r, "count") for r in rules)
                        for how in ("alone", "reconciled")
                    ),
                ]
            )
        header = ["task", "self-training", "`full` after phase 1", "after phase 2"]
        return table([*header, "rules broken", "rules broken, reconciled"], lines)

    def suspects(self) -> str:
        wrong, right = (read_table(self.data / TABLES[n][0]) for n in (WRONG, FEW))
        moved = zip(wrong.ids, wrong.groups, right.groups, strict=True)
        wrong_ids = {name for name, given, true in moved if given != true}
        found = []
        for seed in range(len(self.full(WRONG))):
            path = self.folder(WRONG) / f"seed-{seed}" / "suspects.csv"
            with path.open(encoding="utf-8", newline="") as file:
                found.append([row["id"] in wrong_ids for row in csv.DictReader(file)])
        line = [
            spread(np.mean(hits[:100]) for hits in found),
            spread(np.mean(hits) for hits in found),
            spread(sum(hits) / len(wrong_ids) for hits in found),
        ]
        header = ["right among the first 100", "right among all", "wrong rows found"]
        return table(header, [line])

    def noise(self) -> str:
        figure, lines = Figure((8, 3), layout="constrained"), []
        for panel, name in zip(figure.subplots(1, 2), (FEW, XSID), strict=True):
            runs = [self.full(name, percent) for percent in WRONG_PERCENTS]
            curves = {
                "full": [[run["test"]["accuracy"] for run in own] for own in runs],
                "baseline": [
                    [run["check"]["attempts"][0]["test"]["accuracy"] for run in own]
                    for own in runs
                ],
            }
            for method, values in curves.items():
                lines.append([name, f"`{method}`", *map(spread, values)])
                means, errors = np.mean(values, 1), np.std(values, 1, ddof=1)
                panel.errorbar(WRONG_PERCENTS, 100 * means, 100 * errors, label=method)
            panel.set(title=name, xlabel="rows moved to a random group, %")
        figure.axes[0].set_ylabel("test accuracy, %")
        figure.axes[0].legend()
        figure.savefig(DOCS / "noise.png", dpi=110, metadata={"Software": None})
        return table(["task", "method", *(f"{p}%" for p in WRONG_PERCENTS)], lines)

    def arithmetic(self) -> str:
        """Without the check, so that every method has the same steps."""
        task, lines = make_task(20_000), []
        for name in "baseline", "soft", "full":
            method = dataclasses.replace(experiments.METHODS[name], check=False)
            runs = self.runs(f"arithmetic {name}", lambda _: task, method)
            lines.append([f"`{name}`", spread(r["test"]["accuracy"] for r in runs)])
        return table(["method", "accuracy"], lines)

    def gqa(self) -> str:
        folder, lines = self.out / "gqa", []
        data, prepared = folder / "data", folder / "prepared.h5"
        if not data.exists():
            _python("-m gqa synth --images 1000 --out", data)
        if not prepared.exists():
            _python("-m gqa prepare --min-operation-count 50 --out", prepared, data)
        for name, flags in GQA_WEIGHTS.items():
            runs = []
            for seed in range(self.seeds):
                out = self.folder(f"gqa {name}") / f"seed-{seed}"
                words = f"-m gqa train {GQA_RECIPE} {flags} --seed {seed} --out"
                _python(words, out, prepared, "--features", data / "objects")
                runs.append(json.loads((out / "metrics.json").read_text("utf-8")))
            cells = (
                spread(run[split][key] for run in runs) for split, key in GQA_CELLS
            )
            lines.append([name, *cells])
        return table(["weights", "validation", "test", "test consistency"], lines)

    def weights(self) -> str:
        arguments = self.data / TABLES[FEW][0], f"--seeds={self.seeds}"
        return self._printed_by("benchmark_weights.py", *arguments)

    def ordered_pairs(self) -> str:
        return self._printed_by("benchmark_ordered_pairs.py")

    def _printed_by(self, script: str, *arguments: object) -> str:
        path = self.out / Path(script).with_suffix(".md")
        if not path.exists():
            printed = _python("", Path(__file__).with_name(script), *arguments)
            path.write_text(printed, "utf-8")
        return path.read_text("utf-8").strip()


def shuffled(task: Task, percent: int, seed: int) -> Task:
    """Shuffles the group ids among some of the training rows that have one."""
    if not percent:
        return task
    random, relations = np.random.default_rng(seed), task.train.relations
    groups = relations.classes.copy()
    rows = random.permutation(np.flatnonzero(np.bincount(groups)[groups] > 1))
    rows = rows[: len(rows) * percent // 100]
    groups[rows] = groups[random.permutation(rows)]
    train = dataclasses.replace(task.train, relations=kc.Relations(len(groups), groups))
    return dataclasses.replace(task, train=train)


def spread(shares: Iterable[Any]) -> str:
    values = [100 * float(share) for share in shares]
    return f"{statistics.mean(values):.1f} ± {statistics.stdev(values):.1f}"


def table(header: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    rows = header, ["---"] * len(header), *lines
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _python(words: str, *arguments: object) -> str:
    command = [sys.executable, *words.split(), *map(str, arguments)]
    return subprocess.check_output(command, text=True)


def _total(rules: dict[str, Any], key: str) -> int:
    return sum(rule[key] for rule in rules.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the data sets")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark"))
    parser.add_argument("--seeds", type=int, default=3, help="at least 2")
    parser.add_argument("--only", nargs="+", choices=PAGES, default=[*PAGES])
    args = parser.parse_args()
    experiments.start_tensorflow()
    args.out.mkdir(parents=True, exist_ok=True)
    benchmark = Benchmark(args.data, args.out, args.seeds)
    for part in args.only:
        made, page = getattr(benchmark, part)(), DOCS / PAGES[part]
        print(made, end="\n\n", flush=True)
        before, mark, rest = page.read_text("utf-8").partition(f"<!-- {part} -->\n\n")
        page.write_text(before + mark + made + rest[rest.index("\n\n") :], "utf-8")


if __name__ == "__main__":
    main()
