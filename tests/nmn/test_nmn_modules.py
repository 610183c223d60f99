"""Each module against its equation, written out with loops in NumPy."""

import itertools

import numpy as np
import pytest
from scipy.special import expit, softmax

from nmn import layers

WORDS, WIDTH, LABELS, FEATURES, RELATIONS = 5, 4, 3, 6, 2
SIZES = 4, 2
RANDOM = np.random.default_rng(0)
PRESENT = np.float32([np.arange(4) < size for size in SIZES])
# Padding holds noise, which no module may let through.
VECTORS = RANDOM.normal(size=(2, 4, FEATURES)).astype("float32")
LINKS = RANDOM.normal(size=(2, RELATIONS, 4, 4)).astype("float32")
ATTENTION = RANDOM.random((2, 3, 4), "float32") * PRESENT[:, None]
IDS = np.int32([[1, 4, 0], [2, 2, 3]])
NAMESAKES = [-1, 0, 1, -1, 0]


def run(layer, *inputs):
    """With random weights, since zero biases would hide a missing one."""
    layer(*inputs)
    random = np.random.default_rng(1)
    layer.set_weights([random.normal(size=w.shape) for w in layer.get_weights()])
    result = layer(*inputs).numpy()
    twin = type(layer).from_config(layer.get_config())
    twin(*inputs)
    twin.set_weights(layer.get_weights())
    np.testing.assert_array_equal(twin(*inputs), result)
    return result


def check(result, equation):
    for world, node in itertools.product(range(2), range(3)):
        expected = np.zeros(result.shape[-1])
        values = equation(world, node)
        expected[: len(values)] = values
        np.testing.assert_allclose(result[world, node], expected, rtol=1e-4, atol=1e-5)


def dense(layer, x):
    return x @ layer.kernel.numpy() + (layer.bias.numpy() if layer.use_bias else 0)


def word(layer, world, node):
    return layer.word_vectors.table.numpy()[IDS[world, node]]


def entities(world):
    return VECTORS[world, : SIZES[world]]


def pooled(world, node):
    return sum(ATTENTION[world, node, k] * w for k, w in enumerate(entities(world)))


def attend(layer, query, world):
    hidden = [np.maximum(query + dense(layer.of_entity, w), 0) for w in entities(world)]
    logits = [dense(layer.score, h).item() for h in hidden]
    return softmax(logits) if layer.activation == "softmax" else expit(logits)


def linear(layer, world, node, channels):
    logits = channels @ word(layer, world, node)
    if layer.use_bias:
        logits += layer.word_biases.table.numpy()[IDS[world, node]] + layer.bias.numpy()
    if layer.namesakes and (own := NAMESAKES[IDS[world, node]]) >= 0:
        logits += layer.namesake_weight.numpy() * channels[:, own]
        logits += layer.namesake_bias.numpy()
    return expit(logits)


def test_lookup():
    positions = np.int32([[3, 0, 1], [1, 0, 0]])
    result = run(layers.Lookup(), positions, PRESENT)
    check(result, lambda world, node: np.eye(4)[positions[world, node]])


@pytest.mark.parametrize("activation", ["softmax", "sigmoid"])
def test_find(activation):
    layer = layers.Find(WORDS, WIDTH, activation)

    def equation(world, node):
        return attend(layer, dense(layer.of_word, word(layer, world, node)), world)

    check(run(layer, IDS, VECTORS, PRESENT), equation)


@pytest.mark.parametrize("activation", ["softmax", "sigmoid"])
def test_relate(activation):
    layer = layers.Relate(WORDS, WIDTH, activation)

    def equation(world, node):
        query = dense(layer.of_word, word(layer, world, node))
        return attend(layer, query + dense(layer.of_source, pooled(world, node)), world)

    check(run(layer, IDS, ATTENTION, VECTORS, PRESENT), equation)


@pytest.mark.parametrize("extras", [(), (True, NAMESAKES)])
def test_linear_find(extras):
    layer = layers.LinearFind(WORDS, FEATURES, *extras)
    result = run(layer, IDS, VECTORS, PRESENT)
    check(result, lambda world, node: linear(layer, world, node, entities(world)))


@pytest.mark.parametrize("extras", [(), (True, NAMESAKES)])
def test_linear_relate(extras):
    layer = layers.LinearRelate(WORDS, RELATIONS, *extras)

    def equation(world, node):
        channels = np.zeros((SIZES[world], RELATIONS))
        for (k, r), j in itertools.product(np.ndindex(channels.shape), range(4)):
            channels[k, r] += LINKS[world, r, k, j] * ATTENTION[world, node, j]
        return linear(layer, world, node, channels)

    check(run(layer, IDS, ATTENTION, LINKS, PRESENT), equation)


def test_and():
    slots = np.int32([[[0, 1, 2], [2, -1, -1], [1, 0, -1]]] * 2)

    def equation(world, node):
        return np.prod([ATTENTION[world, n] for n in slots[world, node] if n >= 0], 0)

    check(run(layers.And(), ATTENTION, slots), equation)


def test_describe():
    layer = layers.Describe(WORDS, WIDTH, LABELS)

    def equation(world, node):
        hidden = dense(layer.of_entity, pooled(world, node)) + word(layer, world, node)
        return dense(layer.classify, np.maximum(hidden, 0))

    check(run(layer, IDS, ATTENTION, VECTORS), equation)


def test_exists():
    layer = layers.Exists(LABELS, yes=1)
    result = run(layer, ATTENTION)
    [a], b = layer.get_weights()
    check(result, lambda world, node: max(ATTENTION[world, node]) * a + b)


def test_a_newer_config_is_refused():
    config = {**layers.Find(WORDS, WIDTH).get_config(), "format_version": 2}
    with pytest.raises(ValueError, match=r"format 2.*Upgrade"):
        layers.Find.from_config(config)
