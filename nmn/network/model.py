"""Assembles the network as a functional model, and the view of it that is served."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
from keras import layers, ops

from nmn.layouts import tables
from nmn.layouts.candidates import LOGIC
from nmn.layouts.layout import FIND, RELATE
from nmn.network import scorer
from nmn.network.base import QUESTION, Tensor
from nmn.network.executor import Executor
from nmn.network.grid import run_on_grid
from nmn.network.logic import LogicExecutor
from nmn.network.scorer import ANSWER, LOG_PROBABILITY, Choice, chosen_answer
from nmn.training.recipe import GUIDED, Recipe
from nmn.training.vocabulary import Vocabulary


def build_model(
    recipe: Recipe, vocabulary: Vocabulary, like: Mapping[str, Any], *grid: Any
) -> keras.Model:
    """Builds the network for worlds that have the widths of the inputs in `like`.

    The network for photographs also needs `grid`, the last arguments of `run_on_grid`.
    """
    row = tables.LOGIC_ROW_LENGTH if recipe.family == LOGIC else tables.ROW_LENGTH
    inputs = {
        "nodes": keras.Input((None, row), dtype="int32", name="nodes"),
        "roots": keras.Input((None, row), dtype="int32", name="roots"),
        "vectors": keras.Input((None, like["vectors"].shape[-1]), name="vectors"),
        "present": keras.Input((None,), name="present"),
    }
    if recipe.reads_relations:
        shape = like["relations"].shape[1], None, None
        inputs["relations"] = keras.Input(shape, name="relations")
    if recipe.has_encoder:
        inputs["tokens"] = keras.Input((None,), dtype="int32", name="tokens")
    if grid:
        question, answers = run_on_grid(inputs, vocabulary, recipe.width, *grid)
    else:
        question, answers = _run_on_entities(dict(inputs), vocabulary, recipe)
    log_probabilities = None
    if recipe.has_scorer:
        guided = recipe.layouts == GUIDED
        score = scorer.LayoutScorer(len(vocabulary.words), guided=guided, name="scorer")
        seen = answers if guided else None
        log_probabilities = score(question, inputs["nodes"], inputs["roots"], seen)
    outcomes = Choice(name="choice")(answers, log_probabilities)
    return keras.Model(inputs, outcomes, name="module_network")


def _run_on_entities(
    x: dict[str, Tensor], vocabulary: Vocabulary, recipe: Recipe
) -> tuple[Tensor, Tensor]:
    """Applies new layers, and returns the question's encoding and the answers."""
    tokens, labels = x.pop("tokens", None), vocabulary.labels
    if recipe.normalize:
        standardize = layers.LayerNormalization(center=False, scale=False)
        x["vectors"] = standardize(x["vectors"])
    for _ in range(recipe.stem_layers):
        x["vectors"] = layers.Dense(recipe.width, "relu")(x["vectors"])
    words, depth = len(vocabulary.words), x["vectors"].shape[-1]
    channels = [depth, x["relations"].shape[1] if recipe.reads_relations else 0]
    namesakes = [vocabulary.namesakes(module) for module in (FIND, RELATE)]
    if recipe.family == LOGIC:
        return None, LogicExecutor(words, channels, namesakes, name="executor")(**x)[0]
    yes = labels.index("yes") if "yes" in labels else None
    settings = recipe.family, words, recipe.width, len(labels), yes, vocabulary.kind
    linear = channels, recipe.use_bias, namesakes if recipe.namesakes else [None, None]
    answers, _ = Executor(*settings, *linear, name="executor")(**x)
    if tokens is None:
        return None, answers
    size = len(vocabulary.tokens), recipe.width
    question = scorer.QuestionEncoder(*size, name=QUESTION)(tokens)
    if recipe.passthrough:
        passed = layers.Dense(len(labels), name="passthrough")(question)
        answers += ops.expand_dims(passed, 1)
    return question, answers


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
