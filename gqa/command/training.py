"""The commands that train: one run, or all those of the paper's Table 2."""

import argparse
import contextlib
import os
from dataclasses import fields, replace
from functools import partial
from typing import Any

from gqa.command.options import FEATURES, add_command, features_from, flag_of
from gqa.features import FeatureStore
from gqa.outputs import warn
from gqa.photographs.backbone import Backbone
from gqa.preparation.prepared import Prepared, Rows, read_prepared
from gqa.training import ablation, relations
from gqa.training.ablation import BASELINE_ROW, CURVE_ROW, ROWS
from gqa.training.recipes import MODELS, BlipRecipe, Recipe
from keras_constraints import experiments
from keras_constraints.experiments import above_zero, add_option, at_least
from keras_constraints.storage import lock_folder

# From this many training questions on, the paper's model is the default.
_MANY_QUESTIONS = 100_000

_COUNTS = {
    "width": "the size of the embedding and of every hidden layer",
    "word_size": "the size of a word's vector in butd",
    "max_regions": "how many of an image's objects are used; grids are used whole",
    "batch_size": "questions per step",
    "epochs": "of both phases together",
    "distill_epochs": "how many of them go to phase 2",
    "steps_per_epoch": "by default, one pass over the labelled questions",
}


def add_commands(commands: Any) -> None:
    parser = add_command(commands, train)
    add_training_options(parser)
    experiments.add_run_options(parser)
    text = "any of %(choices)s (default: all that the data has)"
    add_option(parser, "--relations NAME...", text, choices=relations.WEIGHTS)
    text = "use the paper's weights of 0.5, 0.1 and 0.1 times this, not automatic ones"
    add_option(parser, "--weight FACTOR", text)
    text = "share each batch among N local GPUs (default: 1, or under TF_CONFIG, all)"
    add_option(parser, "--devices N", text)

    parser = add_command(commands, ablate)
    add_training_options(parser)
    add_option(parser, "--seeds N", "runs of each row", default=4)
    text = "from 1 to 19 (default: all); row 1 is always run"
    add_option(parser, "--rows N...", text, choices=ROWS)
    text = "of the questions, for Figure 4; none skips it (with row 6: 0.25 0.5)"
    add_option(parser, "--fractions SHARE", text, type=above_zero(1), nargs="*")
    text = "factors on the relations' weights; validation picks one for each row"
    add_option(parser, "--weights FACTOR...", text, default=[1.0])


def add_training_options(parser: argparse.ArgumentParser) -> None:
    add_option(parser, "data DATA", "made by `prepare`")
    add_option(parser, "--out FOLDER", required=True)
    sight = parser.add_mutually_exclusive_group(required=True)
    add_option(sight, "--features PATH", FEATURES)
    add_option(sight, "--blind", "train without images")
    group = parser.add_argument_group("model and schedule")
    text = (
        "butd is the paper's (default: blip on its own features, else compact for "
        f"fewer than {_MANY_QUESTIONS:,} questions, except on GQA's official files)"
    )
    group.add_argument("--model", choices=MODELS, help=text)
    text = "a pretrained text encoder for blip or compact: hf://OWNER/NAME or a folder"
    add_option(group, "--encoder NAME", text)
    for name, text in _COUNTS.items():
        defaults = {model: getattr(kind, name) for model, kind in MODELS.items()}
        text += _defaults(defaults) if defaults["butd"] else ""
        least = 2 if name == "epochs" else 1
        add_option(group, f"{flag_of(name)} N", text, type=at_least(least))
    text = "adam's rate decays along a cosine (default: adadelta for butd, else adam)"
    group.add_argument("--optimizer", choices=Recipe.LEARNING_RATES, help=text)
    text = "batch an image's questions together, which is much faster than shuffling"
    add_option(group, "--group-by-image", text)
    rates = {model: kind.LEARNING_RATES["adam"] for model, kind in MODELS.items()}
    add_option(group, "--learning-rate RATE", f"1 for adadelta; adam{_defaults(rates)}")


def _defaults(values: dict[str, Any]) -> str:
    each = ", ".join(f"{value} for {model}" for model, value in values.items())
    return f" (default: {each if len({*values.values()}) > 1 else values['butd']})"


