"""Valid files that do not say what their writers meant, and their innocent twins."""

import argparse
import json
import re
import shlex

import numpy as np
import pytest
from table_forms import FORMS

from keras_constraints.cli.main import main
from keras_constraints.tables import TableError, check_table, read_table

BODY = "where is it,a\nhas it gone,a\nrefund me,b\nmoney back,b\n"
CSV = "text,label\n" + BODY
BY_R = (
    '"","text","label","group"\n"1","where","a","t"\n"2","gone","a",NA\n'
    '"3","track",NA,"t"\n"4","refund","b","r"\n"5","money","b",NA\n"6","pay",NA,"r"\n'
)


@pytest.fixture
def save(tmp_path):
    def write(content, name="t.csv"):
        (tmp_path / name).write_text(content, "utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def check(capsys):
    def warnings(*arguments):
        assert main(["check", *map(str, arguments), "--json"]) == 0
        return "\n".join(json.loads(capsys.readouterr().out)["warnings"])

    return warnings


def json_lines(cells, role="label"):
    records = ({"text": f"t{n}", "label": "a", role: c} for n, c in enumerate(cells))
    return "\n".join(map(json.dumps, records))


@pytest.mark.parametrize("role", ["label", "operations"])
@pytest.mark.parametrize(
    "cells",
    [
        [[1, 0, 0], [0, 1, 1]],
        [[1.0, 0.0], [0.0, 1.0]],
        [[True, False], [False, True]],
        [[0.9, 0.1], [0.2, 0.8]],
        [[1, -1, -1], [-1, 1, -1]],
        [[1, 0, 0], [0, 1, 0], "refund"],
        ["1|0|0", "0|1|0"],
    ],
)
def test_vectors_are_not_names(save, cells, role):
    with pytest.raises(TableError, match=f"row 1: the {role} cells look like 0/1 vec"):
        read_table(save(json_lines(cells, role), "t.jsonl"))


@pytest.mark.parametrize("cells", [[[0], [1], [0, 1]], [[0, 2], [1, 2], [0, 1]]])
def test_lists_of_class_numbers_are_names(save, cells):
    table = read_table(save(json_lines(cells), "t.jsonl"))
    assert table.labels == [tuple(map(str, cell)) for cell in cells]


@pytest.mark.parametrize(
    ("label", "warned"),
    [
        *((label, True) for label in ["[1, 0]", "[0. 1.]", "0 1", "['a']", "{a,b}"]),
        *((label, False) for label in ["(no answer)", "[none]", "1,0", "10"]),
    ],
)
def test_a_list_written_as_text(save, check, label, warned):
    assert ("looks like a list" in check(save(f'{CSV}x,"{label}"\n'))) == warned


@pytest.mark.parametrize("separator", [",", "\t", ";"])
@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"great,a\nbroken,b\nfits my 15",a\n' + BODY,
        'text,label,group\n"great,a\nbroken,b\nfits my 15",a\n' + BODY,
        'id,text,label\n1,"great,a\n2,broken,b\n3,fits my 15",a\n4,x,b\n',
        'label,text\na,"great\nb,broken\na,fits my 15"\nb,x\n',
    ],
)
def test_stray_quotes_that_swallow_rows(save, content, separator):
    with pytest.raises(TableError, match="row 2: the double quote in '\"great'"):
        read_table(save(content.replace(",", separator)))


def test_stray_quotes_in_an_ignored_column_of_the_pairs(save):
    pairs = 'first,second,relation,note\n1,2,entails,"sure\n3,4,entails,15"\n'
    with pytest.raises(TableError, match=r"p\.csv, row 2: the double quote"):
        read_table(save(CSV), pairs=save(pairs, "p.csv"))


@pytest.mark.parametrize(
    "text",
    [
        "Hi,\nwhere is it, please?\nThanks, Jo",
        "see:\nx,a\ny,b\nz,a\nw,b",
        "1,000\n2,000",
    ],
)
def test_a_text_of_several_lines_stays_whole(save, text):
    assert read_table(save(f'{CSV}"{text}",a\n')).texts[-1] == text


