"""Scores the table classifier on real tables, beside logistic regression.

It calls the estimator, which gives the answers of `fit` without writing an export. Run
it again with the same --out to resume.
"""

import argparse
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import f1_score
from sklearn.metrics.pairwise import cosine_similarity

import keras_constraints as kc
from keras_constraints import experiments
from keras_constraints.classification.features import pretrained_vectors
from keras_constraints.classification.task import encode_labels, table_task
from keras_constraints.pretrained.files import ModelFiles
from keras_constraints.sklearn import ConstrainedClassifier
from keras_constraints.tables import Table, read_table
from keras_constraints.tables.pairs import NO_PAIRS_FILE
from keras_constraints.tables.splitting import split_rows, training_labels
from keras_constraints.tables.table import TEST, TRAIN, VALIDATION
from scripts.benchmarks.common import reporting
from scripts.benchmarks.common.logistic_peer import best_peer, tf_idf_features
from scripts.benchmarks.common.reporting import percent, print_table
from scripts.benchmarks.common.running import cached

ALL, FEW, XSID = "Advising", "Advising, a fifth labelled", "xSID"
TABLES = {
    ALL: ("advising/questions.csv", None),
    FEW: ("advising/questions_few_labels.csv", None),
    "Advising, wrong groups": ("advising/questions_wrong_groups.csv", None),
    XSID: ("xsid/intents.csv", None),
    "BeliefBank (F1)": ("beliefbank/facts.csv", "beliefbank/rules.csv"),
}
ENCODERS = BUILT_IN, PRETRAINED = "built-in", "MiniLM"
ENGLISH = "hf://sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "hf://sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
PARTS = "tables", "noise", "scores", "abstaining"
WRONG_PERCENT, INTENTS = 20, 77
Figures = dict[str, Any]
Lines = Iterator[list[str]]


