"""`keras-constraints predict`: a label and a score for each row of a table."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_constraints.cli.options import add_table_options, table_from_options
from keras_constraints.experiments import folders, start_tensorflow
from keras_constraints.storage import read_json
from keras_constraints.tables import Table, write_csv
from keras_constraints.tables.columns import MissingColumn
from keras_constraints.text.task import NAME
from keras_constraints.text.vectors import read_vectors

PROGRESS_ROWS = 50_000


def add_parser(subparsers: Any) -> None:
    summary = "write id, prediction and score as CSV to standard output"
    parser = subparsers.add_parser("predict", help=summary, description=summary)
    parser.add_argument(
        "folder",
        type=Path,
        metavar="DIR",
        help="made by fit, or by compare, whose best method is used",
    )
    add_table_options(parser, need_labels=False)
    parser.add_argument(
        "--vectors",
        type=Path,
        metavar="FILE",
        help="if the model was fitted on vectors",
    )
    parser.set_defaults(handler=run)


def run(args: argparse.Namespace) -> None:
    folder, settings = _finished_run(args.folder)
    table = _read_table(args, settings["task_settings"]["columns"])
    inputs = _inputs(table, args.vectors, settings["task_settings"]["vector_width"])
    start_tensorflow()
    from keras_constraints.text.serving import classify, load_classifier

    answers = classify(load_classifier(folder / folders.SAVED_MODEL), inputs)

    def rows() -> Iterator[tuple[str, str, str]]:
        for done, (label, score) in enumerate(answers):
            if done and not done % PROGRESS_ROWS:
                print(f"{done:,} of {len(table):,} rows", file=sys.stderr)
            yield table.ids[done], label, f"{score:.6f}"

    write_csv(sys.stdout, ["id", "prediction", "score"], rows())


def _finished_run(folder: Path) -> tuple[Path, dict[str, Any]]:
    if compared := read_json(folder / folders.METRICS, folders.COMPARISON):
        folder /= compared["methods"][compared["best"]]["runs"][0]
    settings = read_json(folder / folders.SETTINGS, folders.RUN)
    if (
        not settings
        or settings["task"] != NAME
        or not (folder / folders.METRICS).exists()
    ):
        raise ValueError(
            f"{folder} is not a finished run on a table. Give the --out folder of "
            "`keras-constraints fit`, then the table."
        )
    return folder, settings


def _read_table(args: argparse.Namespace, fitted: dict[str, str]) -> Table:
    """A column without a flag goes by its header in `fit`, or else by its usual one."""
    given = {name: value for name, value in vars(args).items() if value is not None}
    remembered = {f"{role}_column": header for role, header in fitted.items()}
    while True:
        options = argparse.Namespace(**{**vars(args), **remembered, **given})
        try:
            return table_from_options(options, need_labels=False)
        except MissingColumn as missing:
            if not remembered.pop(f"{missing.role}_column", None):
                raise


def _inputs(table: Table, path: Path | None, width: int | None) -> Any:
    if width is None:
        if path:
            raise ValueError("This model was fitted on texts. Leave out --vectors.")
        return table.texts
    vectors = read_vectors(path, table) if path else None
    if vectors is None or vectors.shape[1] != width:
        raise ValueError(
            f"This model was fitted on vectors of width {width}. Give --vectors a .npy "
            "file of such vectors, one for each row."
        )
    return vectors
