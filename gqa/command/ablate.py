"""`ablate`: the paper's Table 2 and Figure 4."""

import argparse
from typing import Any

from gqa.command.options import above_zero, at_least
from gqa.command.training_options import (
    add_training_options,
    features_from,
    recipe_from,
)
from gqa.preparation.prepared import read_prepared
from gqa.training import relations
from gqa.training.ablation import ablate, check_folder
from gqa.training.table2 import BASELINE_ROW, CURVE_ROW, ROWS
from gqa.training.task import make_task
from keras_constraints.experiments import Task, start_tensorflow
from keras_constraints.storage import lock_folder


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "ablate",
        help="run the paper's Table 2 and Figure 4",
        description="Trains every row of Table 2 with several seeds, then rows 1 "
        "and 6 on shares of the questions. Run it again to resume.",
    )
    add_training_options(parser)
    parser.add_argument(
        "--seeds", type=at_least(1), default=4, metavar="N", help="default: 4"
    )
    parser.add_argument(
        "--rows",
        type=int,
        nargs="+",
        choices=ROWS,
        default=list(ROWS),
        metavar="N",
        help="from 1 to 19 (default: all); row 1 is always run",
    )
    parser.add_argument(
        "--fractions",
        type=above_zero(1),
        nargs="*",
        metavar="SHARE",
        help="the shares of questions for Figure 4; give none to skip it (default: "
        "0.25 0.5, if row 6 is run)",
    )
    parser.add_argument(
        "--weights",
        type=above_zero(),
        nargs="+",
        default=[1.0],
        metavar="FACTOR",
        help="factors on the relations' weights; validation picks one for each row",
    )


def run(args: argparse.Namespace) -> None:
    check_folder(args.out)
    with lock_folder(args.out):
        _ablate(args)


def _ablate(args: argparse.Namespace) -> None:
    data = read_prepared(args.data)
    default = [0.25, 0.5] if CURVE_ROW in args.rows else []
    fractions = sorted({*(default if args.fractions is None else args.fractions)} - {1})
    numbers = {BASELINE_ROW, *args.rows, *([CURVE_ROW] if fractions else [])}
    rows, train = [ROWS[number] for number in sorted(numbers)], data.splits["train"]
    for row in rows:
        for name in row.relations:
            relations.require(train, name, f"Row {row.number} of --rows")
    with features_from(args) as features:
        recipe = recipe_from(args, data, features)

        def task_for(fraction: float) -> Task:
            task = make_task(
                data, features, recipe, relations.available(train), fraction
            )
            start_tensorflow()
            return task

        print(ablate(task_for, args.out, rows, fractions, args.seeds, args.weights))
    print(f"Wrote {args.out}; see {args.out / 'table2' / 'report.html'}")