def recipe_from(
    args: argparse.Namespace, data: Prepared, features: FeatureStore | None
) -> Recipe:
    rows = data.splits["train"]
    is_the_papers = data.source == "gqa" and not (features and features.backbone)
    is_small = rows.labelled.sum() < _MANY_QUESTIONS and rows.texts is not None
    suits_compact = args.encoder or (is_small and not (is_the_papers or args.word_size))
    has_states = bool(features and features.has_states)
    suits_blip = has_states and rows.texts is not None and not args.word_size
    usual = "blip" if suits_blip else "compact" if suits_compact else "butd"
    kind = MODELS[args.model or usual]
    if kind is BlipRecipe and not has_states:
        raise ValueError("--model blip needs --features that `extract` made with BLIP.")
    if args.encoder and kind is Recipe:
        raise ValueError("--encoder is for the compact model. Leave out --model butd.")
    if args.word_size and kind is not Recipe:
        raise ValueError("--word-size is for the paper's model. Add --model butd.")
    values = {field.name: getattr(args, field.name) for field in fields(kind)}
    given = {name: value for name, value in values.items() if value is not None}
    epochs = given.get("epochs", kind.epochs)
    given.setdefault("distill_epochs", min(kind.distill_epochs, epochs // 2))
    if given["distill_epochs"] >= epochs:
        raise ValueError(
            f"--distill-epochs {given['distill_epochs']} leaves phase 1 none of the "
            f"{epochs} epochs. Lower it, or raise --epochs."
        )
    return kind(**given)


def train(args: argparse.Namespace) -> None:
    """Trains, measures and exports a model, with constraints on question embeddings.

    With a cluster in TF_CONFIG, this is one of its workers.
    """
    folder = experiments.folder_from_options(args)
    # Of workers, only the chief locks it, once it can tell the others of a refusal.
    with contextlib.nullcontext() if os.environ.get("TF_CONFIG") else folder:
        try:
            _train(args)
        except experiments.SettingsMismatchError as error:
            if not args.resume or args.weight:
                raise
            hint = "If it began with the paper's weights, pass --weight 1, or its own."
            raise ValueError(f"{error} {hint}") from None


def _train(args: argparse.Namespace) -> None:
    data = read_prepared(args.data)
    names = _choose_relations(args, data.splits["train"])
    with features_from(args) as features:
        recipe = recipe_from(args, data, features)
        record = features and features.backbone
        backbone = Backbone.recorded(record) if record else None
        experiments.start_tensorflow()
        from gqa.training.devices import choose_strategy
        from gqa.training.task import make_task

        strategy = choose_strategy(args.devices)
        task = make_task(data, features, recipe, names, 1.0, backbone, not args.weight)
        method = experiments.METHODS[args.method]
        if args.method == "full" and not (args.weight or recipe.PROJECTS_BY_DEFAULT):
            unprojected = partial(relations.make_constraints, names, None, False)
            method = replace(method, constraints=lambda *_: unprojected())
        metrics = experiments.run_from_options(task, args, method, strategy)
    for split in ("validation", "test"):
        figures = {k: v for k, v in metrics[split].items() if v is not None}
        print(f"{split}:", ", ".join(f"{k} {v:.2%}" for k, v in figures.items()))
    if strategy is None or strategy.extended.should_checkpoint:
        print(f"Wrote {args.out}; see {args.out / 'report.html'}")


def _choose_relations(args: argparse.Namespace, rows: Rows) -> list[str]:
    for name in args.relations or ():
        relations.require(rows, name, "--relations")
    names = [n for n in relations.available(rows) if n in (args.relations or [n])]
    if args.method == "augment":
        relations.require(rows, relations.EQUIVALENCE, "--method augment")
        if relations.EQUIVALENCE not in names:
            raise ValueError("--method augment needs equivalence among --relations.")
    if not names and args.method != "baseline":
        warn(
            f"{args.data} has no relations, so this trains a plain baseline. They "
            "come from GQA's official files, or a table's groups and --pairs."
        )
    return names


def ablate(args: argparse.Namespace) -> None:
    """Repeats the paper's Table 2 and Figure 4.

    Trains every row of the table with several seeds, then rows 1 and 6 on shares of
    the questions. Run it again to resume.
    """
    ablation.check_folder(args.out)
    numbers = {BASELINE_ROW, *(args.rows or ROWS)}
    default = [0.25, 0.5] if CURVE_ROW in numbers else []
    fractions = sorted({*(default if args.fractions is None else args.fractions)} - {1})
    rows = [ROWS[n] for n in sorted(numbers | {CURVE_ROW} if fractions else numbers)]
    with lock_folder(args.out), features_from(args) as features:
        data = read_prepared(args.data)
        own = data.splits["train"]
        for row in rows:
            for name in row.relations:
                relations.require(own, name, f"Row {row.number} of --rows")
        recipe = recipe_from(args, data, features)
        experiments.start_tensorflow()
        from gqa.training.task import make_task

        task_for = partial(make_task, data, features, recipe, relations.available(own))
        plan = rows, fractions, args.seeds, args.weights
        text = ablation.run(task_for, args.out, *plan)
    print(f"{text}\nWrote {args.out}; see {args.out / 'table2' / 'report.html'}")
