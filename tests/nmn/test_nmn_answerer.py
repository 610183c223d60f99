"""The Python interface. docs/nmn-reference.md has its example of training."""

import numpy as np
import pytest
import tensorflow as tf

from nmn import Answerer, World

WORLD = World(np.eye(3), ["Rex", "Tom", "Polly"])
QUESTIONS = ["Which are dogs?", "Is Tom a cat?"]


@pytest.mark.usefixtures("parser")
def test_a_fragment_that_the_scorer_drops_is_named_if_it_changes_the_answer():
    question = "Which dogs are cats?"
    answerer = Answerer.create([question], [WORLD], [[]], width=4)
    [parsed] = answerer._parse([question], [WORLD])
    assert str(parsed.candidates[1]) == "find[dog]"
    assert answerer._doubts(parsed.candidates, [[], ["Rex"], []], 1) == ["cat"]
    assert answerer._doubts(parsed.candidates, [["Rex"], ["Rex"], []], 1) == []


def test_a_network_of_yes_and_no_refuses_to_say_which(parser, recwarn):
    questions = ["Is a shape red?", "Is there a shape which is red?"]
    answerer = Answerer.create(questions, [WORLD] * 2, ["yes", "no"], width=4)
    assert answerer.ask(questions[1], WORLD).answer in ("yes", "no")
    reply = answerer.ask("Which shape is red?", WORLD)
    assert (reply.answer, reply.not_understood) == (None, ["which"])
    # As for a run that was stored before there were refusals.
    answerer._refuses = False
    assert answerer.ask("Which shape is red?", WORLD).answer in ("yes", "no")
    assert "may be wrong" in str(recwarn[-1].message)


def test_the_export_and_the_saved_model_answer_as_the_network_does(parser, tmp_path):
    answerer = Answerer.create(QUESTIONS, [WORLD] * 2, [["Rex"], "yes"], width=4)
    answerer.save(tmp_path)
    # Longer, and about a larger world, than anything that the network was built for.
    question = "Is there a dog which is a cat?"
    world = World(np.random.default_rng(0).normal(size=(5, 3)))
    reply = answerer.ask(question, world)

    loaded = Answerer.load(tmp_path)
    assert loaded.ask(question, world).candidates == reply.candidates
    export = tf.saved_model.load(tmp_path / "saved_model")
    served = export.serve(answerer.encode([question], [world]))
    chances = np.sort(served["layouts"][0])[::-1]
    np.testing.assert_allclose(chances, [*reply.candidates.values()], atol=1e-6)
    assert served["answer"].shape == (1, 2 + 5)

    with pytest.raises(ValueError, match="have 2 features, and the network's 3"):
        answerer.ask(question, World(np.eye(2)))
    with pytest.raises(ValueError, match=r"Answer 0 is \['Max'\]"):
        answerer.encode([question], [WORLD], [["Max"]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"modules": "relu"}, "`modules` must be"),
        ({"modules": "linear"}, "needs worlds that have `relations`"),
        ({"passthrough": True}, "labels, not sets"),
        ({"worlds": [WORLD]}, "`worlds` has 1 entries for 2 questions"),
        ({"questions": "Hi"}, "must be a list of texts"),
        ({"questions": ["Who?", "?"]}, "has no words"),
    ],
)
def test_bad_arguments(parser, changes, message):
    arguments = {"questions": QUESTIONS, "worlds": [WORLD] * 2, "answers": [[], "no"]}
    with pytest.raises(ValueError, match=message):
        Answerer.create(**{**arguments, **changes})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([[1, 2]], r"shape \(entities, features\)"),
        ([np.eye(2), ["a"]], "1 entries for 2 vectors"),
        ([np.eye(2), ["St. Ives", "st ives"]], "differ in more than case"),
        ([np.eye(2), (), np.eye(2)], r"shape \(relations, 2, 2\)"),
        ([[[np.nan]]], "NaN"),
    ],
)
def test_a_bad_world(arguments, message):
    with pytest.raises(ValueError, match=message):
        World(*arguments)
