"""Assembles the network as a functional model, and the view of it that is served."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from nmn.layouts import tables
from nmn.layouts.candidates import LOGIC
from nmn.layouts.layout import FIND, RELATE
from nmn.network import scorer
from nmn.network.base import Tensor
from nmn.network.executor import Executor
from nmn.network.grid import GridExecutor, WordBag, whiten
from nmn.network.logic import LogicExecutor
from nmn.network.scorer import ANSWER, LOG_PROBABILITY, Choice, chosen_answer
from nmn.training.recipe import GUIDED, Recipe
from nmn.training.vocabulary import Vocabulary

# The layer at which `kc.ConstrainedModel.from_model` cuts the model.
QUESTION = "question"


def build_model(
    recipe: Recipe,
    vocabulary: Vocabulary,
    shapes: Mapping[str, tuple[int, ...]],
    cells: np.ndarray | None = None,
) -> keras.Model:
    """Builds the network for inputs of these `shapes`, of which the widths count.

    The network for photographs also needs `cells`, a sample of their vectors.
    """
    row = tables.LOGIC_ROW_LENGTH if recipe.family == LOGIC else tables.ROW_LENGTH
    inputs = {
        "nodes": keras.Input((None, row), dtype="int32", name="nodes"),
        "roots": keras.Input((None, row), dtype="int32", name="roots"),
        "vectors": keras.Input((None, shapes["vectors"][-1]), name="vectors"),
        "present": keras.Input((None,), name="present"),
    }
    if recipe.reads_relations:
        shape = shapes["relations"][1], None, None
        inputs["relations"] = keras.Input(shape, name="relations")
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    if cells is None:
        answers, question = _answer(recipe, vocabulary, inputs, tokens)
    else:
        answers, question = _answer_on_grid(recipe, vocabulary, inputs, tokens, cells)
    if recipe.has_encoder:
        inputs["tokens"] = tokens
    log_probabilities = None
    if recipe.has_scorer:
        guided = recipe.layouts == GUIDED
        score = scorer.LayoutScorer(len(vocabulary.words), guided=guided, name="scorer")
        seen = answers if guided else None
        log_probabilities = score(question, inputs["nodes"], inputs["roots"], seen)
    outcomes = Choice(name="choice")(answers, log_probabilities)
    return keras.Model(inputs, outcomes, name="module_network")


def _answer(
    recipe: Recipe, vocabulary: Vocabulary, inputs: dict[str, Tensor], tokens: Tensor
) -> tuple[Tensor, Tensor]:
    """Each candidate's answer, and the question's encoding if there is one."""
    vectors, question = inputs["vectors"], None
    if recipe.normalize:
        vectors = layers.LayerNormalization(center=False, scale=False)(vectors)
    for _ in range(recipe.stem_layers):
        vectors = layers.Dense(recipe.width, "relu")(vectors)
    num_relations = inputs["relations"].shape[1] if recipe.reads_relations else 0
    executor = _executor(recipe, vocabulary, [vectors.shape[-1], num_relations])
    answers, _ = executor(**{**inputs, "vectors": vectors})
    if recipe.has_encoder:
        size = len(vocabulary.tokens)
        question = scorer.QuestionEncoder(size, recipe.width, name=QUESTION)(tokens)
    if recipe.passthrough:
        passed = layers.Dense(len(vocabulary.labels), name="passthrough")(question)
        answers += ops.expand_dims(passed, 1)
    return answers, question


def _answer_on_grid(
    recipe: Recipe,
    vocabulary: Vocabulary,
    inputs: dict[str, Tensor],
    tokens: Tensor,
    cells: np.ndarray,
) -> tuple[Tensor, Tensor]:
    vectors, size = whiten(inputs["vectors"], cells, recipe.width), 2 * recipe.width
    question = WordBag(len(vocabulary.tokens), size, name=QUESTION)(tokens)
    places = {label: place for place, label in enumerate(vocabulary.labels)}
    answers, _ = GridExecutor(
        len(vocabulary.words),
        vectors.shape[-1],
        size,
        len(vocabulary.labels),
        [places.get(token, -1) for token in vocabulary.tokens],
        name="executor",
    )(**{**inputs, "vectors": vectors}, question=question, tokens=tokens)
    # The scorer would use the encoding to learn the training questions by heart.
    return answers, ops.stop_gradient(question)


def _executor(recipe: Recipe, vocabulary: Vocabulary, channels: list[int]) -> Any:
    labels, num_words = vocabulary.labels, len(vocabulary.words)
    namesakes = [vocabulary.namesakes(module) for module in (FIND, RELATE)]
    if recipe.family == LOGIC:
        return LogicExecutor(num_words, channels, namesakes, name="executor")
    return Executor(
        recipe.family,
        num_words,
        recipe.width,
        len(labels),
        labels.index("yes") if "yes" in labels else None,
        vocabulary.kind,
        channels,
        recipe.use_bias,
        namesakes if recipe.namesakes else [None, None],
        name="executor",
    )


def run_candidates(model: keras.Model, x: Mapping[str, Any]) -> tuple[Any, Any, Any]:
    """Returns one question's answers and their probabilities, and the attentions."""
    executor = model.get_layer("executor")
    view = keras.Model(model.input, [model.output, executor.output[1]])
    outcomes, attention = (output[0] for output in view(x))
    chances = ops.exp(outcomes[:, LOG_PROBABILITY])
    return outcomes[:, ANSWER].numpy(), chances.numpy(), attention.numpy()


def store_model(model: keras.Model, path: Path, export: Path) -> None:
    """Saves the model without its optimizer, and exports it with named outputs."""
    import tensorflow as tf

    keras.Model(model.input, model.output, name=model.name).save(path)
    executor, answer = model.get_layer("executor"), chosen_answer(model.output)
    outputs = {
        "answer": answer if executor.answers_sets else ops.softmax(answer),
        "layouts": ops.exp(model.output[..., LOG_PROBABILITY]),
        "attention": executor.output[1],
    }
    signature = {k: tf.TensorSpec(x.shape, x.dtype, k) for k, x in model.input.items()}
    view = keras.Model(model.input, outputs)
    view.export(str(export), verbose=False, input_signature=[signature])
