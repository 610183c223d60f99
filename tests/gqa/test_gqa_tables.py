"""`prepare` on a user's table."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from gqa.preparation.prepared import read_prepared
from gqa.training.relations import agreement


@pytest.fixture
def prepare(gqa, tmp_path):
    def command(lines, *flags, run=gqa.succeeds):
        table, out = tmp_path / "table.csv", tmp_path / "data.h5"
        table.write_text("\n".join(lines), "utf-8-sig")
        outcome = run("prepare", table, "--out", out, *flags)
        return outcome, out.exists() and read_prepared(out)

    return command


def test_a_table_is_split_by_image_and_partners_follow(prepare, tmp_path):
    lines = ["ID;Image;Question;Answer;Group"]
    for n in range(20):
        lines += [
            f"a{n};{n}.jpg;Is it red?;Yes ;g{n}",
            f"b{n};{n}.jpg;Ist es rot?;;g{n}",
        ]
        lines += [f"c{n};{n}.jpg;Is it coloured?;yes;"]
    pairs = ["first,second,relation", *(f"a{n},c{n},entails" for n in range(20))]
    (tmp_path / "pairs.csv").write_text("\n".join([*pairs, "a0,a1,excludes"]))
    outcome, data = prepare(lines, "--pairs", tmp_path / "pairs.csv")
    assert "1 pair(s) are left out" in outcome.err
    assert data.answers == ["yes"]
    images = [set(rows.images) for rows in data.splits.values()]
    assert list(map(len, images)) == [16, 2, 2] and len(set.union(*images)) == 20
    for rows in data.splits.values():
        assert {*map(tuple, rows.texts[rows.equivalent])} == {
            ("Is it red?", "Ist es rot?")
        }
        assert len(rows.entails) == len(rows.equivalent) == len(rows.ids) / 3


def test_a_picture_stays_in_one_split_under_all_its_names(prepare):
    spellings = "{}", "{}.JPG", "photos/{}.jpg"
    rows = [f"{name.format(n)},Is it {n}?,x" for n in range(20) for name in spellings]
    _, data = prepare(["image,question,answer", *rows])
    assert [len(set(rows.texts)) for rows in data.splits.values()] == [16, 2, 2]


def test_validation_is_held_out_as_the_test_is(prepare):
    lines = ["image,question,answer,group,split", "a,Why?,x,,test"]
    lines += [f"a,Which {n}?,x,{n // 2},train" for n in range(40)]
    outcome, data = prepare(lines)
    assert "held out by question" in outcome.out
    rows = data.splits["validation"]
    assert len(rows.ids) == len(rows.equivalent) == 4


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["question,answer", "Why?,x"], "no column is named 'image'"),
        (["image,question,answer", "a,Why?,x", ",Who?,y"], "row 3: the image is empty"),
        (["image,question,answer", "a,Why?,x"], "too few"),
        (["image,question,answer", "a,Why?,"], "no training row"),
    ],
)
def test_a_bad_table_is_explained(gqa, prepare, lines, message):
    error, data = prepare(lines, run=gqa.fails)
    assert message in error and "-column" not in error and not data


def test_evaluate_says_once_what_it_doubts_of_a_table(gqa, write, tmp_path, caplog):
    table = tmp_path / "table.csv"
    table.write_text("image,question,answer\na,Which café?,thé\nb,Why?,n/a", "cp1252")
    words = "evaluate", "--questions", table, "--na-value", "n/a", "--predictions"
    words += (write("out.json", [{"questionId": "1", "prediction": "thé"}]),)
    outcome = gqa.succeeds(*words)
    assert outcome.out.startswith("Accuracy: 100.00%")
    assert "not available" not in outcome.out and "has no test rows" in outcome.err
    assert caplog.text.count("Windows-1252") == 1

    table.write_text("image,question,answer,split\na,Где?,thé,test", "utf-8")
    assert not gqa.succeeds(*words).err
    assert "not ascii text" in gqa.fails(*words, "--encoding", "ascii")
    numeric = write("numeric.json", [{"question_id": 1, "answer": 2}])
    assert "must be a string, and is 2" in gqa.fails(*words[:-1], numeric)


def test_vqa_rad_gets_there_by_the_script(gqa, real, tmp_path):
    script = runpy.run_path(Path(__file__).parents[2] / "scripts/gqa_make_table.py")
    [source] = (real.parent / "vqa_rad").glob("*.json")
    script["main"](["vqa-rad", str(source), "--out", str(tmp_path / "rad")])
    gqa.succeeds(
        "prepare", tmp_path / "rad/questions.csv", "--out", tmp_path / "data.h5"
    )
    train, validation, test = read_prepared(tmp_path / "data.h5").splits.values()
    assert (len(train.ids) + len(validation.ids), len(test.ids)) == (1797, 451)


def test_agreement_counts_pairs_on_one_image():
    class Rows:
        images = np.array([0, 0, 0, 1, 1])

    classes, predicted = np.array([0, 0, 0, 0, 1]), np.array([5, 5, 6, 5, 5])
    assert agreement(predicted, Rows, classes) == pytest.approx(1 / 3)


def test_a_placeholder_for_no_answer_is_refused_but_none_is_an_answer(gqa, tmp_path):
    table, out = tmp_path / "table.csv", tmp_path / "data.h5"
    answers = ["None", "two"] * 5 + ["NA"]
    rows = (f"{image},How many?,{answer}" for image, answer in enumerate(answers))
    table.write_text("\n".join(["image,question,answer", *rows]))
    words = "prepare", table, "--out", out, "--overwrite"
    assert "add --na-value NA" in gqa.fails(*words)
    gqa.succeeds(*words, "--na-value", "NA")
    assert read_prepared(out).answers == ["none", "two"]
    gqa.succeeds(*words, "--na-value=")
    held = [rows.answer_texts for rows in read_prepared(out).splits.values()]
    assert "na" in [*read_prepared(out).answers, *held[1], *held[2]]
