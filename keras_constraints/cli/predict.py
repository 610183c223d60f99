"""`keras-constraints predict`: a label and a score for each row of a table."""

import argparse
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from keras_constraints.classification.task import NAME
from keras_constraints.cli import options
from keras_constraints.experiments import folders, start_tensorflow
from keras_constraints.progress import progress
from keras_constraints.relations.label_graph import LabelGraph
from keras_constraints.relations.relations import Relations
from keras_constraints.storage import read_json
from keras_constraints.storage.csv_output import write_csv
from keras_constraints.tables import Table, TableError
from keras_constraints.tables.errors import quote_some
from keras_constraints.tables.formats.decoding import UnlessUnicode

_RELATION_OPTIONS = "pairs", "yes_label", "group_column", "confidence"


def add_parser(subparsers: Any) -> None:
    summary = "write id, prediction and score as CSV to standard output"
    parser = options.add_table_command(subparsers, predict, summary, need_labels=False)
    about = "make the answers obey the table's groups and the --pairs"
    parser.add_argument("--reconcile", action="store_true", help=about)
    about = "leave the prediction empty for a row that is unlike the training rows"
    parser.add_argument("--abstain", action="store_true", help=about)


def predict(args: argparse.Namespace) -> None:
    for name in _RELATION_OPTIONS:
        if getattr(args, name) is not None and not args.reconcile:
            raise ValueError(
                f"--{name.replace('_', '-')} has no effect on rows that are answered "
                "one by one. Add --reconcile, or leave it out."
            )
    folder, settings = _finished_run(args.folder)
    fitted = settings["task_settings"]
    table = _read_table(args, fitted)
    relations = _relations(table, fitted) if args.reconcile else None
    inputs = _inputs(table, args.vectors, fitted["vector_width"])
    start_tensorflow()
    from keras_constraints.classification.predicting import ServedClassifier

    served = ServedClassifier(folder / folders.SAVED_MODEL, fitted, args.abstain)
    if relations is None:
        answers = progress("Predicting", served.classify(inputs), total=len(table))
    else:
        # All are reconciled first, so that an error leaves no output.
        found = served.reconcile(inputs, relations, table.ids)
        found = progress("Predicting", found, total=len(table))
        answers = (answer[1:] for answer in sorted(found))
        broken = "{before:,} of {rules:,} before reconciling, {after:,} after"
        if served.counts["left out"]:
            broken += ". Left out as doubtful: {left out:,}"
        print(f"Rules broken: {broken}.".format_map(served.counts), file=sys.stderr)
    named = zip(table.ids, answers, strict=True)
    rows = ((name, label, f"{score:.6f}") for name, (label, score) in named)
    write_csv(sys.stdout, ["id", "prediction", "score"], rows)
    if args.abstain:
        count = served.counts["refused"]
        print(f"No answer for {count:,} of {len(table):,} rows.", file=sys.stderr)


def _relations(table: Table, fitted: dict[str, Any]) -> Relations:
    """Returns the relations on the model's labels, and warns of idle ones."""
    names, multi_label = fitted["labels"], fitted["multi_label"]
    relations = table.relations_among(np.arange(len(table)), names, multi_label)
    rules, stated = table.pairs.rules, fitted.get("label_rules")
    if rules.plain.any() and table.find_yes(names, multi_label) is None:
        warnings.warn(
            f"{rules.plain.sum():,} 'entails' pair(s) in {table.pairs.path} were not "
            f"applied: it is unclear which of the labels {quote_some(names)} means "
            "yes. Name it with --yes-label, or fill the columns first_label and "
            "second_label.",
            stacklevel=1,
        )
    if not len(rules) and not len(relations.stated_links()):
        warnings.warn(
            f"No rows of {table.path} are related, so --reconcile changes nothing. Add "
            "a group column, name it with --group-column, or give --pairs.",
            stacklevel=1,
        )
    return relations.with_label_graph(stated and LabelGraph(**stated))


def _finished_run(folder: Path) -> tuple[Path, dict[str, Any]]:
    if compared := read_json(folder / folders.METRICS, folders.COMPARISON):
        folder /= compared["methods"][compared["best"]]["runs"][0]
    settings = read_json(folder / folders.SETTINGS, folders.RUN) or {}
    if settings.get("task") != NAME or not (folder / folders.METRICS).exists():
        raise ValueError(
            f"{folder} is not a finished run on a table. Give the --out folder of "
            "`keras-constraints fit`, then the table."
        )
    return folder, settings


def _read_table(args: argparse.Namespace, fitted: dict[str, Any]) -> Table:
    """Reads the table as `fit` read its own, unless a flag or the file differs."""
    given = {name: value for name, value in vars(args).items() if value is not None}
    # Earlier releases recorded only some headers.
    remembered = {f"{r}_column": name for r, name in fitted.get("columns", {}).items()}
    remembered |= {"yes_label": fitted.get("yes_label"), **fitted.get("reading", {})}
    if "encoding" in remembered:
        remembered["encoding"] = UnlessUnicode(remembered["encoding"])
    while True:
        merged = argparse.Namespace(**vars(args) | remembered | given)
        try:
            return options.table_from_options(merged, False, args.reconcile)
        except TableError as error:
            if not remembered.pop(error.absent or "", None):
                raise


def _inputs(table: Table, path: Path | None, width: int | None) -> np.ndarray:
    if width is None:
        if path:
            raise ValueError("This model was fitted on texts. Leave out --vectors.")
        return np.array(table.texts, object)
    vectors = options.read_vectors(path, table) if path else None
    if vectors is None or vectors.shape[1] != width:
        raise ValueError(
            f"This model was fitted on vectors of width {width}. Give --vectors a .npy "
            "file of such vectors, one for each row."
        )
    return vectors
