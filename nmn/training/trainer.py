"""Trains and scores a network. Repeated trainings share one traced graph."""

import math
import sys
from pathlib import Path
from typing import Any

import keras
import numpy as np

import keras_constraints as kc
from keras_constraints import experiments
from nmn.layouts.candidates import VQA
from nmn.network.base import QUESTION
from nmn.network.model import build_model
from nmn.network.objective import GuidedLoss, LayoutLoss
from nmn.training import migration
from nmn.training.examples import Examples, by_row
from nmn.training.recipe import EPOCHS, GUIDED, Recipe
from nmn.training.vocabulary import Vocabulary

_PHOTOGRAPH_WEIGHT_DECAY = 0.5


class Trainer:
    """Fits and scores networks for examples that have the shapes of `like`."""

    def __init__(
        self,
        recipe: Recipe,
        vocabulary: Vocabulary,
        like: Examples,
        word_vectors: Any = None,
    ) -> None:
        self.recipe = recipe
        grid = (like.sample_of_vectors(), word_vectors) if recipe.family == VQA else ()
        self._build = lambda: build_model(recipe, vocabulary, like.inputs, *grid)
        self.network = self._build()
        row_bytes = 4 * sum(math.prod(a.shape[1:]) for a in like.inputs.values())
        sizes = recipe.steps_per_epoch, recipe.batch_size * row_bytes
        _, block = experiments.plan_blocks(*sizes, max_bytes=2**24, max_steps=250)
        self._model = _compile(self.network, recipe, vocabulary.answers_sets, block)

    def fit(
        self,
        train: Examples,
        seed: int,
        validation: Examples | None = None,
        logs: Path | None = None,
        checkpoint: Path | None = None,
    ) -> dict[str, list[float]]:
        """Trains from new weights. With `validation`, it keeps the best epoch's.

        With a `checkpoint` folder, it goes on from the last epoch saved there.
        """
        self._reset(seed)
        # On a few dozen photographs, the accuracy is too noisy to choose an epoch by.
        metric = "val_loss" if self.recipe.family == VQA else "val_accuracy"
        mode = "min" if metric == "val_loss" else "max"
        best = keras.callbacks.EarlyStopping(
            metric, patience=EPOCHS, mode=mode, restore_best_weights=True
        )
        history, first_epoch = keras.callbacks.History(), 0
        board = logs and keras.callbacks.TensorBoard(str(logs), write_graph=False)
        callbacks = [keras.callbacks.TerminateOnNaN(), history, board]
        if validation:
            callbacks += best, keras.callbacks.LambdaCallback(on_epoch_end=_show_epoch)
        if checkpoint:
            callbacks.append(kc.Checkpoint(checkpoint))
            # What the library's own file holds is newer, and is restored after this.
            if (old := checkpoint / migration.FILE_NAME).exists():
                first_epoch, restore = migration.read(old, self._model, best, history)
                callbacks.append(restore)
        try:
            self._model.fit(
                **self._training_data(train, seed),
                batch_size=self.recipe.batch_size,
                steps_per_epoch=self.recipe.steps_per_epoch,
                seed=seed,
                initial_epoch=first_epoch,
                epochs=EPOCHS,
                validation_data=validation and validation.batches(self.network.input),
                callbacks=list(filter(None, callbacks)),
                verbose=0,
            )
        finally:
            # After an error Keras leaves the logs open, and Windows cannot move those.
            if board:
                board.on_train_end()
        if not np.isfinite(history.history["loss"]).all():
            raise ValueError("The loss is no longer finite. Check the world's values.")
        return {name: list(map(float, own)) for name, own in history.history.items()}

    def score(self, examples: Examples) -> dict[str, float]:
        batches, count = examples.batches(self.network.input), len(examples.rows)
        scores = self._model.evaluate(batches, verbose=0, return_dict=True)
        correct = round(scores["accuracy"] * count)
        # With partial credit, the accuracy is no whole number of questions.
        accuracy = scores["accuracy"] if examples.targets.ndim == 3 else correct / count
        return {"accuracy": accuracy, "correct": correct, "questions": count}

    def _training_data(self, train: Examples, seed: int) -> dict[str, Any]:
        x, recipe = {n: train.inputs[n] for n in self.network.input}, self.recipe
        if recipe.relations:
            labelled = np.isin(np.arange(len(train.targets)), train.rows)
            partners = {"relations": train.relations, "labelled": labelled}
            return {"x": x, "y": train.targets, **partners}
        # An epoch is a window on these passes, so few rows still fill each batch.
        needed = EPOCHS * recipe.steps_per_epoch * recipe.batch_size
        random, passes = np.random.default_rng(seed), -(-needed // len(train.rows))
        order = np.concatenate([random.permutation(train.rows) for _ in range(passes)])
        y = kc.SharedArray(train.targets, order)
        return {"x": by_row(x, order), "y": y, "shuffle": False}

    def _reset(self, seed: int) -> None:
        """Copies in a new model's values: building one is quick, and tracing is not."""
        keras.utils.set_random_seed(seed)
        fresh = self._build().variables
        for variable, value in zip(self.network.variables, fresh, strict=True):
            variable.assign(value)
        for variable in self._model.optimizer.variables:
            if variable.name != "learning_rate":
                variable.assign(np.zeros(variable.shape, variable.dtype))


def _compile(network: keras.Model, recipe: Recipe, sets: bool, block: int) -> Any:
    """Wraps the network for training, with `block` steps in each XLA loop."""
    weight, layouts = recipe.relation_weight, recipe.layouts
    if recipe.relations:
        kinds = (getattr(kc, name.title()) for name in recipe.relations)
        constraints = [kind(weight, project=False) for kind in kinds]
        model: Any = kc.ConstrainedModel.from_model(network, QUESTION, constraints)
    else:
        model = kc.UnconstrainedModel(network)
    exact, baseline = layouts == "exact", layouts == "reinforce-baseline"
    loss = GuidedLoss if layouts == GUIDED else LayoutLoss
    objective = loss(sets, exact, baseline, recipe.entropy).with_accuracy()
    if recipe.optimizer == "adadelta":
        optimizer = keras.optimizers.Adadelta(
            recipe.learning_rate, rho=0.95, epsilon=1e-6, global_clipnorm=10
        )
    else:
        steps = EPOCHS * recipe.steps_per_epoch
        rate = keras.optimizers.schedules.CosineDecay(recipe.learning_rate, steps)
        decay = _PHOTOGRAPH_WEIGHT_DECAY if recipe.family == VQA else None
        optimizer = keras.optimizers.Adam(rate, weight_decay=decay, global_clipnorm=10)
    model.compile(optimizer, **objective, steps_per_execution=block, jit_compile=False)
    if recipe.steps >= experiments.MIN_COMPILED_STEPS:
        experiments.use_xla_for_training(model)
    return model


def _show_epoch(epoch: int, logs: dict[str, float]) -> None:
    values = ", ".join(f"{name} {value:.4f}" for name, value in logs.items())
    print(f"epoch {epoch + 1}/{EPOCHS}: {values}", file=sys.stderr)
