"""Nothing that chooses XLA by itself does so once TF_XLA_FLAGS switches it off."""

import pytest

import keras_constraints as kc
from arith.task import make_task
from nmn.asking import worlds
from nmn.tasks.geoqa import prepare_geoqa
from nmn.tasks.geoqa_files import read_environment
from nmn.training.recipe import Recipe
from nmn.training.trainer import Trainer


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


@pytest.mark.parametrize("uses_xla", [arithmetic, module_network])
def test_the_flag_switches_xla_off(uses_xla, monkeypatch, request):
    if uses_xla is module_network:
        request.getfixturevalue("parser")
    monkeypatch.delenv("TF_XLA_FLAGS", raising=False)
    assert uses_xla()
    monkeypatch.setenv("TF_XLA_FLAGS", "--tf_xla_auto_jit=-1")
    assert not uses_xla()
