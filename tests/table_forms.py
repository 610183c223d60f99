"""Writes one table in each of the forms that people save.

`FORMS[name](folder, rows)` returns the file. `rows` are lists of strings, the header
first; keep them within Windows-1252, which some forms are saved in.
"""

import csv
import io
import json
from collections.abc import Callable, Sequence
from pathlib import Path

import openpyxl

Rows = Sequence[Sequence[str]]
Form = Callable[[Path, Rows], Path]
TITLE = [["Support questions, spring; draft"], ["Exported by", "Zoë"], []]


def delimited(
    suffix=".csv", encoding="utf-8", newline="\n", prefix="", **style
) -> Form:
    def write(folder, rows):
        text = io.StringIO()
        csv.writer(text, lineterminator="\n", **style).writerows(rows)
        path = folder / f"table{suffix}"
        path.write_text(prefix + text.getvalue(), encoding, newline=newline)
        return path

    return write


def json_lines(encoding="utf-8", newline="\n", sparse=False) -> Form:
    def write(folder, rows):
        records = [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
        if sparse:
            records = [{k: v for k, v in item.items() if v} for item in records]
        lines = [json.dumps(item, ensure_ascii=sparse) + "\n" for item in records]
        path = folder / "table.jsonl"
        path.write_text("".join(lines), encoding, newline=newline)
        return path

    return write


def workbook(notes_first=False) -> Form:
    def write(folder, rows):
        book = openpyxl.Workbook()
        for number, row in enumerate(rows, 1):
            for column, value in enumerate(row, 1):
                if value:
                    # As text, even where it starts with "=".
                    book.active.cell(number, column, value).data_type = "s"
        if notes_first:
            book.create_sheet("Notes", 0).append(["See the next sheet"])
        path = folder / "table.xlsx"
        book.save(path)
        return path

    return write


def edited(form: Form, edit: Callable[[Rows], Rows]) -> Form:
    return lambda folder, rows: form(folder, edit(rows))


def with_title(rows):
    return [*TITLE, *rows]


def with_empty_rows(rows):
    return [rows[0], [], *rows[1:3], [""] * len(rows[0]), ["  "], *rows[3:], [], []]


def with_padded_header(rows):
    return [[f" {name.upper()}\u00a0" for name in rows[0]], *rows[1:]]


def with_other_columns(rows):
    return [["", *row[::-1], "note" if row is rows[0] else "x", ""] for row in rows]


write_clean = delimited()
FORMS: dict[str, Form] = {
    "csv": write_clean,
    "tsv": delimited(".tsv", delimiter="\t"),
    "semicolons": delimited(delimiter=";"),
    "separator-line": delimited(delimiter=";", prefix="sep=;\n"),
    "all-quoted": delimited(encoding="utf-8-sig", quoting=csv.QUOTE_ALL),
    "crlf": delimited(newline="\r\n"),
    "cr": delimited(newline="\r"),
    "byte-order-mark": delimited(encoding="utf-8-sig"),
    "utf-16": delimited(".txt", "utf-16", "\r\n", delimiter="\t"),
    "windows-1252": delimited(".CSV", "cp1252", "\r\n", delimiter=";"),
    "empty-rows": edited(write_clean, with_empty_rows),
    "padded-header": edited(write_clean, with_padded_header),
    "title": edited(write_clean, with_title),
    "title-and-semicolons": edited(delimited(delimiter=";"), with_title),
    "other-columns": edited(write_clean, with_other_columns),
    "jsonl": json_lines(),
    "jsonl-sparse": json_lines(sparse=True),
    "jsonl-windows": edited(json_lines("utf-8-sig", "\r\n"), with_padded_header),
    "xlsx": workbook(),
    "xlsx-untidy": edited(
        workbook(notes_first=True),
        lambda rows: with_title(with_empty_rows(with_padded_header(rows))),
    ),
}