@pytest.mark.parametrize("form", ["csv", "tsv", "all-quoted", "xlsx"])
@pytest.mark.parametrize(
    "again", [["\ufeffText", "Label"], ["label", "text"], ["text", "label", "note"]]
)
def test_a_second_header(tmp_path, form, again):
    rows = [["text", "label"], ["a", "x"], again, ["b", "y"]]
    with pytest.raises(TableError, match="row 3: this row repeats the header"):
        read_table(FORMS[form](tmp_path, rows))


def test_a_second_header_in_the_pairs(save):
    pairs = "first,second,relation\n1,2,entails\nSecond,First,Relation\n3,4,entails\n"
    with pytest.raises(TableError, match=r"p\.csv, row 3: this row repeats the header"):
        read_table(save(CSV), pairs=save(pairs, "p.csv"))


def test_values_may_equal_headers(save):
    table = read_table(save("text,label,type\nhello,label,text\nx,y,image\n"))
    assert table.labels == [("label",), ("y",)]


@pytest.mark.parametrize("need_labels", [True, False])
@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (f"text,label,group\n{BODY}hi, track it,a\n", "row 6: 'track it' is read as"),
        (f"text,label,group\n{BODY}hi,track it,a\n", "row 6: 'track it' is read as"),
        (f"text,label,group\n{BODY}hi, track it\n", "row 6: 'track it' is read as"),
        (f'{CSV}"great,c\nfits my 15",d\n', "row 6: the double quote"),
        (f"{CSV}Text,intent\n", "row 6: this may be a second header"),
        (f"{BODY}{CSV}", "row 5: this is the header, so the 4 rows above"),
        (f"{CSV}NA,a\n", "The text 'NA' often means no value"),
    ],
)
def test_doubts_are_warnings(save, content, expected, need_labels):
    (warning,) = read_table(save(content), need_labels=need_labels).warnings
    assert expected in warning


def test_spaces_after_every_comma_are_no_sign(save):
    assert not read_table(save(CSV.replace(",", ", "))).warnings


def test_na_as_a_label_is_refused_until_the_option_settles_it(save, check):
    path = save(BY_R)
    assert "`fit` will refuse this table, as the id '3' has the label NA" in check(path)
    table = read_table(path, na_values={"NA"})
    assert table.labelled.sum() == 4
    assert table.groups == ["t", None, "t", "r", None, "r"]
    assert "'NA'" not in check(path, "--na-value", "NA")
    assert "has the label NA" not in check(path, "--na-value=")


@pytest.mark.parametrize("other", ["b", "a|b"])
@pytest.mark.parametrize("cell", ["NA", "#N/A", "nan", "\\N", "None", "?", "-1"])
def test_the_refusal_of_a_placeholder_names_flags_that_work(save, capsys, cell, other):
    path = save(f"text,label\nt,a\nu,{other}\nv,{cell}\n")
    assert main(["propose", str(path)]) == 1
    flags = re.findall(r"add (--na-value(?:=| )\S*)", capsys.readouterr().err)
    for flag, names in zip(flags, [{"a", "b"}, {"a", "b", cell}], strict=True):
        parser = argparse.ArgumentParser()
        parser.add_argument("--na-value")
        given = parser.parse_args(shlex.split(flag.removesuffix("."))).na_value
        table = read_table(path, na_values={given})
        table.check_labels()
        assert {*table.label_names} == names


@pytest.mark.parametrize("cell", ["NA", "#N/A", "NULL", "\\N", "n/a", "None"])
def test_a_placeholder_relates_no_rows_unless_it_is_kept(save, cell):
    rows = [f"{text},x,{cell},{cell}" for text in "tu"]
    path = save("\n".join(["text,label,group,operations", *rows, "v,y,g,o"]))
    table = read_table(path)
    assert table.groups == [None, None, "g"]
    assert table.operations == [None, None, ("o",)]
    assert "is read as an empty cell" in table.warnings[0]
    kept = read_table(path, na_values={""})
    assert (kept.groups[0], kept.operations[0]) == (cell, (cell,))


def test_na_in_splits_and_pairs(save):
    with pytest.raises(TableError, match=r"row 2: the split is 'NA'.*--na-value NA"):
        read_table(save("text,label,split\na,x,NA\n"))
    content = "first,second,relation,first_label,second_label\n1,2,entails,NA,NA\n"
    options = {"path": save(CSV), "pairs": save(content, "p.csv"), "yes_label": "a"}
    with pytest.raises(TableError, match=r"p\.csv, row 2: .*--na-value NA"):
        check_table(read_table(**options))
    assert check_table(read_table(**options, na_values={"NA"}))["entailments"] == 1


