import json
import unicodedata
import zipfile

import openpyxl
import pytest
from table_forms import FORMS, write_clean

from keras_constraints.tables import Columns, check_table, read_table

ROWS = [
    ["id", "text", "label", "group", "operations", "split"],
    ["007", 'Où est le "café", s’il vous plaît; €5?', "NA", "g", "b|a", "Train"],
    ["7", "two\nlines\n\nand\ta tab", "null", "g", "", "dev"],
    ["1e3", "NA", "", "", "a", "train"],
    ["-1", "None", "None|NA", "NA", "", "TEST"],
    ["x", "=1+1", "0.50", "NA", "", "val"],
]


def save(folder, text, name="table.csv", encoding="utf-8"):
    (folder / name).write_text(text, encoding)
    return folder / name


@pytest.mark.parametrize("form", FORMS)
def test_every_saved_form_gives_the_same_table(tmp_path, form):
    expected = check_table(read_table(write_clean(tmp_path, ROWS)))
    path = FORMS[form](tmp_path, ROWS)
    table = read_table(path)
    assert table.ids == ["007", "7", "1e3", "-1", "x"]
    assert table.texts == [row[1] for row in ROWS[1:]]
    assert table.labels == [("NA",), ("null",), (), ("NA", "None"), ("0.50",)]
    assert table.multi_label
    assert table.groups == ["g", "g", None, None, None]
    assert read_table(path, na_values={""}).groups == ["g", "g", None, "NA", "NA"]
    assert table.operations == [("a", "b"), None, ("a",), None, None]
    assert list(table.split) == ["train", "validation", "train", "test", "validation"]
    assert check_table(table) == expected
    unlabelled = read_table(path, need_labels=False)
    assert (unlabelled.ids, unlabelled.texts) == (table.ids, table.texts)


def test_ids_default_to_data_row_numbers(tmp_path):
    table = read_table(save(tmp_path, "Title\ntext,label\na,x\n\nb,y\n"))
    assert table.ids == ["1", "2"]
    assert table.split is None
    assert not table.multi_label


def test_without_labels_other_columns_are_not_validated(tmp_path):
    path = save(tmp_path, "text,split,label,label\na,nonsense\n")
    table = read_table(path, need_labels=False, pairs=tmp_path / "absent.csv")
    assert (table.texts, table.labels, table.split) == (["a"], [()], None)


def test_a_lone_text_column_is_not_cut_at_other_separators(tmp_path):
    table = read_table(save(tmp_path, 'text\na;b|c\n"d, e"\n'), need_labels=False)
    assert table.texts == ["a;b|c", "d, e"]


def test_a_renamed_column_loses_its_usual_role(tmp_path):
    path = save(tmp_path, "My_Question,group\na,x\nb,x\n")
    table = read_table(path, Columns(text="my question", label="Group"))
    assert (table.labels, table.groups) == ([("x",), ("x",)], [None, None])


@pytest.mark.parametrize(
    ("separator", "labels"),
    [(None, ("a", "b; c")), (";", ("a|b", "c")), ("", ("a|b; c",))],
)
def test_label_separator(tmp_path, separator, labels):
    path = save(tmp_path, "text,label\nt,a|b; c\n")
    assert read_table(path, label_separator=separator).labels == [labels]


def test_padding_and_decomposed_accents_do_not_make_new_labels(tmp_path):
    decomposed = unicodedata.normalize("NFD", "é")
    table = read_table(save(tmp_path, f'text,label\na, "é"\nb,{decomposed} \n'))
    assert table.labels == [("é",), ("é",)]


def test_no_break_spaces_are_spaces(tmp_path):
    table = read_table(save(tmp_path, "text,label\na\u00a0b,c\u00a0d\n"))
    assert (table.texts, table.labels) == (["a b"], [("c d",)])


def test_json_values(tmp_path):
    records = [
        {"id": 7, "text": "a", "label": ["y|z", 1], "operations": ["p"], "x": {}},
        {"id": "007", "text": 1.5, "label": None, "group": float("nan")},
        {"id": 10**20, "text": "c\r\nd", "label": True, "group": 0},
    ]
    table = read_table(save(tmp_path, "\n".join(map(json.dumps, records)), "t.jsonl"))
    assert table.ids == ["7", "007", str(10**20)]
    assert table.texts == ["a", "1.5", "c\nd"]
    assert table.labels == [("1", "y|z"), (), ("true",)]
    assert table.groups == [None, None, "0"]
    assert table.relations.operation_names == ("p",)


