"""The grammar and the logic modules, from a question to its answer."""

import random
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from nmn import Answerer, World
from nmn.asking import knowledge_base, word_learning
from nmn.asking.worlds import EXAMPLE
from nmn.grammar.reader import Reader, logic_vocabulary
from nmn.layouts.phrases import name_key
from nmn.layouts.tables import Code, encode_layouts
from nmn.network.logic import at_least
from nmn.network.scorer import chosen_answer
from nmn.tasks.geoqa_files import Facts, list_channels, make_world
from nmn.tasks.text_files import read_lines

WORLDS = Path(__file__).with_name("worlds")
SKERROW = """\
Which towns are not on Brenna?;Port Ellin,Harwick,Saltby
Which towns are on Brenna or Corsay?;Tolby,Marram,Saltby
How many towns are on Aldney?;2
Which towns aren't harbours?;Harwick,Tolby
Are all towns harbours?;no
Which islands have a mountain?;Aldney,Corsay
Does Aldney have a lake?;no
What are Brenna's towns?;Tolby,Marram
Where is Tolby?;Brenna
Which towns have a harbour?;Port Ellin,Marram,Saltby
Which towns are not near a lake or a mountain?;Port Ellin,Marram
Which islands are east of an island?;Brenna,Corsay
On which island are all the towns harbours?;Corsay
Where are there no lakes?;Aldney
What isn't a harbour?;Harwick,Tolby
How many are not on Brenna?;6
How many things are not on Brenna?;9
How many are not towns?;7
What other than Tolby is on Brenna?;Marram,Loch Ver
Where is the town of Tolby?;Brenna
What is near the harbour of Saltby?;Mirror Tarn
Which towns share an island with Tolby?;Marram
Is Tolby among the harbours?;no
On how many islands is there a lake?;2
Of the harbours, which are on Brenna?;Marram
Apart from Tolby, are all towns on Brenna harbours?;yes
""".splitlines()
# Model-labelled, as are the other questions here.
EASILY_MISREAD = {
    "Is Aldney east or west of Corsay?": ["west"],
    "Is Tolby east or west of Saltby?": ["west"],
    "Is Tolby on Aldney, Brenna or Corsay?": ["Brenna"],
    "Is Tolby or Saltby on Corsay?": ["Saltby"],
    "Is Saltby a town or a harbour?": ["town", "harbour"],
    "Is Tolby near Loch Ver or on Aldney?": ["near Loch Ver"],
    "Is Tolby on Aldney or on Corsay?": "no",
    "Is Tolby on either Aldney or Brenna?": "yes",
    "Where is Tolby, Aldney or Brenna?": ["Brenna"],
    "Which island has a single town?": ["Corsay"],
    "Which island has one town?": ["Corsay"],
    "Which island doesn't have a single lake?": ["Aldney"],
    "Is one of Tolby and Marram a harbour?": "yes",
    "Which two islands have a lake?": ["Brenna", "Corsay"],
    "Are both lakes near a town?": "yes",
    "Which islands have both towns and lakes?": ["Brenna", "Corsay"],
    "Are Aldney and Brenna all the islands?": "no",
    "Is any town on every island?": "no",
    "Is there no lake on every island?": "no",
    "Which islands lack lakes and mountains?": [],
    "How many islands have no lakes and mountains?": "0",
}
REFUSED = {
    "Is Tolby a town or not a town?": "or",
    "Does Aldney have one town or two towns?": "or",
    "Which three islands have a lake?": "three islands",
    "Are all three lakes near a town?": "all three lakes",
    "Are both towns on Corsay harbours?": "both towns on corsay",
    "Which is the only town on Aldney?": "the only town on aldney",
    "Are all lakes on Aldney harbours?": "all lakes",
    "Do Aldney and Brenna have four towns in total?": "and",
    "How many towns does every island have?": "every",
    "Which islands have > 1 town?": ">",
    "Are there 2+ towns?": "+",
    "Which of these is a town?": "these",
    "Must a town be a harbour?": "must",
    "Which lake towns are there?": "lake towns",
    "Which towns are near Brenna?": "near",
    "Does Tolby contain Brenna?": "contain",
    "What is Tolby, a town or a lake?": "lake",
    "Which towns, not harbours, are on Brenna?": "which",
}
AMBIGUOUS = [
    "Are there four towns?",
    "Does Aldney have a single town?",
    "Is the town on Aldney a harbour?",
    "Is a town a harbour?",
    "Are Port Ellin and Marram the harbours?",
    "Are all the towns on one island?",
    "Is Tolby near the lakes?",
    "Which is east of Brenna, Aldney or Corsay?",
]
OFFER = "Does Chen know Rust or Python?"
COMPANY = """\
Does Alice have a manager?;no
Which engineers have a manager?;Bruno,Chen,Emil
Which people are without a manager?;Alice,Farah,Hana
Has Bruno a manager?;yes
Who has managed Bruno?;Alice
Who is the manager of Alice?;
Who is Platform's manager?;Alice
Who isn't remote?;Alice,Bruno,Dara,Emil,Farah,Hana
How many don't know Python?;5
What does Alice not know?;Java
Who is in Oslo?;Chen,Emil,Farah
Is everyone in a team?;yes
Whose team is Support?;Gus,Hana
Who besides Alice knows Python?;Chen,Emil
What except Python does Alice know?;Rust
Who works on a single project?;Alice,Chen,Dara,Emil,Gus
Who is in Oslo or Lisbon?;Alice,Bruno,Chen,Dara,Emil,Farah,Gus,Hana
Who is in Platform or Oslo?;Alice,Bruno,Chen,Dara,Emil,Farah
Is Chen in Oslo or Lisbon?;Oslo
Is Dara an engineer or a designer?;designer
""".splitlines()


