import json

import numpy as np
import pytest

import keras_constraints as kc
from keras_constraints.cli.main import main
from keras_constraints.relations.fingerprints import fingerprint
from keras_constraints.tables import Columns, TableError, check_table, read_table

HEADER = "first,second,relation,first_label,second_label\n"


@pytest.fixture
def read(tmp_path):
    """A table with the ids a, b, c and so on."""

    def read(labels, pairs, **options):
        lines = [
            f"{n},text {n},{label}\n" for n, label in zip("abcd", labels, strict=False)
        ]
        (tmp_path / "t.csv").write_text("id,text,label\n" + "".join(lines))
        (tmp_path / "p.csv").write_text(HEADER + pairs)
        return read_table(tmp_path / "t.csv", pairs=tmp_path / "p.csv", **options)

    return read


@pytest.mark.parametrize(
    ("yes", "no", "flag"),
    [
        ("yes", "no", None),
        ("YES", "no", None),
        ("True", "False", None),
        ("1", "0", None),
        ("ham", "spam", "ham"),
        ("no", "yes", "no"),
    ],
)
def test_plain_pairs_speak_of_the_yes_label_in_either_column(read, yes, no, flag):
    table = read([yes, yes, no, no], "a,b,entails\nc,d,Excludes\n", yes_label=flag)
    assert check_table(table)["yes_label"] == yes
    answers = np.array([[0.8, 0.2], [0.4, 0.6], [0.9, 0.1], [0.7, 0.3]])
    for names, order in [([yes, no], [0, 1]), ([no, yes], [1, 0])]:
        relations = table.relations_among(np.arange(4), names)
        found = kc.reconcile(answers[:, order], relations)[:, names.index(yes)]
        assert found == pytest.approx([0.6, 0.6, 0.6, 0.4])


@pytest.mark.parametrize(
    "labels", [["ham", "spam"], ["1", "2"], ["yes", "no", "maybe"]]
)
def test_an_unclear_yes_label_is_asked_for(read, labels):
    with pytest.raises(TableError, match=r"p\.csv, row 3: .*--yes-label"):
        check_table(read(labels, "a,b,entails\na,b,excludes\n"))

    table = read(labels, "a,b,entails\n")
    assert any(
        "only order the norms" in text for text in check_table(table)["warnings"]
    )
    answers = np.eye(len(labels))
    for order in (answers, answers[::-1]):
        assert np.array_equal(kc.reconcile(order, table.relations), order)
    assert fingerprint(table.relations) == fingerprint(
        kc.Relations(len(labels), entails=[(0, 1)])
    )


def test_a_yes_label_can_be_one_of_many(read):
    table = read(["x", "y", "z"], "a,b,excludes\n", yes_label="z")
    found = kc.reconcile([[0, 0, 1], [0.2, 0.2, 0.6], [0, 0, 1]], table.relations)
    assert found[:, 2] == pytest.approx([0.7, 0.3, 1])


def test_label_rules_follow_the_rows_and_the_models_columns(read):
    pairs = "b,c,entails,x,y\nc,b,excludes,y,y\na,b,entails,x,x\nb,c,entails,x,z\n"
    table = read(["z", "x", "y"], pairs)
    expected = kc.Relations(2, entails=[(1, 0, 1, 0)], excludes=[(0, 1, 0, 0)])
    found = table.relations_among([2, 1], ["y", "x"]).rules
    for part in ("rows", "labels", "excludes"):
        assert np.array_equal(getattr(found, part), getattr(expected.rules, part))


@pytest.mark.parametrize(
    ("pairs", "flag", "expected"),
    [
        ("a,b,equivalent\na,b,entails,x,w", None, "row 3: the label 'w' is not among"),
        ("a,b,excludes,x,", None, "row 2: only one of first_label and second_label"),
        ("a,b,equivalent,x,y", None, "row 2: equivalent rows share their whole answer"),
        ("a,b,entails", "X", "--yes-label is 'X', but the labels are 'x', 'y'"),
    ],
)
def test_bad_rules(read, pairs, flag, expected):
    with pytest.raises(TableError, match=expected):
        check_table(read("xy", pairs, yes_label=flag))


def test_relations_of_a_table_without_labels(tmp_path):
    path, pairs = tmp_path / "t.csv", tmp_path / "p.csv"
    path.write_text("text,group\none,g\ntwo,g\nthree,\n")
    pairs.write_text(HEADER + "1,3,excludes\n")
    options = {"pairs": pairs, "need_labels": False, "need_relations": True}
    table = read_table(path, **options)
    relations = table.relations_among(np.arange(3), ["no", "yes"], multi_label=False)
    assert kc.reconcile([0.9, 0.7, 0.5], relations) == pytest.approx([0.7, 0.7, 0.3])
    assert read_table(path, Columns(label="Group"), **options).groups == [None] * 3


def test_check_reports_rules_and_the_labels_that_break_them(read, capsys):
    pairs = "a,b,excludes\na,c,entails\nc,a,entails\nc,a,entails,no,no\na,d,entails\n"
    table = read(["yes", "yes", "no", ""], pairs)
    arguments = ["check", str(table.path), "--pairs", str(table.pairs.path)]
    assert main([*arguments, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [report[n] for n in ("entailments", "exclusions", "label_rules")] == [
        3,
        1,
        1,
    ]
    assert report["broken_rules"]["count"] == 3
    assert [case["row"] for case in report["broken_rules"]["examples"]] == [2, 3, 5]
    assert main([*arguments, "--yes-label", "no"]) == 0
    text = capsys.readouterr().out
    assert "the label that means yes: 'no'" in text
    assert "break: 2\n  id 'c' is 'no', id 'a' is 'yes' (entails, in row 4" in text
