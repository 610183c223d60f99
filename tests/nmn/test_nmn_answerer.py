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
    full, short, other = parsed.candidates
    answers = {full: [], short: ["Rex"], other: []}
    assert answerer._doubt(question, parsed, short, answers).not_understood == ["cat"]
    assert answerer._doubt(question, parsed, short, answers | {full: ["Rex"]}) is None


def test_a_network_of_yes_and_no_refuses_to_say_which(parser):
    questions = ["Is a shape red?", "Is there a shape which is red?"]
    answerer = Answerer.create(questions, [WORLD] * 2, ["yes", "no"], width=4)
    assert answerer.ask(questions[1], WORLD).answer in ("yes", "no")
    with pytest.warns(UserWarning, match="because of 'which'"):
        reply = answerer.ask("Which shape is red?", WORLD)
    assert (reply.answer, reply.not_understood) == (None, ["which"])


@pytest.mark.parametrize(
    ("question", "word"),
    [
        ("Which are not dogs?", "not"),
        ("Which are lions?", "lion"),
        ("Which dogs but Rex are cats?", "but"),
        ("Which are dogs and cats?", "and"),
        ("Is there one dog?", "one"),
        ("Are both dogs cats?", "both"),
        ("Which dogs are != Rex?", "!="),
    ],
)
def test_the_export_is_not_given_what_ask_refuses(parser, question, word):
    answerer = Answerer.create(QUESTIONS, [WORLD] * 2, [["Rex"], "yes"], width=4)
    with pytest.warns(UserWarning, match="was not understood"):
        reply = answerer.ask(question, WORLD)
    assert (reply.answer, reply.not_understood) == (None, [word])
    with pytest.raises(ValueError, match=f"because of '{word}'"):
        answerer.encode([question], [WORLD])


def test_a_network_of_labels_chooses_an_option_or_refuses(parser):
    question = "Is the dog red or blue?"
    answerer = Answerer.create([question] * 2, [WORLD] * 2, ["red", "yes"], width=4)
    [parsed] = answerer._parse([question], [WORLD])

    def doubt(answer):
        answers = dict.fromkeys(parsed.candidates, answer)
        return answerer._doubt(question, parsed, parsed.candidates[0], answers)

    assert doubt("red") is None
    assert doubt("yes").not_understood == ["or"]


def test_a_network_of_labels_refuses_a_word_that_it_never_saw(parser):
    questions = ["What color is the dog?", "What color is the cat?"]
    answerer = Answerer.create(questions, [WORLD] * 2, ["red", "blue"], width=4)
    assert answerer.ask("What color are the dogs?", WORLD).answer in ("red", "blue")
    for question, word in {
        "What color is the zebra?": "zebra",
        "What size is the dog?": "size",
        "What color is the dog now?": "now",
    }.items():
        with pytest.warns(UserWarning, match=f"because of '{word}'"):
            assert answerer.ask(question, WORLD).answer is None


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
