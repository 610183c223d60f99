"""Scores the table classifier on real tables, beside its rivals.

Run it again with the same --out to resume.
"""

import argparse
import dataclasses
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import keras_constraints as kc
from keras_constraints import experiments
from keras_constraints.classification.task import table_task
from keras_constraints.experiments import Task
from keras_constraints.tables import read_table
from scripts.benchmarks.common import reporting
from scripts.benchmarks.common.csv_files import read_rows
from scripts.benchmarks.common.reporting import percent, print_table
from scripts.benchmarks.common.running import cached
from scripts.benchmarks.common.tfidf_peer import best_peer

FEW, WRONG, XSID = "Advising, a fifth labelled", "Advising, wrong groups", "xSID"
TABLES = {
    "Advising": ("advising/questions.csv", None),
    FEW: ("advising/questions_few_labels.csv", None),
    WRONG: ("advising/questions_wrong_groups.csv", None),
    XSID: ("xsid/intents.csv", None),
    "BeliefBank": ("beliefbank/facts.csv", "beliefbank/rules.csv"),
}
WRONG_PERCENTS = (0, 2, 20, 50, 100)
PARTS = "tables", "phases", "suspects", "noise"
_QUIET: dict[str, Any] = {"resume": True, "verbose": False}
Runs = list[dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Benchmark:
    data: Path
    out: Path
    seeds: int
    update_docs: bool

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

    def full(self, name: str, wrong_percent: int = 0) -> Runs:
        task = self.task(name)
        if wrong_percent:
            name = f"{name} {wrong_percent} percent wrong"
        return self.runs(name, lambda seed: shuffled(task, wrong_percent, seed), "full")

    def long_baseline(self, name: str) -> Runs:
        """Trains a baseline for the steps of both models that `full` trains."""
        task = self.task(name)
        task = dataclasses.replace(task, epochs=2 * task.epochs)
        return self.runs(f"{name} baseline", lambda _: task, "baseline")

    def self_training(self, name: str) -> Runs:
        """Trains in the same two phases, with no relation among the training rows."""
        task = self.task(name)
        train = dataclasses.replace(
            task.train, relations=kc.Relations(len(task.train.y))
        )
        task = dataclasses.replace(task, train=train, distill_arguments={"teach": True})
        return self.runs(f"{name} self-training", lambda _: task, "full")

    def peer(self, name: str) -> dict[str, Any]:
        return cached(self.out / "peers.json", name, lambda: best_peer(self.task(name)))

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
                    percent(run["test"][key] for run in baseline),
                    f"{100 * peer[key]:.1f} ({peer['variant']})",
                    percent(run["test"][key] for run in full),
                    percent(run["test"][f"{key}_reconciled"] for run in baseline),
                    f"{100 * peer[f'{key}_reconciled']:.1f}",
                    percent(run["test"][f"{key}_reconciled"] for run in full),
                ]
            )
        rivals = ["baseline", "TF-IDF", "`full`"]
        return print_table(
            ["task", *rivals, *(f"{r}, reconciled" for r in rivals)], lines
        )

    def phases(self) -> str:
        lines = []
        for name in FEW, XSID, "BeliefBank":
            alone, full = self.self_training(name), self.full(name)
            key = "f1" if "f1" in full[0]["test"] else "accuracy"
            rules = [run["phases"][-1]["audit"]["test"]["rules"] for run in full]
            lines.append(
                [
                    name + (" (F1)" if key == "f1" else ""),
                    percent(run["test"][key] for run in alone),
                    percent(run["phases"][0]["scores"]["test"][key] for run in full),
                    percent(run["test"][key] for run in full),
                    *(
                        percent(_total(r, how) / _total(r, "count") for r in rules)
                        for how in ("alone", "reconciled")
                    ),
                ]
            )
        header = ["task", "self-training", "`full` after phase 1", "after phase 2"]
        return print_table([*header, "rules broken", "rules broken, reconciled"], lines)

    def suspects(self) -> str:
        wrong, right = (read_table(self.data / TABLES[n][0]) for n in (WRONG, FEW))
        moved = zip(wrong.ids, wrong.groups, right.groups, strict=True)
        wrong_ids = {name for name, given, true in moved if given != true}
        found = []
        for seed in range(len(self.full(WRONG))):
            path = self.folder(WRONG) / f"seed-{seed}" / "suspects.csv"
            found.append([row["id"] in wrong_ids for row in read_rows(path)])
        line = [
            percent(np.mean(hits[:100]) for hits in found),
            percent(np.mean(hits) for hits in found),
            percent(sum(hits) / len(wrong_ids) for hits in found),
        ]
        header = ["right among the first 100", "right among all", "wrong rows found"]
        return print_table(header, [line])

    def noise(self) -> str:
        figure, lines = Figure((8, 3), layout="constrained"), []
        for panel, name in zip(figure.subplots(1, 2), (FEW, XSID), strict=True):
            runs = [self.full(name, wrong_percent) for wrong_percent in WRONG_PERCENTS]
            curves = {
                "full": [[run["test"]["accuracy"] for run in own] for own in runs],
                "baseline": [
                    [run["check"]["attempts"][0]["test"]["accuracy"] for run in own]
                    for own in runs
                ],
            }
            for method, values in curves.items():
                lines.append([name, f"`{method}`", *map(percent, values)])
                means, errors = np.mean(values, 1), np.std(values, 1, ddof=1)
                panel.errorbar(WRONG_PERCENTS, 100 * means, 100 * errors, label=method)
            panel.set(title=name, xlabel="rows moved to a random group, %")
        figure.axes[0].set_ylabel("test accuracy, %")
        figure.axes[0].legend()
        folder = reporting.page_with("noise").parent if self.update_docs else self.out
        figure.savefig(folder / "noise.png", dpi=110, metadata={"Software": None})
        return print_table(
            ["task", "method", *(f"{p}%" for p in WRONG_PERCENTS)], lines
        )


def shuffled(task: Task, wrong_percent: int, seed: int) -> Task:
    """Shuffles the group ids among some of the training rows that have one."""
    if not wrong_percent:
        return task
    random, relations = np.random.default_rng(seed), task.train.relations
    groups = relations.classes.copy()
    rows = random.permutation(np.flatnonzero(np.bincount(groups)[groups] > 1))
    rows = rows[: len(rows) * wrong_percent // 100]
    groups[rows] = groups[random.permutation(rows)]
    train = dataclasses.replace(task.train, relations=kc.Relations(len(groups), groups))
    return dataclasses.replace(task, train=train)


def _total(rules: dict[str, Any], key: str) -> int:
    return sum(rule[key] for rule in rules.values())


def main(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="the folder of the data sets")
    parser.add_argument("--out", type=Path, default=Path("runs/tables"))
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    reporting.add_seeds(parser)
    reporting.add_update_docs(parser)
    args = parser.parse_args()
    experiments.start_tensorflow()
    benchmark = Benchmark(args.data, args.out, args.seeds, args.update_docs)
    for part in args.only:
        table = getattr(benchmark, part)()
        if args.update_docs:
            reporting.update_docs(part, table)
