import json
import subprocess
import sys

import pytest


def record(answer, structural="query", detailed="x", group=None, **fields):
    return {
        "question": "What is it?",
        "imageId": "7",
        "isBalanced": True,
        "answer": answer,
        "entailed": [],
        "semantic": [],
        "types": {"structural": structural, "semantic": "attr", "detailed": detailed},
        "groups": {"global": group},
        "annotations": {"question": {}, "answer": {}, "fullAnswer": {}},
        **fields,
    }


@pytest.fixture
def files(write):
    def flags(questions, answers):
        pairs = answers.items() if isinstance(answers, dict) else answers
        listed = [{"questionId": key, "prediction": value} for key, value in pairs]
        return (
            *("--questions", write("questions.json", questions)),
            *("--predictions", write("predictions.json", listed)),
        )

    return flags


@pytest.mark.parametrize("sample", "ab")
def test_prints_every_line_of_the_official_script(gqa, real, sample):
    printed = gqa.succeeds(
        *("evaluate", "--consistency"),
        *("--questions", real / f"testdev_sample_{sample}.json"),
        *("--predictions", real / "predictions_lxmert.json"),
    ).out
    additions = ("not available", "entailment links")
    lines = [x for x in printed.splitlines() if not any(a in x for a in additions)]
    expected = (real / f"expected_sample_{sample}_lxmert.txt").read_text()
    assert lines == expected.splitlines()


def test_published_scores_on_all_of_testdev(gqa, real):
    flags = "--questions", real / "testdev_lxmert_style.json", "--predictions"
    lxmert = gqa.scores(*flags, real / "predictions_lxmert.json")
    assert (round(lxmert["accuracy"], 2), lxmert["questions"]) == (59.73, 12578)
    assert lxmert["binary"] is lxmert["steps"] is lxmert["distribution"] is None

    llava = real / "predictions_llava13b.jsonl"
    assert round(gqa.scores(*flags, llava, "--normalize")["accuracy"], 2) == 63.31
    exact = gqa.succeeds("evaluate", *flags, llava)
    assert "Accuracy: 0.00%" in exact.out
    assert "'No' for 'no'" in exact.err and "--normalize" in exact.err


def test_validity_and_plausibility(gqa, files, write):
    questions = {key: record("red") for key in "abcd"}
    questions["e"] = record("color", detailed="twoCommon")
    questions["f"] = record("red", isBalanced=False)
    answers = dict(a="red", b="pink", c="dog", d="pink", e="shape", f="dog")  # noqa: C408
    lists = {"valid": ["red", "pink"], "plausible": ["red"]}
    write("choices/one.json", dict.fromkeys("ab", lists))
    folder = write("choices/two.json", dict.fromkeys("cdef", lists)).parent
    flags = files(questions, answers)
    scores = gqa.scores(*flags, "--choices", f"{folder}.json")
    # Valid are a, b, d and e; plausible are a and e, whose lists are replaced.
    assert (scores["validity"], scores["plausibility"]) == (80, 40)

    scores = gqa.scores(*flags, "--choices", folder / "one.json")
    assert scores["validity"] is None
    assert "lack 2 of the 5" in scores["unavailable"]["validity"]


@pytest.fixture
def grounded(files, write):
    """In a 200 x 100 image, 1 is the top right quarter and 2 the left eighth."""
    boxes = {
        "1": {"x": 100, "y": 0, "w": 100, "h": 50},
        "2": {"x": 0, "y": 0, "w": 25, "h": 100},
    }
    scenes = write(
        "scenes.json", {"7": {"width": 200, "height": 100, "objects": boxes}}
    )

    def flags(question, full_answer, attention):
        named = {"question": question, "answer": {"0": "2"}, "fullAnswer": full_answer}
        questions = {"a": record("red", annotations=named), "b": record("red")}
        maps = [{"questionId": key, "attention": attention} for key in questions]
        return (
            *files(questions, {"a": "red", "b": "red"}),
            *("--scenes", scenes, "--attentions", write("attentions.json", maps)),
        )

    return flags


