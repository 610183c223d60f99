"""Nothing that chooses XLA by itself does so once TF_XLA_FLAGS switches it off."""

import keras
import pytest
import tensorflow as tf

import keras_constraints as kc
from arith.task import make_task
from keras_constraints.text.optimizer import MIN_FUSED_VALUES, FusedAdam
from nmn.asking import worlds
from nmn.tasks.geoqa import prepare_geoqa
from nmn.tasks.geoqa_files import read_environment
from nmn.training.recipe import Recipe
from nmn.training.trainer import Trainer


def table_optimizer():
    variable, optimizer = keras.Variable(tf.zeros(MIN_FUSED_VALUES)), FusedAdam()
    optimizer.build([variable])
    step = tf.function(lambda: optimizer.apply([tf.ones(MIN_FUSED_VALUES)], [variable]))
    functions = step.get_concrete_function().graph.as_graph_def().library.function
    return any(function.attr["_XlaMustCompile"].b for function in functions)


def arithmetic():
    task = make_task(100)
    model = kc.ConstrainedModel(*task.build())
    task.compile(model, 100)
    return model.jit_compile


def module_network():
    recipe = Recipe("linear", steps=100_000)
    environments = [read_environment(worlds.EXAMPLE)]
    data = prepare_geoqa(environments, "full", "parser", True, recipe.layouts)
    return Trainer(recipe, data.vocabulary, data.examples)._model.jit_compile


@pytest.mark.parametrize("uses_xla", [table_optimizer, arithmetic, module_network])
def test_the_flag_switches_xla_off(uses_xla, monkeypatch):
    monkeypatch.delenv("TF_XLA_FLAGS", raising=False)
    assert uses_xla()
    monkeypatch.setenv("TF_XLA_FLAGS", "--tf_xla_auto_jit=-1")
    assert not uses_xla()