def test_a_doubtful_encoding_is_pointed_out_and_can_be_named(tmp_path, caplog):
    path = save(tmp_path, "text,label\nгде заказ,a\n", encoding="cp1251")
    assert read_table(path, encoding="cp1251").texts == ["где заказ"]
    assert not caplog.text
    read_table(path)
    assert "--encoding" in caplog.text


def test_naming_utf_8_still_drops_the_byte_order_mark(tmp_path):
    assert (
        read_table(FORMS["all-quoted"](tmp_path, ROWS), encoding="utf-8").ids[1] == "7"
    )


def test_workbook_cells_read_as_shown(tmp_path):
    book = openpyxl.Workbook()
    for row in [["id", "text", "label"], [7, "a_x000D_\nb", 1.0], [7, 2.5, True]]:
        book.active.append(row)
    book.active["A2"].number_format = "000"
    book.active["D3"] = "=1+1"
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx")
    assert (table.ids, table.texts) == (["007", "7"], ["a\nb", "2.5"])
    assert table.labels == [("1",), ("TRUE",)]


def test_formulas_give_their_saved_results(tmp_path):
    book = openpyxl.Workbook()
    for row in [["text", "label"], ["a", "x"], ["b", "=1+1"], ["c", "y"]]:
        book.active.append(row)
    book.save(tmp_path / "raw.xlsx")
    with (
        zipfile.ZipFile(tmp_path / "raw.xlsx") as raw,
        zipfile.ZipFile(tmp_path / "saved.xlsx", "w") as saved,
    ):
        for name in raw.namelist():
            saved.writestr(name, raw.read(name).replace(b"</f>", b"</f><v>2</v>"))
    assert read_table(tmp_path / "saved.xlsx").labels == [("x",), ("2",), ("y",)]
    with pytest.raises(ValueError, match="row 3: the label cell is a formula"):
        read_table(tmp_path / "raw.xlsx")


def test_two_tables_in_a_workbook_need_a_choice(tmp_path):
    book = openpyxl.Workbook()
    for name in ["Old", "New"]:
        sheet = book.create_sheet(name)
        sheet.append(["text", "label"])
        sheet.append([name, "x"])
    path = tmp_path / "t.xlsx"
    book.save(path)
    assert read_table(path, sheet="new").texts == ["New"]
    with pytest.raises(ValueError, match=r"'Old', 'New' each hold a table.*--sheet"):
        read_table(path)
    with pytest.raises(ValueError, match="no sheet is named 'Other'"):
        read_table(path, sheet="Other")


def test_held_out_rows_do_not_join_training_rows(tmp_path):
    path = save(
        tmp_path,
        "id,text,label,group,operations\n"
        "a,1,x,,p\nheld,2,x,g,secret\nb,3,x,,\nc,4,x,g,\nd,5,x,g,\n",
    )
    pairs = save(
        tmp_path,
        "First;Second;Relation\na;held;equivalent\nheld;b;Equivalent\n"
        "a;held;entails\nd;a;ENTAILS\n",
        "pairs.csv",
    )
    table = read_table(path, pairs=pairs)
    assert len(set(table.relations.classes)) == 1
    among = table.relations_among([0, 2, 3, 4])
    assert among.classes.tolist() == [0, 1, 2, 2]
    assert among.pairs["entails"].tolist() == [[3, 0]]
    assert among.operation_names == ("p",)
    assert table.relations_among([]).num_rows == 0
    with pytest.raises(ValueError, match="at most once"):
        table.relations_among([0, 0])


def test_merged_cells_count_in_each_of_their_rows(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["text", "label", "group"], ["a", "x", "g"], ["b"], ["c", "y"], ["d"]]:
        workbook.active.append(row)
    for cells in ("B2:B3", "C2:C4"):
        workbook.active.merge_cells(cells)
    workbook.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx")
    assert table.labels == [("x",), ("x",), ("y",), ()]
    assert table.groups == ["g", "g", "g", None]


def test_failed_lookups_and_repeated_texts_are_pointed_out(tmp_path):
    (tmp_path / "t.csv").write_text(
        "text,label,group,split\na,x,#N/A,train\nb,y,#N/A,train\nc,x,,val\nA,x,,test\n"
    )
    warnings = "".join(check_table(read_table(tmp_path / "t.csv"))["warnings"])
    assert "group '#N/A' is a spreadsheet's error" in warnings
    assert (
        "1 held-out text(s) are also in train, such as that of the id '4'" in warnings
    )
