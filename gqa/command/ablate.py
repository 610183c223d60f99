"""Repeats the paper's Table 2 and Figure 4.

Trains every row of the table with several seeds, then rows 1 and 6 on shares of the
questions. Run it again to resume.
"""

import argparse
from functools import partial

from gqa.command import training_options
from gqa.command.options import above_zero, add_count
from gqa.preparation.prepared import read_prepared
from gqa.training import relations
from gqa.training.ablation import ablate, check_folder
from gqa.training.table2 import BASELINE_ROW, CURVE_ROW, ROWS
from keras_constraints.experiments import start_tensorflow
from keras_constraints.storage import lock_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    training_options.add_training_options(parser)
    add_count(parser, "--seeds", 4, "runs of each row")
    add_list = partial(parser.add_argument, nargs="+")
    text = "from 1 to 19 (default: all); row 1 is always run"
    add_list("--rows", type=int, choices=ROWS, default=[*ROWS], metavar="N", help=text)
    text = (
        "of the questions, for Figure 4; none skips it (default with row 6: 0.25 0.5)"
    )
    add_list("--fractions", type=above_zero(1), nargs="*", metavar="SHARE", help=text)
    text = "factors on the relations' weights; validation picks one for each row"
    add_list("--weights", type=above_zero(), default=[1.0], metavar="FACTOR", help=text)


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
    with training_options.features_from(args) as features:
        recipe = training_options.recipe_from(args, data, features)
        start_tensorflow()
        from gqa.training.task import make_task

        task_for = partial(
            make_task, data, features, recipe, relations.available(train)
        )
        print(ablate(task_for, args.out, rows, fractions, args.seeds, args.weights))
    print(f"Wrote {args.out}; see {args.out / 'table2' / 'report.html'}")
