"""`keras-constraints propose`: pairs of rows that probably mean the same."""

import argparse
import sys
from typing import Any

import numpy as np

from keras_constraints.cli import options
from keras_constraints.experiments import add_option, start_tensorflow
from keras_constraints.pretrained.files import ModelFiles
from keras_constraints.relations.relations import EQUIVALENT
from keras_constraints.storage.csv_output import write_csv
from keras_constraints.tables import Table
from keras_constraints.tables.table import TRAIN

COLUMNS = "first", "second", "relation", "confidence", "first_text", "second_text"


def add_parser(subparsers: Any) -> None:
    summary = "write pairs that probably mean the same as CSV to standard output"
    parser = options.add_table_command(subparsers, propose, summary)
    about = "hf://OWNER/NAME or a model's folder (default: only n-grams are compared)"
    add_option(parser, "--encoder NAME", about)
    add_option(parser, "--min-confidence P", default=0.8)


def propose(args: argparse.Namespace) -> None:
    from keras_constraints.classification.proposals import propose_pairs

    if args.vectors and args.encoder:
        raise ValueError("--vectors would take the place of --encoder. Give only one.")
    table = options.table_from_options(args)
    table.check_labels()
    # Held-out rows and their labels must not shape what training is told.
    rows = np.arange(len(table))
    rows = rows if table.split is None else rows[table.split == TRAIN]
    if len(rows) < 2:
        raise ValueError(f"{table.path} has no two training rows to pair. Add rows.")
    labels = [table.labels[row] or None for row in rows]
    pairs, confidence = propose_pairs(_vectors(args, table, rows), labels)
    pairs, classes = rows[pairs], table.relations.classes
    kept = (confidence >= args.min_confidence) & np.not_equal(*classes[pairs].T)
    ids, texts = table.ids, table.texts
    lines = (
        (ids[a], ids[b], EQUIVALENT, f"{sure:.2f}", texts[a], texts[b])
        for (a, b), sure in zip(pairs[kept], confidence[kept], strict=True)
    )
    write_csv(sys.stdout, COLUMNS, lines)
    advice = "Delete those that are wrong, and give the file to fit as --pairs."
    if not kept.any():
        advice = "Try a lower --min-confidence."
    if all(labels):
        advice = "All have a label, so pairs would add nothing. Add rows without one."
    found = f"Proposed {kept.sum():,} pair(s) among {len(rows):,} rows."
    print(found, advice, file=sys.stderr)


def _vectors(args: argparse.Namespace, table: Table, rows: np.ndarray) -> np.ndarray:
    if args.vectors:
        from keras_constraints.classification import preprocessing

        x, y = options.read_vectors(args.vectors, table)[rows], table.label_codes[rows]
        scaling = preprocessing.column_scaling(x, y, np.flatnonzero(y >= 0))
        return preprocessing.scaled(x, *scaling)
    files = ModelFiles(args.encoder) if args.encoder else None
    start_tensorflow()
    from keras_constraints.classification.features import TextFeatures

    texts = [table.texts[row] for row in rows]
    return TextFeatures(texts, files).vectors(texts)