@pytest.mark.parametrize(
    ("question", "full_answer", "expected"),
    [
        # The first index is horizontal, so the top right cell is [1][0].
        ({"1": "1"}, {}, 30),
        ({"1": "1"}, {"3": "1"}, 60),
        # A quarter of each left cell: (0.1 + 0.2) / 4.
        ({}, {"2:4": "2"}, 7.5),
    ],
)
def test_spatial_grounding(gqa, grounded, question, full_answer, expected):
    flags = grounded(question, full_answer, [[0.1, 0.2], [0.3, 0.4]])
    # Question b names no object, scores 0, and still counts.
    assert gqa.scores(*flags, "--mapSize", 2)["grounding"] == pytest.approx(
        expected / 2
    )


def test_object_grounding(gqa, grounded):
    boxes = [[0.5, 0, 1, 1, 0.6], [0, 0, 0.5, 0.5, 0.3], [0, 0, 0, 0, 0.1]]
    flags = grounded({"1": "1", "4": "2"}, {}, boxes)
    # Object 1 is half of the first box, and object 2 a quarter of the second.
    expected = 100 * (0.6 / 2 + 0.3 / 4) / 2
    assert gqa.scores(*flags, "--objectFeatures")["grounding"] == pytest.approx(
        expected
    )
    assert "--objectFeatures" in gqa.fails("evaluate", *flags)
    pixels = grounded({}, {}, [[0, 0, 100, 50, 1]])
    assert "in pixels" in gqa.fails("evaluate", *pixels, "--objectFeatures")


def test_consistency_over_the_links_present(gqa, files):
    questions = {
        "a": record("yes", entailed=["a", "x", "y", "absent"]),
        "b": record("yes", entailed=["x"]),
        "wrong": record("yes", entailed=["y"]),
        "x": record("no", isBalanced=False, entailed=["y"]),
        "y": record("no", isBalanced=False),
    }
    answers = {"a": "yes", "b": "yes", "wrong": "no", "x": "no"}
    flags = files(questions, answers)
    scores = gqa.scores(*flags)
    assert scores["consistency"] is None
    assert scores["accuracy"] == pytest.approx(200 / 3)
    assert "1 of the 2 entailed" in gqa.fails("evaluate", *flags, "--consistency")

    flags = files(questions, {**answers, "y": "yes"})
    scores = gqa.scores(*flags)
    assert scores["consistency"] == 75
    assert scores["links"] == {"present": 4, "listed": 5, "share": 80}
    assert "4 of 5 entailment links (80.0%)" in gqa("evaluate", *flags).out


def test_distribution_counts_the_empty_group_but_not_null(gqa, files):
    groups = {"a": "", "b": "", "c": "color", "d": None}
    questions = {key: record("red", group=group) for key, group in groups.items()}
    answers = {"a": "dog", "b": "dog", "c": "red", "d": "dog"}
    # Chi-square is (0 - 2)^2 / 2 for two questions, and 0 for one.
    expected = 2 * 2 / 3 / 100
    assert gqa.scores(*files(questions, answers))["distribution"] == pytest.approx(
        expected
    )


def test_what_cannot_be_computed_is_never_zero(gqa, files):
    flags = (
        *files({"a": record("red")}, {"a": "blue"}),
        "--grounding",
        "--consistency",
    )
    scores = gqa.scores(*flags)
    lacking = {"binary", "consistency", "validity", "plausibility", "grounding"}
    lacking.add("distribution")
    assert {name for name, value in scores.items() if value is None} == lacking
    assert set(scores["unavailable"]) == lacking
    assert scores["accuracy"] == scores["open"] == 0
    assert "Validity: not available" in gqa("evaluate", *flags).out


def test_missing_predictions_are_counted(gqa, files):
    flags = files({key: record("red") for key in "abc"}, {"a": "red", "other": "red"})
    assert "no prediction for 2 of the 3" in gqa.fails("evaluate", *flags)


