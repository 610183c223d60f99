"""Assembles the network as a functional model, and the view of it that is served."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
from keras import layers, ops

from nmn.layouts import programs, tables
from nmn.layouts.candidates import LOGIC, VQA
from nmn.layouts.layout import FIND, RELATE
from nmn.network.encoder import QuestionEncoder
from nmn.network.executor import Executor
from nmn.network.grid import GridExecutor, Passthrough
from nmn.network.logic import LogicExecutor
from nmn.network.scorer import (
    ANSWER,
    LOG_PROBABILITY,
    Choice,
    LayoutScorer,
    chosen_answer,
)
from nmn.training.recipe import GUIDED, Recipe
from nmn.training.vocabulary import Vocabulary

# The layer at which `kc.ConstrainedModel.from_model` cuts the model.
QUESTION = "question"
_DROPOUT = [0.3, 0.5, 0.2]


def build_model(
    recipe: Recipe, vocabulary: Vocabulary, shapes: Mapping[str, tuple[int, ...]]
) -> keras.Model:
    """`shapes` are those of the inputs, by name. Only their widths are kept."""
    depth, is_logic = shapes["vectors"][-1], recipe.family == LOGIC
    row = programs.ROW_LENGTH if is_logic else tables.ROW_LENGTH
    inputs = {
        "nodes": keras.Input((None, row), dtype="int32", name="nodes"),
        "roots": keras.Input((None, row), dtype="int32", name="roots"),
        "vectors": keras.Input((None, depth), name="vectors"),
        "present": keras.Input((None,), name="present"),
    }
    num_relations = shapes["relations"][1] if recipe.reads_relations else 0
    if recipe.reads_relations:
        inputs["relations"] = keras.Input((num_relations, None, None), name="relations")

    vectors, is_vqa = inputs["vectors"], recipe.family == VQA
    if recipe.normalize:
        vectors = layers.LayerNormalization(center=False, scale=False)(vectors)
    for _ in range(recipe.stem_layers):
        vectors = layers.Dense(recipe.width, "relu")(vectors)
    if is_vqa:
        vectors = layers.Dense(recipe.width, use_bias=False)(vectors)
        vectors = layers.BatchNormalization(momentum=0.9)(vectors)
        vectors = layers.SpatialDropout1D(_DROPOUT[0])(vectors)
    labels, num_words = vocabulary.labels, len(vocabulary.words)
    executor = _executor(recipe, vocabulary, [vectors.shape[-1], num_relations])
    answers, _ = executor(**{**inputs, "vectors": vectors})

    log_probabilities = None
    if recipe.has_encoder:
        inputs["tokens"] = keras.Input((None,), dtype="int32", name="tokens")
        encoder = QuestionEncoder(len(vocabulary.tokens), recipe.width, name=QUESTION)
        question = encoder(inputs["tokens"])
    if is_vqa:
        head = Passthrough(executor.size, len(labels), _DROPOUT[1], name="passthrough")
        answers = head(layers.Dropout(_DROPOUT[2])(question), answers)
    elif recipe.passthrough:
        passed = layers.Dense(len(labels), name="passthrough")(question)
        answers += ops.expand_dims(passed, 1)
    if recipe.has_scorer:
        scorer = LayoutScorer(num_words, guided=recipe.layouts == GUIDED, name="scorer")
        log_probabilities = scorer(question, inputs["nodes"], inputs["roots"], answers)
    outcomes = Choice(name="choice")(answers, log_probabilities)
    return keras.Model(inputs, outcomes, name="module_network")


def _executor(recipe: Recipe, vocabulary: Vocabulary, channels: list[int]) -> Any:
    labels, num_words = vocabulary.labels, len(vocabulary.words)
    namesakes = [vocabulary.namesakes(module) for module in (FIND, RELATE)]
    if recipe.family == LOGIC:
        return LogicExecutor(num_words, channels, namesakes, name="executor")
    if recipe.family == VQA:
        return GridExecutor(num_words, recipe.width, 4 * recipe.width, name="executor")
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


def serving_view(model: keras.Model) -> keras.Model:
    """Shares the weights, and names the outputs."""
    executor = model.get_layer("executor")
    answer = chosen_answer(model.output)
    outputs = {
        "answer": answer if executor.answers_sets else ops.softmax(answer),
        "layouts": ops.exp(model.output[..., LOG_PROBABILITY]),
        "attention": executor.output[1],
    }
    return keras.Model(model.input, outputs)


def run_candidates(model: keras.Model, x: Mapping[str, Any]) -> tuple[Any, Any, Any]:
    """For one question: each candidate's answer and probability, and the attentions."""
    view = keras.Model(
        model.input, [model.output, model.get_layer("executor").output[1]]
    )
    outcomes, attention = (output[0] for output in view(x))
    chances = ops.exp(outcomes[:, LOG_PROBABILITY])
    return outcomes[:, ANSWER].numpy(), chances.numpy(), attention.numpy()


def save_model(model: keras.Model, path: Path) -> None:
    """Without the optimizer."""
    keras.Model(model.input, model.output, name=model.name).save(path)


def export_model(model: keras.Model, folder: Path) -> None:
    import tensorflow as tf

    view = serving_view(model)
    signature: dict[str, Any] = {
        name: tf.TensorSpec(tensor.shape, tensor.dtype, name)
        for name, tensor in view.input.items()
    }
    view.export(str(folder), verbose=False, input_signature=[signature])
