import json
import shutil

import h5py
import pytest

from gqa.preparation.prepared import UNSEEN, read_prepared
from gqa.preparation.table import operation_name
from gqa.text import RESERVED, UNKNOWN


def record(text, answer, image="1", steps=(), **links):
    program = [{"operation": name, "argument": value} for name, value in steps]
    fields = {"question": text, "answer": answer, "imageId": image}
    return {**fields, "semantic": program, **links}


def named(rows, pairs):
    return {(rows.ids[a].decode(), rows.ids[b].decode()) for a, b in pairs}


@pytest.fixture
def folder(write):
    dog, not_red = ("select", "dog (12,5)"), ("filter", "not(red)")
    train = {
        "01": record(
            "Is the dog's ball RED?",
            "yes",
            steps=[dog, not_red, ("exist", "?")],
            equivalent=["01", "same"],
            entailed=["same", "weaker", "other", "1", "chained"],
        ),
        "1": record("Any dog?", "yes", steps=[("select", "dog (-) "), not_red]),
        "2": record("A ball?", "yes", equivalent=["2", "same", "chained"]),
    }
    partners = {
        "same": record("Crimson ball?", "yes", steps=[dog, ("exist", "?")]),
        "weaker": record("Any ball?", "yes"),
        "chained": record("One ball?", "yes"),
    }
    others = {"other": record("Which hue?", "red"), "idle": record("Idle?", "no")}
    write("train_all_questions/train_all_questions_0.json", {**train, **partners})
    write("train_all_questions/train_all_questions_1.json", others)
    val = {"v": record("Any zebra?", "maybe", "2", entailed=["w"])}
    write("val_balanced_questions.json", val)
    write("val_all_questions.json", {**val, "w": record("Any dog?", "yes", "2")})
    write("testdev_balanced_questions.json", {"t": record("Any dog?", "yes", "n3")})
    return write("train_balanced_questions.json", train).parent


def test_applies_appendix_e(gqa, folder):
    out = folder / "out.h5"
    outcome = gqa.succeeds("prepare", folder, "--out", out, "--min-operation-count", 2)
    assert not outcome.err
    data = read_prepared(out)
    train, validation, _ = data.splits.values()
    assert train.ids.tolist() == [b"01", b"1", b"2", b"same", b"weaker", b"chained"]
    assert train.labelled.tolist() == [True] * 3 + [False] * 3
    assert train.answers.tolist() == [0] * 3 + [UNSEEN] * 3
    equivalent = {("01", "same"), ("2", "same"), ("2", "chained")}
    assert named(train, train.equivalent) == equivalent
    # "other" has another answer, and "chained" is equivalent by way of "2".
    assert named(train, train.entails) == {("01", "weaker"), ("01", "1")}
    # A partner's steps do not count, so "exist" occurs once.
    assert data.operations == ["filter: not(red)", "select: dog"]
    assert sorted(train.operations.tolist()) == [[0, 0], [0, 1], [1, 0], [1, 1], [3, 1]]
    assert train.annotated.tolist() == [True, True, False, True, False, False]

    words = [data.words[token - RESERVED] for token in train.tokens[0] if token]
    assert words == ["is", "the", "dog", "s", "ball", "red"]
    assert data.answers == ["yes"] and not {"zebra", "hue"} & set(data.words)
    assert (validation.tokens[0, 1], validation.answers[0]) == (UNKNOWN, UNSEEN)
    assert named(validation, validation.implied) == {("v", "w")}


@pytest.mark.parametrize(
    ("operation", "argument", "expected"),
    [
        ("relate", "_,wearing,s (7)", "relate: _,wearing,s"),
        ("verify color", "blue ", "verify color: blue"),
        ("filter", "not(tasty)", "filter: not(tasty)"),
        ("and", "", "and"),
    ],
)
def test_operation_names(operation, argument, expected):
    assert operation_name(operation, argument) == expected


def test_lost_links_are_counted_and_can_be_supplied(gqa, folder):
    moved = shutil.move(folder / "train_all_questions", folder / "elsewhere")
    warning = gqa.succeeds("prepare", folder, "--out", folder / "a.h5").err
    assert "lost 3 of 3 equivalent and 4 of 5 entailed links" in warning
    assert "train_all_questions/" in warning
    outcome = gqa.succeeds("prepare", folder, "--out", folder / "b.h5", "--all", moved)
    assert "lost" not in outcome.err