def lines_of(world):
    return [line for _, line in read_lines(WORLDS / world / "questions.txt")]


def check_answers(world, answerer, lines):
    """In one batch, which is much quicker than `ask`."""
    pairs = [line.split(";") for line in lines if ";?" not in line]
    read = Reader(answerer._vocabulary, world).read
    for question, answer in [pair for pair in pairs if read(pair[0]).options]:
        assert answerer.ask(question, world).answer == answer.split(",")
        pairs.remove([question, answer])
    x = answerer.encode([question for question, _ in pairs], [world] * len(pairs))
    scores, found = chosen_answer(answerer.model(x)).numpy() > 0.5, {}
    for (question, _), on, root in zip(pairs, scores, x["roots"][:, 0, 0], strict=True):
        found[question] = set(np.array(["no", "yes", *world.names])[on].tolist())
        if root == Code.COUNT:
            found[question] = {str(on.sum())}
    assert found == {q: {*map(str.strip, a.split(","))} - {""} for q, a in pairs}


@pytest.fixture(scope="module")
def varra(parser):
    return knowledge_base.train_logic(WORLDS / "varra")


@pytest.fixture(scope="module")
def company(parser):
    return knowledge_base.train_logic(WORLDS / "company")


@pytest.fixture(scope="module")
def skerrow(parser):
    return knowledge_base.train_logic(EXAMPLE)


@pytest.fixture(scope="module")
def merrow(parser):
    return knowledge_base.train_logic(WORLDS / "merrow")


def test_the_shipped_world(skerrow):
    check_answers(*skerrow, SKERROW)


def test_the_held_out_world(parser):
    network = knowledge_base.train_logic(WORLDS / "hallowmarch")
    lines = lines_of("hallowmarch")
    # It may ask about some mines, or about all.
    lines.remove("Do mines supply Pell Cross?;yes")
    check_answers(*network, lines)


def test_the_grammar_and_words_learned_from_answers(varra):
    check_answers(*varra, lines_of("varra"))


def test_a_world_of_people(company):
    lines = lines_of("company")
    lines[lines.index(f"{OFFER};yes")] = f"{OFFER};Python"
    check_answers(*company, lines + COMPANY)


def test_a_senseless_reading_is_refused(company):
    world, answerer = company
    for question, word in {
        "Who works in Oslo?": "works in",
        "Where is Apollo?": "where",
        "Who is Alice?": "who",
        "Who knows Alice?": "knows",
        "Which engineers use Rust?": "use",
    }.items():
        with pytest.warns(UserWarning, match=f"because of '{word}'"):
            assert answerer.ask(question, world).answer is None


def taught(tmp_path, *lines):
    folder = shutil.copytree(WORLDS / "company", tmp_path / "world")
    (folder / "training.txt").write_text("\n".join(lines))
    return knowledge_base.train_logic(folder)


