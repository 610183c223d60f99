"""Workbooks as other programs write them."""

import datetime
import zipfile

import openpyxl
import pytest

from keras_constraints.tables import TableError, read_table

SHEET, STYLES = "xl/worksheets/sheet1.xml", "xl/styles.xml"
STRICT = {
    f"schemas.openxmlformats.org/{name}/2006": f"purl.oclc.org/ooxml/{name}"
    for name in ["spreadsheetml", "officeDocument"]
}
FILTER = (
    '</sheetData><autoFilter ref="A1:C3"><filterColumn colId="0"><customFilters>'
    '<customFilter val=" " operator="notEqual"/></customFilters></filterColumn>'
    "</autoFilter>"
)


def edited_workbook(folder, part, changes):
    """Replaces text in one part of a small workbook, or in all if `part` is None."""
    book = openpyxl.Workbook()
    book.active.append(["id", "text", "label"])
    book.active.append([7, datetime.datetime(2020, 1, 2), "#N/A"])
    book.active.append([8, "b", "y"])
    book.active["A2"].number_format = "000"
    book.save(folder / "clean.xlsx")
    unused = set(changes)
    with (
        zipfile.ZipFile(folder / "clean.xlsx") as clean,
        zipfile.ZipFile(folder / "t.xlsx", "w") as edited,
    ):
        for name in clean.namelist():
            content = clean.read(name).decode()
            for old in changes if part in (name, None) else ():
                if old in content:
                    unused.discard(old)
                    content = content.replace(old, changes[old])
            edited.writestr(name, content)
    assert not unused
    return folder / "t.xlsx"


@pytest.mark.parametrize(
    ("part", "changes"),
    [
        (STYLES, {"</fills>": "<fill/></fills>"}),
        (STYLES, {'<family val="2"': '<family val="34"'}),
        (STYLES, {'<color theme="1"': '<color rgb="red"'}),
        (SHEET, {'<c r="A3"': '<c r="A3" s="99"'}),
        (SHEET, {"</sheetData>": FILTER}),
        (SHEET, {'ref="A1:C3"': 'ref="A1"'}),
        (None, STRICT),
    ],
)
def test_only_the_cells_matter(tmp_path, part, changes):
    table = read_table(edited_workbook(tmp_path, part, changes))
    assert (table.ids, table.texts) == (["007", "8"], ["2020-01-02", "b"])
    assert table.labels == [("#N/A",), ("y",)]


def test_rich_text_is_read_without_its_pronunciation(tmp_path):
    rich = "<r><t>東</t></r><r><rPr><b/></rPr><t>京</t></r><rPh><t>トウ</t></rPh>"
    path = edited_workbook(tmp_path, None, {"<t>b</t>": rich})
    assert read_table(path).texts[1] == "東京"


@pytest.mark.parametrize("changes", [{"</sheetData>": ""}, {"<v>8</v>": "<v>x</v>"}])
def test_a_damaged_sheet_is_refused(tmp_path, changes):
    with pytest.raises(TableError, match="this is not an xlsx workbook"):
        read_table(edited_workbook(tmp_path, SHEET, changes))
