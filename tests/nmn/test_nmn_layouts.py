"""From text, and from the authors' expressions, to candidate layouts."""

import random
import sys

import pytest

from nmn.layouts import parsing
from nmn.layouts.candidates import parse_questions
from nmn.tasks.geoqa_files import read_candidate

NAMES = "Ohio", "New York", "New York City", "Erie"


def candidates(text, kind="set"):
    return list(map(str, parse_questions([text], kind, [NAMES])[0].candidates))


@pytest.mark.parametrize(
    ("text", "layout"),
    [
        ("What cities are in Ohio?", "(and city (in ohio))"),
        ("WHAT CITIES ARE IN OHIO", "(and city (in ohio))"),
        ("what states border new york", "(and state (border new_york))"),
        ("What state is New York City in?", "(and state (in__inv new_york_city))"),
        ("Is Erie east of Ohio?", "(and erie (east_of ohio))"),
        ("What’s to the north west of Erie?", "(northwest_of erie)"),
        ("What borders both Ohio and Erie?", "(and (border ohio) (border erie))"),
        (
            "Which lakes are in states that border Ohio?",
            "(and lake (in state (border ohio)))",
        ),
        (
            "is a red shape above left of a circle",
            "(and red (above (left_of circle)))",
        ),
    ],
)
def test_the_first_candidate_has_every_fragment(parser, text, layout):
    keys = {"ohio", "new_york", "new_york_city", "erie"}
    assert candidates(text)[0] == str(read_candidate(layout, keys))


def test_candidates_are_the_subsets_with_and_without_exists(parser):
    city, inside = "find[city]", "relate[in](lookup[ohio])"
    bare = [f"and({city}, {inside})", city, inside]
    quantified = [f"exists({layout})" for layout in bare]
    text = "Are there cities in Ohio?"
    assert candidates(text) == bare
    assert candidates(text, "truth") == quantified
    assert candidates(text, "quantified") == bare + quantified
    [question] = parse_questions([text], "quantified", [NAMES])
    for layouts, kept in {"fixed": bare[0], "rule": quantified[0]}.items():
        assert list(map(str, question.narrowed(layouts).candidates)) == [kept]


def test_the_papers_flat_layout_stays_a_candidate(parser):
    flat = "and(find[lake], relate[in](find[state]), relate[border](lookup[ohio]))"
    assert candidates("Which lakes are in states that border Ohio?")[-1] == flat


def test_describe_takes_the_word_that_is_asked_for(parser):
    assert candidates("What color is the dog?", "label") == [
        "describe[color](find[dog])",
        "exists(find[dog])",
    ]


def test_what_is_nested_too_deeply_is_left_out_with_a_warning(parser):
    with pytest.warns(UserWarning, match="nests at most 3"):
        found = candidates("is a square above above above above a circle")
    assert found == ["find[square]"]
    with pytest.warns(UserWarning, match="nests at most 3"):
        [question] = parse_questions([f"what is{' above' * 4} a circle"], "label")
    assert question.left_out == ("above",)


def test_any_order_of_words_gives_layouts_that_fit(parser, recwarn):
    words = "what which is of in that and the city ohio east border bordering 猫 7 by"
    choose = random.Random(0).choices
    texts = [" ".join(choose(words.split(), k=1 + n % 12)) for n in range(300)]
    for question in parse_questions(texts, "label", [NAMES] * len(texts)):
        assert question.candidates
        assert all(layout.fits() for layout in question.candidates)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("What is the capital of Ohio?", ""),
        ("Which cities lie to the north of Erie and in Ohio?", ""),
        ("Is there a red shape left of a circle?", ""),
        ("Which cities are not in Ohio?", "not"),
        ("Which cities aren't in Ohio?", "aren't"),
        ("Which cities are in Ohio or New York?", "or"),
        ("Are all cities in Ohio?", "all"),
        ("How many cities are in Ohio?", "how,many"),
        ("Which cities other than Erie are in Ohio?", "other than"),
        ("Which states have a lake?", "have"),
        ("What are Ohio's cities?", "'s"),
        ("Where is Erie?", "where"),
        ("Are there two cities in Ohio?", "two"),
        ("Are Erie and Ohio cities?", "and"),
        ("Which cities are in Ohio and New York?", "and"),
        ("What borders both Ohio and Erie?", ""),
    ],
)
def test_the_words_that_the_papers_modules_leave_out(parser, text, words):
    [question] = parse_questions([text], "quantified", [NAMES])
    assert ",".join(question.left_out) == words


@pytest.mark.parametrize("phrase", ["other than", "apart from", "except"])
def test_a_photographs_layouts_leave_out_an_exception(parser, phrase):
    text = f"Which animal {phrase} the dog is white?"
    assert parse_questions([text], "vqa")[0].left_out == (phrase,)


def test_a_photographs_layouts_use_the_first_two_words(parser):
    assert candidates("What color is the small dog near the tree?", "vqa") == [
        "describe[color](and(find[small], find[dog]))",
        "describe[color](find[small])",
        "describe[color](find[dog])",
    ]


def test_a_name_is_found_however_its_accent_is_encoded(parser):
    [question] = parse_questions(["Is Zu\u0308rich a city?"], "set", [["Z\u00fcrich"]])
    assert str(question.candidates[0]) == "and(lookup[z\u00fcrich], find[city])"


def test_the_authors_expressions():
    layout = read_candidate("(exists (and city (in ohio)))", {"ohio"})
    assert str(layout) == "exists(and(find[city], relate[in](lookup[ohio])))"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(and city", "brackets"),
        ("(and (exists city) lake)", "outermost"),
        ("(a (b (c (d city))))", "at most 3"),
    ],
)
def test_a_bad_expression(text, message):
    with pytest.raises(ValueError, match=message):
        read_candidate(text, ())


def test_a_missing_parser_names_the_command(monkeypatch):
    pytest.importorskip("spacy")
    load = parsing.load_parser.__wrapped__
    monkeypatch.setattr(parsing, "MODEL", "en_absent")
    with pytest.raises(ValueError, match="`python -m spacy download en_absent`"):
        load()
    monkeypatch.setitem(sys.modules, "spacy", None)
    with pytest.raises(ValueError, match=r"pip install '\.\[parser\]'"):
        load()