def test_na_as_a_confidence(save):
    content = "first,second,relation,confidence\n1,2,entails,NA\n2,1,entails,90%\n"
    options = {"path": save(CSV), "pairs": save(content, "p.csv")}
    with pytest.raises(TableError, match=r"row 2: the confidence .*--na-value NA"):
        read_table(**options)
    pairs = read_table(**options, na_values={"NA"}).pairs
    np.testing.assert_equal(pairs.confidence, [np.nan, 0.9])


def test_a_repeated_json_key(save):
    with pytest.raises(TableError, match="row 1: two keys are named 'label'"):
        read_table(save('{"text": "a", "label": "x", "label": "y"}', "t.jsonl"))


def test_a_footer_stands_out_as_a_lone_label(save, check):
    rows = "".join(f"t{n},{n % 2}\n" for n in range(20))
    warnings = check(save(f"text,label\n{rows}Total,20\n"))
    assert "'20' have one row each, the first with the id '21'" in warnings


def test_identical_texts_with_different_labels(save, check):
    assert "Identical" not in check(save(f"{CSV}where is it,a\nrefund me,\n"))
    warnings = check(save(f"{CSV}Where  is it,b\n"))
    assert "different labels in 1 case(s), such as the ids '1', '5'" in warnings


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        (range(10_001), [], "the training rows have 10,001 distinct label(s)"),
        ([0], [], "the training rows have 1 distinct label(s)"),
        ([0, 1], ["--yes-label", "held"], "--yes-label is 'held'"),
    ],
)
def test_check_says_what_fit_refuses(save, check, capsys, labels, options, expected):
    rows = "".join(f"t{label},{label},train\n" for label in labels)
    path = save(f"text,label,split\n{rows}x,held,val\n")
    assert f"`fit` will refuse this table, as {expected}" in check(path, *options)
    assert main(["fit", str(path), "--out", str(path.parent / "run"), *options]) == 1
    assert expected in capsys.readouterr().err


@pytest.mark.parametrize(
    ("value", "expected"), [(np.nan, "NaN or infinity"), (1e300, "too large")]
)
def test_check_reads_vectors(save, tmp_path, capsys, value, expected):
    np.save(tmp_path / "v.npy", [[0], [value], [0], [0]])
    assert main(["check", str(save(CSV)), "--vectors", str(tmp_path / "v.npy")]) == 1
    message = capsys.readouterr().err
    assert "vector 1, of the id '2'" in message
    assert expected in message


@pytest.mark.parametrize("form", ["csv", "xlsx"])
def test_a_long_title(tmp_path, form):
    title, rows = [["A note"]], [["text", "label"], ["a", "x"]]
    assert read_table(FORMS[form](tmp_path, title * 60 + rows)).texts == ["a"]
    with pytest.raises(TableError, match="at most 1,000 rows may stand above"):
        read_table(FORMS[form](tmp_path, title * 1001 + rows))


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_only_the_cells_that_are_used_have_a_limit(tmp_path, form):
    row = ["a", "x", "y" * 200_000]
    path = FORMS[form](tmp_path, [["text", "label", "html"], row])
    assert read_table(path).texts == ["a"]
    with pytest.raises(TableError, match="the text cell has over 100,000 characters"):
        read_table(FORMS[form](tmp_path, [["html", "label", "text"], row]))


def test_a_text_in_quotes_is_not_suspected_of_having_slipped(tmp_path):
    path, rows = tmp_path / "table.csv", ["text,label,group", *["a,x,", "b,y,"] * 3]
    for text, warns in ('"what is it"', False), ("what is it", True):
        path.write_text("\n".join([*rows, f"{text},cup,x"]))
        found = any("a part of the text" in one for one in read_table(path).warnings)
        assert found == warns


def test_the_first_text_with_two_labels_is_the_example(tmp_path):
    rows = [f"text {number},{label}\n" for number in range(200) for label in "ab"]
    (path := tmp_path / "table.csv").write_text("text,label\n" + "".join(rows))
    warnings = check_table(read_table(path))["warnings"]
    assert any("200 case(s), such as the ids '1', '2'." in text for text in warnings)
