import pytest
from table_forms import FORMS

from keras_constraints.tables import Columns, TableError, limits, read_table

CLEAN = "id,text,label\n007,a,x\n8,b,y\n"


def refusal(path, content, *args, **options):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(TableError) as caught:
        read_table(path, *args, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("t.csv", None, ": there is no such file"),
        ("t.csv", "", ": it is empty"),
        ("t.csv", "\n \n", ": it is empty"),
        ("t.csv", "text,label\n", ": there are no data rows"),
        ("t.csv", "Title\ntext;intent\na;b\n", ", row 2: no column is named 'label'"),
        ("t.csv", "a,b\nc,d\n", ", row 1: no column is named 'text'; the header has"),
        ("t.csv", "text,label,Label\na,b,c\n", ", row 1: 2 columns are named"),
        ("t.csv", CLEAN + "\n007,c,z\n", ", row 5: the id '007' is a duplicate"),
        ("t.csv", CLEAN + "9,Hello, you,\n", ", row 4: the header has 3 cell(s)"),
        ("t.csv", "text,label\nHello, you,\nb,y\n", ", row 2: the header has 2"),
        ("t.csv", CLEAN + ",c,z\n", ", row 4: the id is empty"),
        ("t.csv", CLEAN + "9, ,z\n10,,z\n", ", row 4: the text is empty, as in 1 more"),
        ("t.csv", CLEAN + "9,yes, please,z\n", ", row 4: the header has 3 cell(s)"),
        ("t.csv", CLEAN + "9,broken\nline,z\n", ", row 4: the header has 3 cell(s)"),
        ("t.csv", CLEAN + '9,"open,z\n10,c,z\n', ", row 4: a double quote"),
        ("t.csv", CLEAN + CLEAN, ", row 4: this row repeats the header"),
        ("t.csv", "text,label,split\na,x,later\n", ", row 2: the split is 'later'"),
        (
            "t.csv",
            "text,label,split\na,,\nb,x,\nc,x,dev\n",
            ", row 3: the split is emp",
        ),
        ("t.csv", b"\x89PNG\r\n\x1a\n" + bytes(range(32)), ": this is not UTF-8 text"),
        ("t.xls", "anything", ": this is not a CSV, TSV, JSON Lines or xlsx file"),
        ("t.xlsx", CLEAN, ": this is not an xlsx workbook"),
        ("t.jsonl", '\n{"text": "a"}\n', ", row 2: no column is named 'label'"),
        ("t.jsonl", '{"text": "a", "label": "x"}\n{"te', ", row 2: '{\"te' is not"),
        ("t.json", '[{"text": "a"}]', ", row 1: '[{"),
        ("t.jsonl", '{"text": ["a"], "label": 1}', ", row 1: the text cell is a list"),
        ("t.jsonl", '{"text": "a", "label": [{}]}', ", row 1: the label cell is a nes"),
        ("t.jsonl", '{"text": "\\ud83d", "label": 1}', ", row 1: the text cell has ha"),
        ("t.jsonl", '{"text": "a", "Text": "b"}', ", row 1: two keys are named"),
    ],
)
def test_a_bad_file_is_named_with_its_row(tmp_path, name, content, expected):
    assert refusal(tmp_path / name, content).startswith(f"{tmp_path / name}{expected}")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"columns": Columns(group="topic")}, "--group-column"),
        ({"columns": Columns(label="text")}, "both the text and the label"),
        ({"encoding": "klingon"}, "--encoding 'klingon' is unknown"),
        ({"encoding": "ascii"}, "this is not ascii text"),
        ({"sheet": "Data"}, "Leave out --sheet"),
    ],
)
def test_a_bad_option_is_named(tmp_path, options, expected):
    assert expected in refusal(tmp_path / "t.csv", CLEAN + "9,é,z\n", **options)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("007,8,entails\n8,7,entails\n1,2,entails", "row 3: the id '7' is not among"),
        ("8,7,entails\n1,2,entails\n3,8,entails", "2 more row(s) have unknown ids"),
        ("007,8,contradicts", "row 2: the relation is 'contradicts'"),
    ],
)
def test_bad_pairs(tmp_path, lines, expected):
    pairs = tmp_path / "pairs.csv"
    pairs.write_text(f"first,second,relation\n{lines}\n")
    message = refusal(tmp_path / "t.csv", CLEAN, pairs=pairs)
    assert message.startswith(str(pairs))
    assert expected in message


@pytest.mark.parametrize(
    ("limit", "form", "expected"),
    [
        ("MAX_FILE_BYTES", "csv", "bytes, and the limit is 2"),
        ("MAX_UNPACKED_WORKBOOK_BYTES", "xlsx", "unpacks to"),
        ("MAX_ROWS", "csv", "row 4: the limit is 2 rows"),
        ("MAX_CELL_CHARACTERS", "jsonl", "row 3: the text cell has over 2 characters"),
    ],
)
def test_limits(tmp_path, monkeypatch, limit, form, expected):
    rows = [["text", "label"], ["a", "x"], ["bb", "y"], ["ccc", "z"]]
    monkeypatch.setattr(limits, limit, 2)
    assert expected in refusal(FORMS[form](tmp_path, rows), None)


def test_a_value_is_not_taken_for_the_header(tmp_path):
    content = "question,type\na,image\nb,text\nc,image\n"
    message = refusal(tmp_path / "t.csv", content, need_labels=False)
    assert "row 1: no column is named 'text'" in message
