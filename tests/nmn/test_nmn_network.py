"""The executor, the scorer and the gradient estimators."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax

from nmn import World
from nmn.layouts.candidates import Question
from nmn.layouts.layout import conjoin, describe, exists, find, lookup, relate
from nmn.network.model import build_model
from nmn.network.objective import GuidedLoss, LayoutLoss, set_accuracy
from nmn.network.scorer import ANSWER, CHOSEN, LOG_PROBABILITY, Choice
from nmn.training.recipe import Recipe
from nmn.training.vocabulary import collect_vocabulary
from nmn.world import stack_worlds

DEEP = relate("in", conjoin([find("y"), relate("by", relate("in", lookup("b")))]))
BODIES = [conjoin([find("x"), DEEP]), find("x"), conjoin([lookup("a"), find("y")])]
RANDOM = np.random.default_rng(0)
WORLDS = [
    World(RANDOM.normal(size=(n, 3)), "abcd"[:n], RANDOM.normal(size=(2, n, n)))
    for n in (4, 2)
]


def build(family="linear", kind="quantified", **settings):
    on_top = (lambda body: describe("what", body)) if kind == "label" else (lambda b: b)
    questions = [
        Question(("what", "x"), (*map(on_top, BODIES), exists(BODIES[0]))),
        Question(("is", "a", "y"), (exists(BODIES[2]), on_top(BODIES[0]))),
    ]
    vocabulary = collect_vocabulary(questions, kind)
    x = vocabulary.encode_questions(questions, [w.names for w in WORLDS])
    x |= stack_worlds(WORLDS)
    keras.utils.set_random_seed(0)
    model = build_model(Recipe(family, width=4, **settings), vocabulary, x)
    random = np.random.default_rng(1)
    model.set_weights([random.normal(0, 0.5, w.shape) for w in model.get_weights()])
    return model, {name: x[name] for name in model.input}, questions, vocabulary


def interpret(executor, words, layout, world):
    """Runs one layout on one unpadded world, by recursion."""
    x = stack_worlds([world])
    word = np.int32([[words.get(layout.label, 0)]])
    inputs = [interpret(executor, words, child, world) for child in layout.children]
    match layout.module:
        case "lookup":
            return np.float32([[[name == layout.word for name in world.names]]])
        case "find":
            return executor.find(word, x["vectors"], x["present"])
        case "relate":
            context = x["relations" if executor.is_linear else "vectors"]
            return executor.relate(word, inputs[0], context, x["present"])
        case "and":
            return np.prod(inputs, axis=0)
        case "describe":
            return executor.describe(word, inputs[0], x["vectors"])
    if executor.is_linear:
        return [[[1 - np.max(inputs), np.max(inputs)]]]
    return executor.exists(inputs[0])


@pytest.mark.parametrize("family", ["linear", "sigmoid", "softmax"])
def test_a_mixed_batch_gives_what_each_layout_gives_alone(family):
    kind = "quantified" if family == "linear" else "label"
    model, x, questions, vocabulary = build(family, kind)
    executor, answers = model.get_layer("executor"), model(x).numpy()[..., ANSWER]
    for question, world, found in zip(questions, WORLDS, answers, strict=True):
        for place, layout in enumerate(question.candidates):
            alone = np.ravel(interpret(executor, vocabulary.word_ids, layout, world))
            start = 2 if kind == "quantified" and layout.module != "exists" else 0
            expected = np.zeros(found.shape[1])
            expected[start : start + len(alone)] = alone
            np.testing.assert_allclose(found[place], expected, atol=1e-5)


def test_other_layouts_and_worlds_need_no_new_trace():
    model, x, *_ = build(layouts="fixed")
    signature = {k: tf.TensorSpec(v.shape, v.dtype) for k, v in model.input.items()}
    graph = tf.function(model).get_concrete_function(signature)
    smaller = build()[3].encode_questions([Question(("x",), (find("x"),))])
    smaller |= stack_worlds(WORLDS[1:])
    for batch in x, {name: smaller[name] for name in x}:
        tensors = {name: tf.constant(array) for name, array in batch.items()}
        np.testing.assert_allclose(graph(tensors), model(batch), atol=1e-6)


def test_the_scorer_follows_its_equation():
    model, x, questions, vocabulary = build()
    scorer, log_p = model.get_layer("scorer"), model(x).numpy()[..., LOG_PROBABILITY]
    codes = {"lookup": 1, "find": 2, "relate": 3, "and": 4, "exists": 5}
    by_module, by_word = scorer.of_module.table.numpy(), scorer.of_word.table.numpy()
    for row, question in enumerate(questions):
        unpadded = x["tokens"][row : row + 1, : len(question.tokens)]
        encoded = scorer.of_question(model.get_layer("question")(unpadded))[0]
        scores = []
        for layout in question.candidates:
            hidden = encoded.numpy()
            for part in layout.walk():
                hidden = hidden + by_module[codes[part.module]]
                if part.module in ("find", "relate"):
                    hidden = hidden + by_word[vocabulary.word_ids[part.label]]
            scores.append(np.maximum(hidden, 0) @ scorer.score.kernel.numpy()[:, 0])
        count = len(scores)
        np.testing.assert_allclose(log_p[row, :count], log_softmax(scores), atol=1e-4)
        assert not np.exp(log_p[row, count:]).any()


def test_the_passthrough_adds_the_question_to_every_layouts_logits():
    model, x, *_ = build("sigmoid", "label", passthrough=True)
    passed = model.get_layer("passthrough")(model.get_layer("question")(x["tokens"]))
    modules, _ = model.get_layer("executor")(
        *(x[name] for name in ("nodes", "roots", "vectors", "present"))
    )
    np.testing.assert_allclose(model(x)[..., ANSWER], modules + passed[:, None], 1e-5)


@pytest.mark.parametrize("baseline", [False, True])
def test_the_sampled_gradients_mean_is_the_exact_gradient(baseline):
    model, x, *_ = build("sigmoid", "label")
    # Every candidate is drawn often, and their costs differ widely.
    model.get_layer("executor").exists.classify.bias.assign([8.0, -8.0])
    model.get_layer("scorer").score.kernel.assign(np.full((100, 1), 0.02))

    def gradients(loss, copies):
        batch = {name: np.repeat(array, copies, axis=0) for name, array in x.items()}
        with tf.GradientTape() as tape:
            value = loss(np.repeat([1, 0], copies), model(batch, training=True))
        found = tape.gradient(value, model.trainable_weights)
        names = [weight.path.split("/")[0] for weight in model.trainable_weights]
        return {
            part: np.concatenate(
                [np.ravel(g) for g, n in zip(found, names, strict=True) if n == part]
            )
            for part in ("executor", "scorer", "question")
        }

    exact, loss = (
        gradients(LayoutLoss(False, True), 1),
        LayoutLoss(False, False, baseline),
    )
    single, mean = gradients(loss, 1), gradients(loss, 20_000)
    for part, wanted in exact.items():
        errors = [np.linalg.norm(g[part] - wanted) for g in (single, mean)]
        assert errors[1] < 0.05 * np.linalg.norm(wanted) < errors[0], (part, errors)


def test_the_loss_survives_saving():
    stored = keras.losses.serialize(LayoutLoss(True, baseline=True, entropy=0.5))
    loss = keras.losses.deserialize(stored)
    assert (loss.answers_sets, loss.baseline, loss.entropy) == (True, True, 0.5)


def test_the_guided_loss_rewards_exact_sets_and_trains_the_full_layout():
    # No, yes and two entities. The last layout is the only one under `exists`.
    answers = np.float32([[0, 0, 0.4, 0.1], [0, 0, 0.6, 0.4], [0.3, 0.7, 0, 0]])
    outcomes = Choice()(answers[None], np.log([[0.5, 0.2, 0.3]]))
    expected = {
        (0, 0, 1, 0): (0.6**2 + 0.1**2) / 2 - np.log(0.2),
        (0, 0, 1, 1): (0.6**2 + 0.9**2) / 2,
        (0, 1, 0, 0): 0.3**2 - np.log(0.3),
    }
    for target, loss in expected.items():
        assert float(GuidedLoss(True)([target], outcomes)) == pytest.approx(loss, 1e-5)


def test_only_the_guided_scorer_sees_the_world_and_no_module_learns_from_it():
    for layouts, sees in ("exact", False), ("guided", True):
        model, x, *_ = build(layouts=layouts)
        with tf.GradientTape() as tape:
            log_p = model(x)[..., LOG_PROBABILITY]
        other = model({**x, "vectors": -x["vectors"]})[..., LOG_PROBABILITY]
        assert np.allclose(log_p, other) != sees
        weights = model.get_layer("executor").trainable_weights
        assert not any(np.any(g) for g in tape.gradient(log_p, weights))


def test_the_entropy_bonus():
    outcomes = Choice()(np.zeros((1, 2, 2), "float32"), np.log([[0.25, 0.75]]))
    plain, with_bonus = (LayoutLoss(False, entropy=e)([0], outcomes) for e in (0, 2))
    entropy = -0.25 * np.log(0.25) - 0.75 * np.log(0.75)
    assert float(plain) == pytest.approx(np.log(2))
    assert float(plain - with_bonus) == pytest.approx(2 * entropy)


def test_a_set_is_right_only_if_exact_and_above_one_half():
    scores = np.float32([[0.9, 0.5], [0.9, 0.6], [0.5, 0.1], [0.5, 0.1]])
    outcomes = Choice()(np.stack([1 - scores, scores], 1), np.log([[0.4, 0.6]] * 4))
    assert outcomes.numpy()[..., CHOSEN].tolist() == [[0, 1]] * 4
    targets = np.float32([[1, 0], [1, 0], [1, 0], [0, 0]])
    assert set_accuracy(targets, outcomes).numpy().tolist() == [1, 0, 0, 1]
