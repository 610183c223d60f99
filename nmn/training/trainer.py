"""Trains and scores a network. Repeated trainings share one traced graph."""

import math
import sys
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import keras_constraints as kc
from keras_constraints.experiments import xla_is_allowed
from nmn.layouts.candidates import VQA
from nmn.network.model import QUESTION, build_model
from nmn.network.objective import objective
from nmn.training.checkpoint import EpochCheckpoint
from nmn.training.examples import Examples
from nmn.training.recipe import EPOCHS, GUIDED, Recipe
from nmn.training.vocabulary import Vocabulary

_CONSTRAINTS = {
    "equivalence": kc.Equivalence,
    "entailment": kc.Entailment,
    "operations": kc.Operations,
}
# XLA pays back its seconds of compiling only on a run of at least this many steps.
_MIN_COMPILED_STEPS = 500
_PHOTOGRAPH_WEIGHT_DECAY = 0.5
_MAX_BLOCK_BYTES, _MAX_BLOCK_STEPS, _SCORING_BATCH_SIZE = 2**24, 250, 256


class Blockwise(keras.Model):
    """Wraps a network for `fit` on blocks: batches, stacked along a first axis.

    Keras enters XLA once a step, which costs these networks more than the step.
    Here the loop over a block's batches is compiled along with it.
    """

    def __init__(self, network: keras.Model) -> None:
        super().__init__()
        self.network, self.built = network, True

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        return self.network(inputs, training=training)

    def train_step(self, block: Any) -> dict[str, Any]:
        train_on, count = super().train_step, block[1].shape[0]

        def step(index: tf.Tensor) -> list[tf.Tensor]:
            train_on(keras.tree.map_structure(lambda tensor: tensor[index], block))
            return [index + 1]

        tf.while_loop(lambda index: index < count, step, [0], parallel_iterations=1)
        return self.get_metrics_result()