@dataclass(frozen=True)
class Case:
    """A table, and the name of any pretrained encoder."""

    table: Table
    encoder: str | None

    def texts(self, rows: Any) -> list[str]:
        return np.array(self.table.texts, object)[rows].tolist()

    def fit(self, seed: int) -> ConstrainedClassifier:
        table, rows = self.table, np.flatnonzero(self.table.split != TEST)
        names = training_labels(table, split_rows(table))
        model = ConstrainedClassifier(self.encoder, random_state=seed, no_label=-1)
        return model.fit(
            self.texts(rows),
            encode_labels(table, names)[rows],
            relations=table.relations_among(rows, names),
            validation=np.asarray(table.split)[rows] == VALIDATION,
        )

    def score(self, answer: Callable[[Any], np.ndarray]) -> Figures:
        """Returns the test accuracy, or with two labels F1, alone and reconciled."""
        test = table_task(self.table).test
        assert test
        alone, found = answer(test.x), {}
        both = {"alone": alone, "reconciled": kc.reconcile(alone, test.relations)}
        for name, answers in both.items():
            said, two = answers.argmax(axis=1), answers.shape[1] == 2
            found[name] = f1_score(test.y, said) if two else np.mean(said == test.y)
        gaps = alone.max(axis=1) - (alone.argmax(axis=1) == test.y)
        bins = (10 * alone.max(axis=1)).astype(int).clip(max=9)
        # What rows that are right exactly as often as their scores say would give.
        draws = np.random.default_rng(0).random((100, len(bins))) < alone.max(axis=1)
        by_luck = [np.bincount(bins, alone.max(axis=1) - right) for right in draws]
        found["luck"] = np.abs(by_luck).sum(axis=1).mean() / len(bins)
        return found | {"error": abs(np.bincount(bins, gaps)).sum() / len(bins)}

    def ours(self, seed: int, truth: Table | None = None) -> Figures:
        """Scores the model, and given their labels, its errors on unlabelled rows."""
        model, rows = self.fit(seed), np.flatnonzero(~self.table.labelled)
        found = self.score(model.predict_proba)
        if truth and len(rows):
            names = training_labels(self.table, split_rows(self.table))
            answers = model.predict_proba(self.texts(rows))
            wrong = answers.argmax(axis=1) != encode_labels(truth, names)[rows]
            found["sure errors"] = np.mean(answers.max(axis=1)[wrong] > 0.9)
        return found

    def with_few_labels(self, count: int | None, seed: int) -> Figures:
        table = few_labels(self.table, count or len(self.table), seed)
        return replace(self, table=table).ours(seed, self.table)

    def features(self) -> dict[str, Callable[[Any], Any]]:
        if self.encoder:
            return {"vectors": partial(pretrained_vectors, ModelFiles(self.encoder))}
        return tf_idf_features(self.texts(self.table.split == TRAIN))

    def peer(self, seed: int) -> Figures:
        """Scores the script, which draws no random numbers."""
        task = table_task(self.table)
        name, answer = best_peer(task.train, task.validation, self.features())
        return {"variant": name, **self.score(answer)}

    def abstaining(self, seed: int) -> Figures:
        """Leaves a fifth of the classes out, and counts the test rows refused."""
        table, random = self.table, np.random.default_rng(seed)
        left_out = random.permutation(table.label_names)[: len(table.label_names) // 5]
        is_new = np.isin([own[0] for own in table.labels], left_out)
        split = np.where(is_new, TEST, np.asarray(table.split))
        case = replace(self, table=replace(table, split=split))
        # All rows of those classes are asked, as their test rows alone are few.
        asked, is_new = self.texts(split == TEST), is_new[split == TEST]
        of = [*case.features().values()][-1]
        train = of(case.texts(split == TRAIN))
        refused = {"ours": case.fit(seed).abstains(asked)}
        for count in 1, 5:
            known, unknown = (
                np.sort(cosine_similarity(of(texts), train))[:, -count:].mean(axis=1)
                for texts in (case.texts(split == VALIDATION), asked)
            )
            refused[f"cosine {count}"] = unknown < np.quantile(known, 0.05)
        return {
            k: [1 - v[~is_new].mean(), v[is_new].mean()] for k, v in refused.items()
        }


def unrelated(table: Table) -> Table:
    """Takes away the relations among the training rows."""
    groups = np.array(table.groups, object)
    groups[table.split == TRAIN] = None
    none: Any = [None] * len(table)
    return replace(table, groups=groups.tolist(), operations=none, pairs=NO_PAIRS_FILE)


def shuffled(table: Table, wrong_percent: int, seed: int) -> Table:
    """Shuffles the groups among some training rows, and leaves no other relation."""
    random, groups = np.random.default_rng(seed), np.array(table.groups, object)
    grouped = (table.split == TRAIN) & table.relations.covered("equivalent")
    rows = random.permutation(np.flatnonzero(grouped))
    rows = rows[: len(rows) * wrong_percent // 100]
    groups[rows] = groups[random.permutation(rows)]
    return replace(unrelated(table), groups=groups.tolist())


def few_labels(table: Table, count: int, seed: int) -> Table:
    """Keeps the label on `count` training rows of each class, and no relation."""
    labels, seen = [*table.labels], Counter[Any]()
    for row in np.random.default_rng(seed).permutation(len(table)):
        if np.asarray(table.split)[row] == TRAIN:
            seen[labels[row]] += 1
            labels[row] = labels[row] if seen[labels[row]] <= count else ()
    return replace(unrelated(table), labels=labels)


def by_group(table: Table) -> Table:
    """Makes a table of the largest groups, with each as a class."""
    sizes = Counter(np.array(table.groups, object)[table.split == TRAIN].tolist())
    largest = dict(sizes.most_common(INTENTS))
    rows = np.flatnonzero([group in largest for group in table.groups])
    none: Any = [None] * len(rows)
    return Table(
        table.path,
        [table.ids[row] for row in rows],
        [table.texts[row] for row in rows],
        [(str(table.groups[row]),) for row in rows],
        none,
        none,
        NO_PAIRS_FILE,
        np.asarray(table.split)[rows],
    )


@dataclass(frozen=True)
class Benchmark:
    data: Path
    out: Path
    seeds: int
    encoders: list[str]

    def case(self, name: str, encoder: str) -> Case:
        table, pairs = TABLES[name]
        found = read_table(self.data / table, pairs=pairs and self.data / pairs)
        pretrained = MULTILINGUAL if name == XSID else ENGLISH
        return Case(found, None if encoder == BUILT_IN else pretrained)

    def runs(self, name: str, run: Callable[[int], Figures]) -> Figures:
        """Returns each figure as a list over the seeds."""
        path = self.out / (re.sub(r"\W+", "-", name) + ".json")
        found = [cached(path, str(n), partial(run, n)) for n in range(self.seeds)]
        return {key: [one[key] for one in found] for key in found[0]}

    def tables(self) -> Lines:
        header = ["table", "encoder", "the script", "baseline", "`fit`"]
        yield [*header, "the script, reconciled", "`fit`, reconciled"]
        for encoder, name in product(self.encoders, TABLES):
            case = self.case(name, encoder)
            full = self.runs(f"{name} {encoder}", case.ours)
            # Wrong groups change nothing for a model that does not read them.
            plain = FEW if "wrong" in name else name
            alone = replace(case, table=unrelated(case.table))
            baseline = self.runs(f"{plain} {encoder} baseline", alone.ours)
            peer = replace(self, seeds=1).runs(f"{name} {encoder} peer", case.peer)
            scores = (percent(one["alone"]) for one in (peer, baseline, full))
            together = (percent(one["reconciled"]) for one in (peer, full))
            yield [name, encoder, *scores, *together]

    def noise(self) -> Lines:
        yield ["xSID's training rows in wrong groups", "`fit`"]
        table = self.case(XSID, BUILT_IN).table

        def run(seed: int) -> Figures:
            return Case(shuffled(table, WRONG_PERCENT, seed), None).ours(seed)

        found = self.runs(f"{XSID} {WRONG_PERCENT} wrong", run)
        yield [f"{WRONG_PERCENT}%", percent(found["alone"])]

    def scores(self) -> Lines:
        header = ["classes", "labels a class", "encoder", "accuracy"]
        yield [*header, "calibration error", "by luck alone", "sure errors"]
        kinds = ("Advising's 59", f"its {INTENTS} largest groups")
        for encoder, kind, count in product(self.encoders, kinds, (2, 5, None)):
            whole = self.case(ALL, encoder)
            truth = whole.table if kind == kinds[0] else by_group(whole.table)
            run = partial(replace(whole, table=truth).with_few_labels, count)
            ours = self.runs(f"{kind} {count} {encoder}", run)
            yield [
                *(kind, str(count or "all"), encoder, percent(ours["alone"])),
                *(reporting.mean_std(ours[key], 3) for key in ("error", "luck")),
                percent(ours["sure errors"]) if count else "",
            ]

    def abstaining(self) -> Lines:
        yield ["encoder", "signal", "known classes kept", "left-out classes refused"]
        signals = {"ours": "`--abstain`", "cosine 1": "cosine to the nearest row"}
        signals["cosine 5"] = "mean cosine to the five nearest"
        for encoder in self.encoders:
            found = self.runs(f"abstain {encoder}", self.case(ALL, encoder).abstaining)
            for key, signal in signals.items():
                yield [encoder, signal, *map(percent, np.transpose(found[key]))]


def main(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="the folder of the data sets")
    parser.add_argument("--out", type=Path, default=Path("runs/tables"))
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--encoders", nargs="+", choices=ENCODERS, default=ENCODERS)
    reporting.add_seeds(parser)
    reporting.add_update_docs(parser)
    args = parser.parse_args()
    experiments.start_tensorflow()
    benchmark = Benchmark(args.data, args.out, args.seeds, args.encoders)
    for part in args.only:
        lines = getattr(benchmark, part)()
        table = print_table(next(lines), lines)
        if args.update_docs:
            reporting.update_docs(part, table)
