"""`keras-constraints fit` and `compare`: train one classifier, or every method."""

import argparse
import sys
from pathlib import Path
from typing import Any

from keras_constraints import experiments
from keras_constraints.classification import task as table_tasks
from keras_constraints.classification.solver import is_solved
from keras_constraints.cli import options
from keras_constraints.experiments import METHODS, add_option, add_options, folders
from keras_constraints.pretrained.files import ModelFiles
from keras_constraints.storage import lock_folder, read_json
from keras_constraints.storage.hub import HUB
from keras_constraints.tables import check_table

COMPARED_WEIGHTS = 0.03, 0.1, 0.3
_TRAINING = {
    "--encoder NAME": "a pretrained model, as hf://OWNER/NAME or a folder, or your own "
    ".keras file",
    "--fine-tune": "train the pretrained encoder too",
    "--epochs N": f"of both phases together (default: {table_tasks.EPOCHS}, or with "
    f"--fine-tune, {table_tasks.FINE_TUNING_EPOCHS})",
    "--learning-rate RATE": f"default: {table_tasks.LEARNING_RATE}, or with a .keras "
    f"encoder, {table_tasks.OWN_ENCODER_LEARNING_RATE}, or with --fine-tune, "
    f"{table_tasks.FINE_TUNING_LEARNING_RATE}",
}


def add_parser(subparsers: Any) -> None:
    one = options.add_table_command(subparsers, fit, "train a classifier and export it")
    summary = "train by every method, and say whether the relations help"
    many = options.add_table_command(subparsers, compare, summary)
    for parser in one, many:
        add_option(parser, "--out DIR", "the folder to write", required=True)
        add_options(parser, _TRAINING)
    add_option(one, "--weight W", f"of the constraints (default: {table_tasks.WEIGHT})")
    experiments.add_run_options(one)

    add_option(many, "--seeds N", default=3)
    about = "gains are against the first (default: baseline and full, or all if a "
    about += "small encoder takes gradient steps)"
    add_option(many, "--methods M...", about, choices=METHODS)
    about = f"to choose from on validation rows (default: {COMPARED_WEIGHTS})"
    add_option(many, "--weights W...", about)


def fit(args: argparse.Namespace) -> None:
    with experiments.folder_from_options(args):
        settings = args.out / folders.SETTINGS
        begun = read_json(settings, folders.RUN) if args.resume else None
        task = _task(args, [args.method], args.weight is not None, begun)
        metrics = experiments.run_from_options(task, args)
    for name, split in task.held_out.items():
        scores, audit = metrics[name], metrics["phases"][-1]["audit"][name]
        num_rows = len(split.scored)
        print(f"{name} accuracy: {scores['accuracy']:.1%} of {num_rows:,} rows")
        if scores.get("f1_micro") is not None:
            print("  F1: {f1_micro:.1%} micro, {f1_macro:.1%} macro".format_map(scores))
        if rules := audit.get("rules", {}).values():
            count, alone = (sum(r[key] for r in rules) for key in ("count", "alone"))
            print(
                f"  its answers break {alone:,} of {count:,} rules; reconciled, "
                f"{scores['accuracy_reconciled']:.1%} are right"
            )
    if found := metrics.get("reliability"):
        print(f"expected calibration error: {found['calibration_error']:.3f}")
    if len(metrics["phases"]) > 1:
        print(f"kept: the weights of {metrics['kept']}")
    if (metrics.get("check") or {}).get("num_suspects"):
        print(f"suspect relations: {args.out / folders.SUSPECTS}")
    print(f"model: {args.out / folders.SAVED_MODEL}")
    print(f"report: {args.out / folders.REPORT}")


def compare(args: argparse.Namespace) -> None:
    folders.check_kind(args.out, folders.COMPARISON)
    with lock_folder(args.out):
        begun = read_json(args.out / folders.SETTINGS, folders.COMPARISON)
        task = _task(args, args.methods or [], args.weights is not None, begun)
        # Each run of a pretrained encoder stores it, which takes hundreds of MB.
        is_brief = task.settings["solved"] or _is_pretrained(args.encoder)
        usual = ["baseline", "full"] if is_brief else METHODS
        methods = (args.methods or usual) if _has_relations(task) else ["baseline"]
        weights = {
            name: args.weights or COMPARED_WEIGHTS
            for name in methods
            if not (task.settings["solved"] and is_solved(METHODS[name]))
        }
        metrics = experiments.compare(
            task, args.out, methods, args.seeds, weights=weights
        )
    print(f"{'method':16}{metrics['split']} accuracy, with its standard deviation")
    for name, result in metrics["methods"].items():
        accuracy = result[metrics["split"]]["accuracy"]
        spread = "" if accuracy["std"] is None else f" ± {accuracy['std']:.1%}"
        print(f"{name:16}{accuracy['mean']:.1%}{spread}")
    print(f"{metrics['verdict']}\nreport: {args.out / folders.REPORT}")


def _check_options(args: argparse.Namespace) -> None:
    if args.epochs is not None and args.epochs < 2:
        raise ValueError(f"--epochs must be at least 2, not {args.epochs}.")
    if args.encoder and Path(args.encoder).resolve().is_relative_to(args.out.resolve()):
        raise ValueError(
            f"--encoder {args.encoder} is inside the folder that is about to be "
            "written. Move the file, or choose another --out."
        )
    if args.fine_tune and not _is_pretrained(args.encoder):
        raise ValueError(
            "--fine-tune needs a pretrained --encoder: hf://OWNER/NAME, or a folder."
        )
    if args.vectors and _is_pretrained(args.encoder):
        raise ValueError(
            "--vectors would take the place of the pretrained --encoder. Give only one."
        )


def _is_pretrained(encoder: str | None) -> bool:
    return bool(encoder and (encoder.startswith(HUB) or Path(encoder).is_dir()))


def _task(
    args: argparse.Namespace, methods: list[str], has_weight: bool, begun: Any
) -> experiments.Task:
    """Makes the task. With the settings of a `begun` folder, it trains as that did."""
    _check_options(args)
    earlier = (begun or {}).get("task_settings", {})
    solve = all(is_solved(METHODS[name]) for name in methods)
    solve = earlier.get("solved", False) if begun else solve
    table = options.table_from_options(args)
    pretrained = ModelFiles(args.encoder) if _is_pretrained(args.encoder) else None
    own = Path(args.encoder) if args.encoder and not pretrained else None
    task = table_tasks.table_task(
        table,
        args.vectors and options.read_vectors(args.vectors, table),
        own,
        pretrained=pretrained,
        fine_tune=args.fine_tune,
        # These options speak of gradient steps, so they ask for them.
        solve=solve and not (args.epochs or args.learning_rate or has_weight),
        keep_validation=bool(begun) and "trained_on_validation" not in earlier,
        epochs=args.epochs,
        learning_rate=args.learning_rate,
        separator=args.label_separator or "|",
        reading=options.reading_options(args),
    )
    notes = check_table(table)["warnings"]
    if not _has_relations(task):
        notes.append("No training rows are related, so every method is the baseline.")
    for note in notes:
        print(f"warning: {note}", file=sys.stderr)
    rows = f"{len(task.train.y):,} rows, {len(task.train.scored):,} of them labelled"
    how = "the solver" if task.settings["solved"] else "gradient steps"
    print(f"training on {rows}, by {how}", file=sys.stderr)
    if own:
        # A file that will not do is refused before anything is written.
        task.build()
    return task


def _has_relations(task: experiments.Task) -> bool:
    return any(task.train.relations.summary().coverage.values())