class Trainer:
    """Fits and scores networks for examples that have the shapes of `like`."""

    def __init__(self, recipe: Recipe, vocabulary: Vocabulary, like: Examples) -> None:
        self.recipe, self.vocabulary = recipe, vocabulary
        cells = like.sample_of_vectors() if recipe.family == VQA else None
        self._build = lambda: build_model(recipe, vocabulary, like.shapes, cells)
        self.network = self._build()
        row_bytes = 4 * sum(math.prod(shape[1:]) for shape in like.shapes.values())
        fitting = _MAX_BLOCK_BYTES // (row_bytes * recipe.batch_size)
        lengths = range(1, min(max(fitting, 1), _MAX_BLOCK_STEPS) + 1)
        # A shorter last block would be compiled too.
        self._block_steps = max(n for n in lengths if not recipe.steps_per_epoch % n)
        self._model = self._compiled_model()
        if not recipe.relations:
            # Variables cannot be made inside the loop over a block.
            self._model.optimizer.build(self.network.trainable_variables)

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
        by_loss = self.recipe.family == VQA
        best = keras.callbacks.EarlyStopping(
            "val_loss" if by_loss else "val_accuracy",
            patience=EPOCHS,
            mode="min" if by_loss else "max",
            restore_best_weights=True,
        )
        board = logs and keras.callbacks.TensorBoard(str(logs), write_graph=False)
        callbacks = [keras.callbacks.TerminateOnNaN(), *([board] if board else [])]
        if validation:
            callbacks += best, keras.callbacks.LambdaCallback(on_epoch_end=_show_epoch)
        first_epoch = 0
        if checkpoint and self.recipe.relations:
            callbacks.append(kc.Checkpoint(checkpoint))
        elif checkpoint:
            callbacks.append(saver := EpochCheckpoint(checkpoint, best))
            first_epoch = saver.epochs_done
        try:
            logged = self._model.fit(
                **self._feed(train, seed, first_epoch),
                initial_epoch=first_epoch,
                epochs=EPOCHS,
                validation_data=validation and self._in_order(validation),
                callbacks=callbacks,
                verbose=0,
            ).history
        finally:
            # After an error Keras leaves the logs open, and Windows cannot move those.
            if board:
                board.on_train_end()
        if not np.isfinite(logged["loss"]).all():
            raise ValueError("The loss is no longer finite. Check the world's values.")
        return {name: list(map(float, values)) for name, values in logged.items()}

    def score(self, examples: Examples) -> dict[str, float]:
        batches, count = self._in_order(examples), len(examples.rows)
        scores = self._model.evaluate(batches, verbose=0, return_dict=True)
        correct = round(scores["accuracy"] * count)
        # With partial credit, the accuracy is no whole number of questions.
        accuracy = scores["accuracy"] if examples.targets.ndim == 3 else correct / count
        return {"accuracy": accuracy, "correct": correct, "questions": count}

    def _feed(self, train: Examples, seed: int, first_epoch: int) -> dict[str, Any]:
        names, recipe = self.network.input, self.recipe
        if not recipe.relations:
            done = first_epoch * recipe.steps_per_epoch
            x = train.blocks(names, self._block_steps, recipe.batch_size, seed, done)
            steps = recipe.steps_per_epoch // self._block_steps
            return {"x": x, "steps_per_epoch": steps, "shuffle": False}
        return {
            "x": {name: train.inputs[name] for name in names},
            "y": train.targets,
            "relations": train.relations,
            "labelled": np.isin(np.arange(len(train.targets)), train.rows),
            "batch_size": recipe.batch_size,
            "steps_per_epoch": recipe.steps_per_epoch,
            "seed": seed,
        }

    def _in_order(self, examples: Examples) -> Any:
        return examples.batches(self.network.input, _SCORING_BATCH_SIZE)

    def _reset(self, seed: int) -> None:
        """Copies in a new model's values: building one is quick, and tracing is not."""
        keras.utils.set_random_seed(seed)
        fresh = self._build().variables
        for variable, value in zip(self.network.variables, fresh, strict=True):
            variable.assign(value)
        for variable in self._model.optimizer.variables:
            if variable.name != "learning_rate":
                variable.assign(np.zeros(variable.shape, variable.dtype))

    def _compiled_model(self) -> keras.Model:
        recipe = self.recipe
        if recipe.relations:
            constraints = [
                _CONSTRAINTS[name](recipe.relation_weight, project=False)
                for name in recipe.relations
            ]
            model = kc.ConstrainedModel.from_model(self.network, QUESTION, constraints)
        else:
            model = Blockwise(self.network)
        model.compile(
            _make_optimizer(recipe),
            **objective(
                self.vocabulary.answers_sets,
                recipe.layouts == "exact",
                recipe.layouts == "reinforce-baseline",
                recipe.entropy,
                recipe.layouts == GUIDED,
            ),
            steps_per_execution=self._block_steps if recipe.relations else 1,
            jit_compile=False,
        )
        # XLA is for training alone: scoring takes less time than compiling it would.
        model.make_test_function()
        model.jit_compile = recipe.steps >= _MIN_COMPILED_STEPS and xla_is_allowed()
        return model


def _make_optimizer(recipe: Recipe) -> keras.optimizers.Optimizer:
    if recipe.optimizer == "adadelta":
        return keras.optimizers.Adadelta(
            recipe.learning_rate, rho=0.95, epsilon=1e-6, global_clipnorm=10
        )
    steps = EPOCHS * recipe.steps_per_epoch
    rate = keras.optimizers.schedules.CosineDecay(recipe.learning_rate, steps)
    decay = _PHOTOGRAPH_WEIGHT_DECAY if recipe.family == VQA else None
    return keras.optimizers.Adam(rate, weight_decay=decay, global_clipnorm=10)


def _show_epoch(epoch: int, logs: dict[str, float]) -> None:
    values = ", ".join(f"{name} {value:.4f}" for name, value in logs.items())
    print(f"epoch {epoch + 1}/{EPOCHS}: {values}", file=sys.stderr)