def test_a_taught_word_means_the_one_predicate_that_fits(parser, tmp_path):
    with pytest.warns(UserWarning, match="'boss' could mean .*manager") as caught:
        world, answerer = taught(
            tmp_path,
            "Which developers are in Platform?;Alice,Bruno",
            "Which developers report to Farah?;Chen,Emil",
            "Is Farah a boss?;yes",
        )
    assert sum("training.txt" in str(warning.message) for warning in caught) == 1
    lines = "How many developers are there?;4", "Who does Gus report to?;Farah"
    check_answers(world, answerer, lines)
    with pytest.warns(UserWarning, match="because of 'boss'"):
        assert answerer.ask("Is Alice a boss?", world).answer is None


def test_a_word_that_no_predicate_fits_is_trained(parser, tmp_path, monkeypatch):
    recipe = replace(word_learning.RECIPE, steps=400)
    monkeypatch.setattr(word_learning, "RECIPE", recipe)
    line = "Which are the makers?;Alice,Bruno,Chen,Emil,Dara,Gus"
    with pytest.warns(UserWarning, match="'maker' matches no single"):
        network = taught(tmp_path, line)
    check_answers(*network, [line, "How many makers are in Platform?;3"])


def test_other_wordings(merrow):
    check_answers(*merrow, lines_of("merrow"))


@pytest.mark.parametrize("name", ["varra", "merrow"])
def test_a_refusal_names_its_word(name, request):
    world, answerer = request.getfixturevalue(name)
    cases = [line.split(";?") for line in lines_of(name) if ";?" in line]
    assert len(cases) > 10
    for question, word in cases:
        with pytest.warns(UserWarning, match=f"not understood, because of .*'{word}'"):
            reply = answerer.ask(question, world)
        assert reply.answer is None and word in reply.not_understood
    with pytest.raises(ValueError, match="because of 'volcano'"):
        answerer.encode(["Is there a volcano?"], [world])


@pytest.mark.parametrize(
    ("question", "read"),
    [
        ("How many towns are in Skerrow?", "How many towns are there?"),
        ("How many towns are there in Skerrow?", "How many towns are there?"),
        ("Which islands of Skerrow have a lake?", "Which islands have a lake?"),
        ("Does Skerrow have a lake?", "are there a lake?"),
        ("What are Skerrow's lakes?", "What are the lakes?"),
        ("Which towns are in Skerrow Bay?", "Which towns are in Skerrow Bay?"),
    ],
)
def test_a_question_may_name_the_world(skerrow, question, read):
    assert knowledge_base.without_title(question, EXAMPLE, skerrow[0]) == read


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("question", EASILY_MISREAD)
def test_a_question_that_is_easily_misread(skerrow, question):
    world, answerer = skerrow
    assert answerer.ask(question, world).answer == EASILY_MISREAD[question]


@pytest.mark.parametrize("question", [*REFUSED, *AMBIGUOUS])
def test_a_question_without_one_sure_reading_is_refused(skerrow, question):
    world, answerer = skerrow
    with pytest.warns(UserWarning, match="was not understood"):
        reply = answerer.ask(question, world)
    assert reply.answer is None
    assert reply.not_understood == [REFUSED.get(question, question)]
    assert ("ambiguous" in reply.reason) == (question in AMBIGUOUS)


@pytest.mark.parametrize(
    "question",
    ["Is Tolby a town or a lake?", "Are there four towns?", "Name the three lakes."],
)
def test_the_export_is_not_given_a_question_that_it_would_misread(skerrow, question):
    world, answerer = skerrow
    with pytest.raises(ValueError, match="was not understood"):
        answerer.encode([question], [world])


def test_the_facts_answer_if_the_training_questions_cannot_be_met(
    parser, tmp_path, monkeypatch
):
    recipe = replace(word_learning.RECIPE, steps=100)
    monkeypatch.setattr(word_learning, "RECIPE", recipe)
    lines = "Is Bruno an engineer?;yes", *["Is Bruno an engineer?;no"] * 3
    with pytest.warns(UserWarning, match="do not fit the facts"):
        world, answerer = taught(tmp_path, *lines, "Which are the makers?;Alice,Gus")
    check_answers(world, answerer, ["Who is an engineer?;Alice,Bruno,Chen,Emil"])
    with pytest.warns(UserWarning, match="because of 'maker'"):
        assert answerer.ask("Is Gus a maker?", world).answer is None


