"""The values in an xlsx file's cells, whatever its styles.

openpyxl's own loader fails on any style, filter or property that it finds invalid,
and on Strict OOXML. Calamine reads an error or an uncalculated formula as an empty
cell, and 007 as 7. So this takes only the cells, and openpyxl's conversions.
"""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from zipfile import ZipFile

from openpyxl.styles import numbers
from openpyxl.utils import column_index_from_string, escape, range_boundaries
from openpyxl.utils import datetime as dates

from keras_constraints.tables.source import Rows, Unreadable, is_blank

NOT_CALCULATED = Unreadable(
    "is a formula with no saved result. Open the file in a spreadsheet and save it, "
    "or store the cell as text."
)


@dataclass(frozen=True)
class Sheet:
    title: str
    visible: bool
    part: str


class Workbook:
    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._names = {
            name.lower().replace("\\", "/"): name for name in archive.namelist()
        }
        main = dict(self._links("").values())["officeDocument"]
        root, links = self._parse(main), self._links(main)
        self.sheets = []
        for sheet in root.iterfind("{*}sheets/{*}sheet"):
            fields = {_local(key): value for key, value in sheet.items()}
            kind, part = links.get(fields.get("id", ""), ("", ""))
            if kind == "worksheet":
                visible = fields.get("state", "visible") == "visible"
                self.sheets.append(Sheet(fields["name"], visible, part))
        flags = {item.get("date1904") for item in root.iterfind("{*}workbookPr")}
        self._epoch = dates.MAC_EPOCH if flags & {"1", "true"} else dates.WINDOWS_EPOCH
        parts = {kind: part for kind, part in links.values() if part in self._names}
        self._strings = []
        if "sharedStrings" in parts:
            self._strings = list(map(_text, self._each(parts["sharedStrings"], "si")))
        self._formats = self._number_formats(parts.get("styles", ""))

    def rows(self, sheet: Sheet) -> Rows:
        """Yields the rows that are not blank, with the saved result of each formula."""
        number = 0
        for row in self._each(sheet.part, "row"):
            number = int(float(row.get("r", number + 1)))
            values: dict[int, str | Unreadable] = {}
            column = 0
            for cell in row:
                letters = cell.get("r", "").rstrip("0123456789")
                column = column_index_from_string(letters) if letters else column + 1
                if len(cell):
                    values[column] = self._value(cell)
            cells = [values.get(n + 1, "") for n in range(max(values, default=0))]
            if not is_blank(cells):
                yield number, cells

    def merged_ranges(self, sheet: Sheet) -> Iterator[tuple[int, int, int]]:
        """Yields each merged range's column, counted from 0, and first and last row."""
        # They follow the rows, and parsing those twice would double the time.
        with self._open(sheet.part) as source:
            found = re.findall(rb"""mergeCell\s+ref=["']([\w:]+)""", source.read())
        for cells in found:
            column, first, _, last = range_boundaries(cells.decode())
            yield column - 1, first, last

    def _value(self, cell: Element) -> str | Unreadable:
        kind = cell.get("t", "n")
        children = {_local(item.tag): item for item in reversed(cell)}
        if "is" in children:
            return _text(children["is"])
        saved = children["v"].text if "v" in children else None
        if not saved:
            return NOT_CALCULATED if "f" in children and kind != "str" else ""
        match kind:
            case "s":
                return self._strings[int(saved)]
            case "b":
                return "FALSE" if saved in ("0", "false") else "TRUE"
            case "d":
                return _date(dates.from_ISO8601(saved))
            case "n":
                return self._number(saved, self._formats.get(cell.get("s", "0"), ""))
        return _unescape(saved)

    def _number(self, saved: str, code: str) -> str:
        value = int(saved) if saved.lstrip("-").isdecimal() else float(saved)
        if code and numbers.is_date_format(code):
            duration = numbers.is_timedelta_format(code)
            with suppress(OverflowError, ValueError):
                return _date(dates.from_excel(value, self._epoch, duration))
        if value % 1:
            return str(value)
        # The format 000 shows 7 as 007, and that is the id that the user knows.
        return str(int(value)).zfill(0 if code.strip("0") else len(code))

    def _number_formats(self, part: str) -> dict[str, str]:
        """Reads each cell style's format code: all of a style that changes a value."""
        try:
            root = self._parse(part)
        except (KeyError, SyntaxError):
            return {}
        codes = {str(key): code for key, code in numbers.BUILTIN_FORMATS.items() if key}
        for item in root.iterfind("{*}numFmts/{*}numFmt"):
            codes[item.get("numFmtId", "")] = item.get("formatCode", "")
        return {
            str(place): codes.get(style.get("numFmtId", "0"), "")
            for place, style in enumerate(root.iterfind("{*}cellXfs/{*}xf"))
        }

    def _links(self, part: str) -> dict[str, tuple[str, str]]:
        """Reads the kind and the name of each part that this one refers to, by id."""
        folder, name = posixpath.split(part)
        links = {}
        for link in self._parse(posixpath.join(folder, "_rels", f"{name}.rels")):
            target = posixpath.normpath(posixpath.join(folder, link.attrib["Target"]))
            kind = posixpath.basename(link.attrib["Type"])
            links[link.attrib["Id"]] = kind, target.lstrip("/").lower()
        return links

    def _open(self, part: str) -> IO[bytes]:
        return self._archive.open(self._names[part])

    def _parse(self, part: str) -> Element:
        with self._open(part) as source:
            return ElementTree.parse(source).getroot()

    def _each(self, part: str, tag: str) -> Iterator[Element]:
        ending = "}" + tag
        with self._open(part) as source:
            for _, element in ElementTree.iterparse(source):
                # Drawings also have a `row`, which holds a number and no cells.
                if element.tag.endswith(ending) and not (element.text or "").strip():
                    yield element
                    element.clear()


def _local(name: str) -> str:
    """Strips the namespace, which is all that differs in Strict OOXML."""
    return name.rpartition("}")[2]


def _text(item: Element) -> str:
    """Reads plain or rich text, without the pronunciation in Japanese cells."""
    runs = [item, *(child for child in item if _local(child.tag) == "r")]
    texts = (child.text for run in runs for child in run if _local(child.tag) == "t")
    return _unescape("".join(filter(None, texts)))


def _unescape(text: str) -> str:
    if "_x" not in text:
        return text
    # An emoji may be escaped as two halves.
    halves = escape.unescape(text).encode("utf-16", "surrogatepass")
    return halves.decode("utf-16", "replace")


def _date(value: object) -> str:
    return str(value).removesuffix(" 00:00:00")
