"""The VQA data set's files and metric."""

import json

import numpy as np
import pytest

from gqa.preparation.prepared import read_prepared
from gqa.scoring.vqa import normalized, score


@pytest.mark.parametrize(("hits", "expected"), [*enumerate([0, 0.3, 0.6, 0.9, 1, 1])])
def test_each_vote_is_left_out_in_turn(hits, expected):
    assert score("a", ["a"] * hits + ["b"] * (10 - hits)) == pytest.approx(expected)


def test_answers_are_normalized_unless_all_votes_agree():
    assert score("Yes.", ["yes"] * 10) == 0
    assert score("Yes.", ["yes"] * 9 + ["no"]) == score(" yes\n", ["yes"] * 10) == 1
    assert normalized("The two t-shirts, dont. 1.5") == "2 t shirts don't 1.5"
    assert normalized("1,000-2") == "10002"


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (lambda one: "yes", 22.37),
        (lambda one: one["multiple_choice_answer"], 96.74),
        (lambda one: one["answers"][0]["answer"], 87.70),
        (lambda one: one["multiple_choice_answer"].capitalize() + ".", 60.96),
    ],
)
def test_real_files_get_the_official_figures(gqa, real, write, answer, expected):
    questions, gold = (
        real.parent / f"vqa/{n}.json" for n in ("questions", "annotations")
    )
    results = [
        {"question_id": one["question_id"], "answer": answer(one)}
        for one in json.loads(gold.read_bytes())["annotations"]
    ]
    files = "--annotations", gold, "--predictions", write("results.json", results)
    scores = gqa.scores("--questions", questions, *files)
    assert round(scores["accuracy"], 2) == expected
    assert set(scores["answer_type"]) == {"yes/no", "number", "other"}


@pytest.fixture
def files(write):
    """Generated, under v2's names. Each image's second question has a complement."""
    questions, annotations = [], []
    for image in range(20):
        for number, (text, votes) in enumerate(
            {
                "How many?": ["2"] * 6 + ["two", "yes", "yes", "many"],
                "Is it on?": [["yes", "no"][image % 2]] * 10,
            }.items()
        ):
            ids = {"question_id": 10 * image + number, "image_id": image}
            questions.append({**ids, "question": text})
            kinds = {
                "question_type": text[:2],
                "answer_type": ["number", "yes/no"][number],
            }
            annotations.append(
                {**ids, **kinds, "answers": [{"answer": v} for v in votes]}
            )
    pairs = [[10 * image + 1, 10 * image + 11] for image in range(0, 20, 2)]
    return (
        write(
            "v2_OpenEnded_mscoco_train2014_questions.json",
            {"info": {}, "questions": questions},
        ),
        write("v2_mscoco_train2014_annotations.json", {"annotations": annotations}),
        write("v2_mscoco_train2014_complementary_pairs.json", pairs),
    )


def test_from_the_files_to_a_scored_results_file(gqa, files, tmp_path, monkeypatch):
    monkeypatch.setattr("gqa.network.serving.export", lambda *arguments: None)
    data, run, results = (tmp_path / name for name in ("data.h5", "run", "out.json"))
    assert "Complementary pairs" in gqa.succeeds("prepare", tmp_path, "--out", data).out
    prepared = read_prepared(data)
    rows = prepared.splits["train"]
    assert [prepared.answers[code] for code in rows.credited[0, :2]] == ["2", "yes"]
    np.testing.assert_allclose(rows.credits[0, :3], [1, 0.6, 0])

    options = "--blind --method baseline --epochs 2 --width 8 --learning-rate 0.05"
    gqa.succeeds("train", data, *options.split(), "--out", run)
    gqa.succeeds("predict", run, "--questions", files[0], "--out", results)
    assert json.loads(results.read_text())[0] == {"question_id": 0, "answer": "2"}
    words = "--questions", files[0], "--annotations", files[1], "--pairs", files[2]
    scores = gqa.scores(*words, "--predictions", results)
    assert scores["accuracy"] == 75
    assert scores["answer_type"]["number"] == {"accuracy": 100, "count": 20}
    # A blind model cannot tell a pair's images apart.
    assert scores["complementary_pairs"] == {
        "count": 10,
        "different": 0,
        "both_right": 0,
    }


def test_the_papers_model_takes_soft_targets():
    from gqa.network.objective import credit_earned, soft_binary_crossentropy

    credits, scores = np.array([[[0.6, 1]], [[0.8, 0.5]]], "float32")
    loss = -(0.6 * np.log(0.8) + 0.4 * np.log(0.2) + np.log(0.5))
    np.testing.assert_allclose(soft_binary_crossentropy(credits, scores), [loss], 1e-5)
    np.testing.assert_allclose(credit_earned(credits, scores), [0.6])


def test_files_that_do_not_fit_are_named(gqa, files, write, tmp_path):
    questions, annotations, _ = files
    out = "--out", tmp_path / "data.h5"
    assert "no annotation" in gqa.fails("prepare", "--train", questions, *out)
    assert "no questions file" in gqa.fails("prepare", "--train", annotations, *out)
    few = write("few.json", [{"question_id": 0, "answer": "2"}])
    words = "evaluate", "--questions", questions, "--predictions", few
    assert "--annotations" in gqa.fails(*words)
    assert "39 of the 40" in gqa.fails(*words, "--annotations", annotations)