def test_numeric_ids_only_where_unambiguous(gqa, files):
    questions = {"012": record("red"), "34": record("blue")}
    assert gqa.scores(*files(questions, {12: "red", 34: "blue"}))["accuracy"] == 100
    twice = files(questions, [(12, "red"), (12, "pink"), (34, "blue")])
    assert "two different entries" in gqa.fails("evaluate", *twice)
    twins = files({**questions, "12": record("red")}, {12: "red", 34: "blue"})
    assert "'012' or '12'" in gqa.fails("evaluate", *twins)


def test_the_last_of_repeated_predictions_counts(gqa, files):
    flags = files({"a": record("red")}, [("a", "blue"), ("a", "red")])
    outcome = gqa.succeeds("evaluate", *flags)
    assert "Accuracy: 100.00%" in outcome.out and "several different" in outcome.err


def test_official_default_names(gqa, write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "testdev_all_questions.json" in gqa.fails("evaluate", "--tier", "testdev")
    write("train_all_questions/train_all_questions_0.json", {"a": record("red")})
    write("train_predictions.json", [{"questionId": "a", "prediction": "red"}])
    write("train_choices.json", {"a": {"valid": ["red"], "plausible": []}})
    assert gqa.scores("--tier", "train")["validity"] == 100
    error = gqa.fails("evaluate", "--tier", "train", "--scenes", "{tier}_x.json")
    assert "--scenes: train_x.json does not exist" in error


def test_files_as_people_save_them(gqa, files):
    flags = files({"a": record("café"), "b": record("no")}, {})
    flags[1].write_bytes(b"\xef\xbb\xbf\r\n" + flags[1].read_bytes())
    lines = [
        '{"question_id": "a", "text": "café"}',
        " ",
        '{"question_id": "b", "text": "No."}',
        "",
    ]
    flags[3].write_text("\r\n".join(lines), "utf-8-sig")
    assert gqa.scores(*flags)["accuracy"] == 50
    assert gqa.scores(*flags, "--normalize")["accuracy"] == 100


@pytest.mark.parametrize(
    ("which", "content", "expected"),
    [
        (1, b"", "is empty"),
        (1, b'{"a": {"question": "Wh', "truncated"),
        (1, b'{"a": {"question": "What?"}}', "id 'a': Object missing required field"),
        (1, b'{"a": {"question": "What?", "imageId": "1"}}', "Only the GQA server"),
        (1, "{}".encode("utf-16"), "saved as UTF-8"),
        (1, b"{}", "no balanced questions"),
        (3, b'[{"questionId": "a", "prediction": null}]', "entry 1 has no answer"),
        (3, b'{"a": "red"}', "line 1 has no question id"),
        (3, b'\n{"question_id": "a", "text": "caf\xe9"}', "line 2"),
    ],
)
def test_bad_files_are_named(gqa, files, which, content, expected):
    flags = files({"a": record("red")}, {"a": "red"})
    flags[which].write_bytes(content)
    error = gqa.fails("evaluate", *flags)
    assert expected in error and flags[which].name in error


def test_help_prepare_and_evaluate_need_no_tensorflow(files, stand_in, tmp_path):
    commands = [
        ["evaluate", *files({"a": record("red")}, {"a": "red"})],
        ["prepare", stand_in, "--out", tmp_path / "prepared.h5"],
    ]
    script = """
import json, sys
from gqa.command.main import build_parser, main
assert "ablate" in build_parser().format_help()
assert [main(words) for words in json.loads(sys.argv[1])] == [0, 0]
assert not {"tensorflow", "keras"} & set(sys.modules)
"""
    arguments = [sys.executable, "-c", script, json.dumps(commands, default=str)]
    result = subprocess.run(arguments, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_two_questions_under_one_id_are_refused(gqa, write):
    twins = [
        {"question_id": 7, "img_id": "1", "sent": text, "label": {"yes": 1}}
        for text in ("Is it red?", "Is it big?")
    ]
    files = ["--questions", write("q.json", twins), "--predictions"]
    files.append(write("p.json", [{"questionId": "7", "prediction": "yes"}]))
    assert "two different questions have the id '7'" in gqa.fails("evaluate", *files)