def test_a_world_needs_no_questions(parser, tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "world")
    (folder / "training.txt").unlink()
    check_answers(*knowledge_base.train_logic(folder), SKERROW)
    (folder / "training.txt").write_text("Which is the southernmost town?;Tolby")
    with pytest.warns(UserWarning, match="1 of the questions .* cannot be read"):
        knowledge_base.train_logic(folder)


@pytest.fixture(scope="module")
def valley(parser):
    names = ["Norland", "Ash", "Esk", "Grey Sea", "Ash Mill", "Anna"]
    kinds = "province", "village", "river", "sea", "mill", "farmer"
    pairs = {
        "in": [(1, 0), (4, 1)],
        "flows_into": [(2, 3)],
        "feed": [(2, 4)],
        "built_by": [(4, 5)],
        "north_of": [(1, 2)],
    }
    facts = Facts(names, {kind: [k] for k, kind in enumerate(kinds)}, pairs)
    channels = list_channels([facts], "full")
    return Reader(logic_vocabulary([], [], *channels), make_world(facts, *channels))


@pytest.mark.parametrize(
    ("question", "reading"),
    [
        ("What flows to Grey Sea?", "relate[flows_into](lookup[grey_sea])"),
        ("Into what does the Esk flow?", "relate[flows_into__inv](lookup[esk])"),
        ("What is fed by the Esk?", "relate[feed__inv](lookup[esk])"),
        ("Who built Ash Mill?", "relate[built_by__inv](lookup[ash_mill])"),
        ("What lies to the south of Ash?", "relate[north_of__inv](lookup[ash])"),
        (
            "Which provinces have a mill?",
            "and(find[province], relate[in__inv](relate[in__inv](find[mill])))",
        ),
        ("What flows from Grey Sea?", "from"),
        ("Which provinces have a sea?", "have"),
        ("Where is Norland?", "where"),
        ("Is Ash a village" + " or a village" * 12 + " today?", "today"),
    ],
)
def test_the_wordings_of_a_relation(valley, question, reading):
    read = valley.read(question)
    assert [*map(str, read.candidates), *read.left_out] == [reading]


def test_any_question_is_either_read_or_refused(varra):
    (world, answerer), choose = varra, random.Random(0)
    vocabulary, names = answerer._vocabulary, list(map(name_key, world.names))
    reader = Reader(vocabulary, world)
    questions = [line.split(";")[0].split() for line in lines_of("varra")]
    for words in questions:
        words[choose.randrange(len(words))] = choose.choice(choose.choice(questions))
        read = reader.read(" ".join(words))
        assert bool(read.candidates) != bool(read.left_out)
        if read.candidates:
            encode_layouts(read.candidates, vocabulary.word_ids, names, True)


def test_weak_attentions_do_not_add_up_to_an_entity():
    truths = np.float32([0.99, 0.98, *[0.02] * 500])
    found = at_least(truths, np.int32([1, 2, 3]))
    np.testing.assert_allclose(found, [0.99, 1, 0], atol=1e-6)


def test_a_logic_network_is_saved_and_exported(parser, tmp_path):
    world = World(np.eye(3), ["Rex", "Tom", "Polly"], [np.eye(3, k=1)])
    questions = ["How many dogs are there?", "What does not chase Tom?"]
    examples = questions, [world] * 2, ["2", ["Tom", "Polly"]]
    answerer = Answerer.create(*examples, modules="logic")
    x, y = answerer.encode(*examples)
    assert y.tolist() == [[0, 0, 1, 1, 0], [0, 0, 0, 1, 1]]
    answerer.save(tmp_path)
    expected = chosen_answer(answerer.model(x))
    loaded = Answerer.load(tmp_path)
    again = loaded.model(loaded.encode(questions, [world] * 2))
    np.testing.assert_array_equal(chosen_answer(again), expected)
    export = tf.saved_model.load(tmp_path / "saved_model")
    np.testing.assert_allclose(export.serve(x)["answer"], expected, atol=1e-6)


def test_an_unsaid_subject_may_be_of_no_category(parser):
    names, kinds = ["Tolby", "Brenna", "Hut"], {"town": [0], "island": [1]}
    facts = Facts(names, kinds, {"on": [(0, 1), (2, 1)]})
    channels = list_channels([facts], "full")
    reader = Reader(logic_vocabulary([], [], *channels), make_world(facts, *channels))
    [layout] = reader.read("What is not on Brenna?").candidates
    subject = "or(find[town], not(or(find[island], find[town])))"
    assert str(layout) == f"and({subject}, not(relate[on](lookup[brenna])))"
