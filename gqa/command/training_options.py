"""The options that `train` and `ablate` share."""

import argparse
import contextlib
from dataclasses import fields

from gqa.command.options import above_zero, add_features, add_flag, add_path, at_least
from gqa.features import FeatureStore, open_features
from gqa.preparation.prepared import Prepared
from gqa.training.recipes import MODELS, CompactRecipe, Recipe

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


def add_training_options(parser: argparse.ArgumentParser) -> None:
    add_path(parser, "data DATA", "made by `prepare`")
    add_path(parser, "--out FOLDER", required=True)
    sight = parser.add_mutually_exclusive_group(required=True)
    add_features(sight)
    add_flag(sight, "--blind", "train without images")
    group = parser.add_argument_group("model and schedule")
    group.add_argument(
        "--model",
        choices=MODELS,
        help="butd is the paper's (default: compact for fewer than "
        f"{_MANY_QUESTIONS:,} questions, except on GQA's files without features "
        "from `extract`)",
    )
    text = (
        "a pretrained text encoder for the compact model: hf://OWNER/NAME or a folder"
    )
    group.add_argument("--encoder", metavar="NAME", help=text)
    for name, text in _COUNTS.items():
        default, compact = getattr(Recipe, name), getattr(CompactRecipe, name)
        if compact != default:
            default = f"{default}, or {compact} for the compact model"
        group.add_argument(
            f"--{name.replace('_', '-')}",
            type=at_least(2 if name == "epochs" else 1),
            metavar="N",
            help=f"{text} (default: {default})" if default else text,
        )
    text = "adam's rate decays along a cosine (default: adadelta, or adam for compact)"
    group.add_argument("--optimizer", choices=Recipe.LEARNING_RATES, help=text)
    text = "batch an image's questions together, which is much faster than shuffling"
    add_flag(group, "--group-by-image", text)
    text = "default: {adadelta} for adadelta, {adam} for adam, but {0} for compact"
    text = text.format(CompactRecipe.LEARNING_RATES["adam"], **Recipe.LEARNING_RATES)
    group.add_argument("--learning-rate", type=above_zero(), metavar="RATE", help=text)


def recipe_from(
    args: argparse.Namespace, data: Prepared, features: FeatureStore | None
) -> Recipe:
    train = data.splits["train"]
    is_the_papers = data.source == "gqa" and not (features and features.backbone)
    is_small = train.labelled.sum() < _MANY_QUESTIONS and train.texts is not None
    suits_compact = args.encoder or (is_small and not (is_the_papers or args.word_size))
    kind = MODELS[args.model or ("compact" if suits_compact else "butd")]
    if args.encoder and kind is Recipe:
        raise ValueError("--encoder is for the compact model. Leave out --model butd.")
    if args.word_size and kind is CompactRecipe:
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


def features_from(
    args: argparse.Namespace,
) -> contextlib.AbstractContextManager[FeatureStore | None]:
    return open_features(args.features) if args.features else contextlib.nullcontext()