def test_held_out_splits_share_no_image(gqa, stand_in, tmp_path):
    source = stand_in / "train_all_questions"
    gqa.succeeds("prepare", "--train", source, "--out", tmp_path / "out.h5")
    splits = read_prepared(tmp_path / "out.h5").splits.values()
    images = [set(rows.images.tolist()) for rows in splits]
    assert [len(found) for found in images] == [48, 6, 6]
    assert len(set.union(*images)) == 60
    total = sum(len(json.loads(path.read_text())) for path in source.iterdir())
    assert sum(rows.labelled.sum() for rows in splits) == total


def test_a_test_question_is_never_a_training_partner(gqa, folder, write):
    test = write("leak.json", {"weaker": record("Any ball?", "yes")})
    outcome = gqa.succeeds("prepare", folder, "--test", test, "--out", folder / "o.h5")
    assert "1 test image(s) also occur in training" in outcome.err
    assert b"weaker" not in read_prepared(folder / "o.h5").splits["train"].ids


def test_lxmert_lists(gqa, write, tmp_path):
    for name in ("train", "valid", "testdev"):
        item = {"question_id": f"0{name}", "img_id": name, "sent": "What?"}
        write(f"{name}.json", [{**item, "label": {"cat": 0.3, "dog": 1.0}}])
    gqa.succeeds("prepare", tmp_path, "--out", tmp_path / "out.h5")
    data = read_prepared(tmp_path / "out.h5")
    assert (data.answers, data.operations) == (["dog"], [])
    assert data.splits["validation"].ids.tolist() == [b"0valid"]


def test_real_links_match_a_plain_count(gqa, real, tmp_path):
    source, out = real / "testdev_sample_a.json", tmp_path / "out.h5"
    test = real / "testdev_sample_b.json"
    gqa.succeeds("prepare", "--train", test, "--test", source, "--out", out)
    records = json.loads(source.read_text())
    expected = {
        (key, other)
        for key, item in records.items()
        for other in item["entailed"]
        if other in records and records[other]["answer"] == item["answer"]
    }
    rows = read_prepared(out).splits["test"]
    assert named(rows, rows.entails) == expected and len(expected) > 300


def test_bad_input_leaves_no_output(gqa, folder, write):
    out = folder / "out.h5"
    train = folder / "train_balanced_questions.json"
    hidden = write("hidden.json", {"h": {"question": "What?", "imageId": "9"}})
    cases = {
        "'h' has no answer": (folder, "--test", hidden),
        "is in": (folder, "--test", train),
        "holds no questions": (folder, "--test", write("none.json", {})),
        "too few to hold out": ("--train", train),
        "does not exist": (folder, "--all", folder / "nowhere"),
        "has no train_balanced": (folder / "train_all_questions",),
    }
    for expected, words in cases.items():
        assert expected in gqa.fails("prepare", *words, "--out", out)
    assert not out.exists()


def test_existing_files_are_safe(gqa, folder, monkeypatch):
    out, train = folder / "out.h5", folder / "train_balanced_questions.json"
    out.write_text("mine")
    assert "--overwrite" in gqa.fails("prepare", folder, "--out", out)
    for source in (train, next(folder.glob("train_all_questions/*.json"))):
        message = gqa.fails("prepare", folder, "--out", source, "--overwrite")
        assert "also an input" in message

    def full_disk(*args, **kwargs):
        raise OSError("No space left on device")

    before = set(folder.iterdir())
    with monkeypatch.context() as patch:
        patch.setattr(h5py.Group, "create_dataset", full_disk)
        assert "No space" in gqa.fails("prepare", folder, "--out", out, "--overwrite")
    assert out.read_text() == "mine" and set(folder.iterdir()) == before
    gqa.succeeds("prepare", folder, "--out", out, "--overwrite")


def test_newer_and_foreign_files_are_refused(gqa, prepared, stand_in, tmp_path):
    def error(path):
        return gqa.fails("train", path, "--blind", "--out", tmp_path / "run")

    newer = shutil.copy(prepared, tmp_path / "newer.h5")
    with h5py.File(newer, "r+") as file:
        file.attrs["version"] = 2
    assert "Upgrade" in error(newer)
    assert "not a gqa prepared" in error(stand_in / "objects" / "gqa_objects_0.h5")
    (tmp_path / "cut.h5").write_bytes(prepared.read_bytes()[:5000])
    assert "damaged" in error(tmp_path / "cut.h5")
    assert "gqa prepare" in error(stand_in)
