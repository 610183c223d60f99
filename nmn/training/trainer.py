"""Fits a network, many times over if need be, with one traced graph."""

import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

import keras_constraints as kc
from nmn.network.model import QUESTION, build_model
from nmn.network.objective import LayoutLoss, label_accuracy, set_accuracy
from nmn.training.examples import Examples
from nmn.training.recipe import EPOCHS, Recipe
from nmn.training.vocabulary import Vocabulary

_CONSTRAINTS = {
    "equivalence": kc.Equivalence,
    "entailment": kc.Entailment,
    "operations": kc.Operations,
}
# XLA pays back its seconds of compiling only on a run of at least this many steps.
_MIN_COMPILED_STEPS = 500
_MAX_STEPS_PER_CALL, _SCORING_BATCH_SIZE = 250, 256


class Trainer:
    def __init__(
        self,
        recipe: Recipe,
        vocabulary: Vocabulary,
        shapes: Mapping[str, tuple[int, ...]],
    ) -> None:
        # Keras 3.16 says so of every masked LSTM; its final state is right.
        warnings.filterwarnings("ignore", f"Layer '{QUESTION}' .* mask attached")
        self.recipe, self._answers_sets = recipe, vocabulary.answers_sets
        self._build = lambda: build_model(recipe, vocabulary, shapes)
        self.model = self._build()
        self._compile(self.model, _MAX_STEPS_PER_CALL)
        self.model.optimizer.build(self.model.trainable_variables)
        self._optimizer_start = [v.numpy() for v in self.model.optimizer.variables]

    def fit(
        self,
        train: Examples,
        seed: int,
        validation: Examples | None = None,
        logs: Path | None = None,
        verbose: bool = False,
    ) -> dict[str, list[float]]:
        """Starts from new weights. With `validation`, ends with its best epoch's."""
        self._reset(seed)
        callbacks = [keras.callbacks.TerminateOnNaN()]
        if logs:
            callbacks.append(keras.callbacks.TensorBoard(str(logs), write_graph=False))
        if validation:
            callbacks.append(
                keras.callbacks.EarlyStopping(
                    "val_accuracy", patience=EPOCHS, restore_best_weights=True
                )
            )
        if verbose:
            callbacks.append(keras.callbacks.LambdaCallback(on_epoch_end=_show_epoch))
        common = {
            "epochs": EPOCHS,
            "steps_per_epoch": self.recipe.steps_per_epoch,
            "validation_data": validation and self._in_order(validation),
            "callbacks": callbacks,
            "verbose": 0,
        }
        if self.recipe.relations:
            history = self._fit_with_relations(train, seed, common)
        else:
            batches = train.shuffled(self.model.input, self.recipe.batch_size, seed)
            history = self.model.fit(batches, shuffle=False, **common)
        if not np.isfinite(history.history["loss"]).all():
            raise ValueError("The loss is no longer finite. Check the world's values.")
        return {name: list(map(float, v)) for name, v in history.history.items()}

    def count_correct(self, examples: Examples) -> int:
        batches = self._in_order(examples)
        scores = self.model.evaluate(batches, verbose=0, return_dict=True)
        return round(scores["accuracy"] * len(examples.rows))

    def _in_order(self, examples: Examples) -> Any:
        return examples.in_order(self.model.input, _SCORING_BATCH_SIZE)

    def _reset(self, seed: int) -> None:
        """Building a model is quick and tracing one is not, so values are copied."""
        keras.utils.set_random_seed(seed)
        variables = *self.model.variables, *self.model.optimizer.variables
        values = *self._build().variables, *self._optimizer_start
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)

    def _fit_with_relations(self, train: Examples, seed: int, common: Any) -> Any:
        recipe = self.recipe
        constraints = [
            _CONSTRAINTS[name](recipe.relation_weight, project=False)
            for name in recipe.relations
        ]
        wrapped = kc.ConstrainedModel.from_model(self.model, QUESTION, constraints)
        self._compile(wrapped, 4 * train.batches_per_block(recipe.batch_size))
        labelled = np.zeros(len(train.targets), bool)
        labelled[train.rows] = True
        return wrapped.fit(
            {name: train.inputs[name] for name in self.model.input},
            train.targets,
            relations=train.relations,
            labelled=labelled,
            batch_size=recipe.batch_size,
            seed=seed,
            **common,
        )

    def _compile(self, model: keras.Model, max_steps_per_call: int) -> None:
        recipe, steps = self.recipe, self.recipe.steps_per_epoch
        if recipe.optimizer == "adadelta":
            optimizer = keras.optimizers.Adadelta(
                recipe.learning_rate, rho=0.95, epsilon=1e-6, global_clipnorm=10
            )
        else:
            rate = keras.optimizers.schedules.CosineDecay(
                recipe.learning_rate, EPOCHS * steps
            )
            optimizer = keras.optimizers.Adam(rate, global_clipnorm=10)
        exact = recipe.layouts == "exact"
        accuracy = set_accuracy if self._answers_sets else label_accuracy
        limit = min(max_steps_per_call, _MAX_STEPS_PER_CALL)
        model.compile(
            optimizer,
            LayoutLoss(self._answers_sets, exact, recipe.baseline, recipe.entropy),
            metrics=[keras.metrics.MeanMetricWrapper(accuracy, name="accuracy")],
            steps_per_execution=max(n for n in range(1, limit + 1) if not steps % n),
            jit_compile=False,
        )
        # XLA is for training alone: scoring takes less time than compiling it would.
        model.make_test_function()
        model.jit_compile = recipe.steps >= _MIN_COMPILED_STEPS


def _show_epoch(epoch: int, logs: dict[str, float]) -> None:
    values = ", ".join(f"{name} {value:.4f}" for name, value in logs.items())
    print(f"epoch {epoch + 1}/{EPOCHS}: {values}", file=sys.stderr)
