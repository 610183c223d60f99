"""Chooses among settings for GeoQA's full features, by nested cross-validation.

Every pair of environments is left out once. An environment's choice is the setting
that is best on the other nine, in the runs that left it out too. So nothing of an
environment, as training or as validation data, enters its own choice.
"""

import argparse
import itertools
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from keras_constraints.experiments import start_tensorflow
from nmn.tasks.geoqa import prepare_geoqa
from nmn.tasks.geoqa_files import Environment, read_environments
from nmn.training.recipe import Recipe
from scripts.benchmarks.common.running import cached

_BIAS = Recipe(layouts="fixed", use_bias=True)
_NAMESAKES = replace(_BIAS, namesakes=True)
_ADAM = replace(_NAMESAKES, optimizer="adam", learning_rate=0.1, steps=1000)
SETTINGS = {
    "biases": _BIAS,
    "namesakes": _NAMESAKES,
    "namesakes, Adam": _ADAM,
}


def validate(environments: list[Environment], recipe: Recipe) -> list[int]:
    """Counts each environment's right answers in the others, trained without both."""
    from nmn.training.trainer import Trainer

    data = prepare_geoqa(environments, "full", "parser", False, recipe.layouts)
    trainer = Trainer(recipe, data.vocabulary, data.examples)
    correct = [0] * len(environments)
    for pair in itertools.combinations(range(len(environments)), 2):
        trainer.fit(data.without(*pair), seed=0)
        for held_out, validation in itertools.permutations(pair):
            correct[held_out] += int(trainer.score(data.only(validation))["correct"])
    return correct


def main(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="the folder of GeoQA")
    parser.add_argument(
        "--results", type=Path, required=True, help="keeps finished settings, to resume"
    )
    args = parser.parse_args()
    environments = read_environments(args.folder)
    sizes = np.array([len(environment.questions) for environment in environments])
    start_tensorflow()
    correct = [
        cached(args.results, name, partial(validate, environments, recipe))
        for name, recipe in SETTINGS.items()
    ]
    accuracy = np.array(correct) / (sizes.sum() - sizes)
    for name, own in zip(SETTINGS, accuracy, strict=True):
        best = np.sum(own == accuracy.max(axis=0))
        print(f"{name}: {own.min():.1%} to {own.max():.1%}, best for {best} folds")
