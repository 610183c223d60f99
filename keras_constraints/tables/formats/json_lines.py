"""JSON Lines: one object for each row."""

import json
from collections.abc import Iterator
from typing import Any, TextIO

from keras_constraints.tables.errors import quote
from keras_constraints.tables.formats.decoding import open_text
from keras_constraints.tables.source import Rows, Source, Unreadable, header_key

# Numbers stay as written. NaN is how Python writes an empty cell of pandas.
# An object becomes a tuple of pairs, as a dict would hide a repeated key.
DECODER = json.JSONDecoder(
    object_pairs_hook=tuple,
    parse_int=str,
    parse_float=str,
    parse_constant=lambda name: None if name == "NaN" else name,
)


def read_json_lines(source: Source) -> Rows:
    """Reads the rows under a header of all wanted names, as any line may add a key."""
    headers = list(source.headers.values())
    positions = {header_key(name): index for index, name in enumerate(headers)}
    seen: dict[str, int | None] = {}
    first_number = None
    yield 0, headers
    with open_text(source) as stream:
        for number, record in _objects(source, stream):
            first_number = first_number or number
            cells: list[Any] = [""] * len(headers)
            for key, value in record:
                if key not in seen:
                    seen[key] = positions.get(header_key(key))
                if (position := seen[key]) is None:
                    continue
                cell = _cell(value)
                if cells[position] not in ("", cell):
                    problem = f"two keys are named {quote(key)}. Rename one."
                    raise source.error(problem, number)
                cells[position] = cell
            if record:
                yield number, cells
    if first_number:
        source.locate(first_number, list({header_key(k): k for k in seen}.values()))


def _objects(source: Source, stream: TextIO) -> Iterator[tuple[int, tuple[Any, ...]]]:
    for number, line in enumerate(stream, 1):
        if not (line := line.lstrip("\ufeff").strip()):
            continue
        try:
            record = DECODER.decode(line)
        except (json.JSONDecodeError, RecursionError):
            record = None
        if not isinstance(record, tuple):
            raise source.error(
                f"{quote(line)} is not a whole JSON object. Write one on each line, "
                'such as {"text": "hello", "label": "greeting"}, with no list around.',
                number,
            )
        yield number, record


def _cell(value: Any, in_list: bool = False) -> Any:
    if value is None:
        return ""
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, list) and not in_list:
        items = tuple(_cell(item, in_list=True) for item in value)
        return next((item for item in items if isinstance(item, Unreadable)), items)
    if not isinstance(value, str):
        return Unreadable("is a nested JSON value. Replace it with a string.")
    try:
        value.encode()
    except UnicodeEncodeError:
        return Unreadable("has half of a \\u surrogate pair. Complete or delete it.")
    return value
