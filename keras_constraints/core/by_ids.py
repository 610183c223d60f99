"""Turns pairs of ids, as a data frame holds them, into arguments of `Relations`."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from keras_constraints.core.links import KINDS
from keras_constraints.core.rules import YES
from keras_constraints.core.validation import is_missing

_RELATIONS = KINDS[1:]
_ENDS = "first", "second"


def by_position(ids: Any, pairs: Any, labels: Sequence[Any] | None) -> dict[str, Any]:
    """`equivalent`, `entails`, `excludes` and `confidence`."""
    positions: dict[Any, int] = {}
    for row, name in enumerate(ids):
        if positions.setdefault(name, row) != row:
            raise ValueError(
                f"`ids` holds {name!r} at the positions {positions[name]} and {row}. "
                "Give each row its own id."
            )
    columns = {
        name: place for place, name in enumerate(() if labels is None else labels)
    }
    found: dict[str, list[list[int]]] = {name: [] for name in _RELATIONS}
    confidence: dict[str, list[float]] = {name: [] for name in _RELATIONS}
    for number, pair in enumerate(_records(pairs)):
        relation = str(pair.get("relation", _RELATIONS[0])).strip().casefold()
        if relation not in found:
            raise ValueError(
                f"Pair {number} has the relation {pair['relation']!r}. Use one of "
                f"{_RELATIONS}."
            )
        line = [_look_up(positions, pair, end, number, "ids") for end in _ENDS]
        if relation != _RELATIONS[0]:
            ends = [f"{end}_label" for end in _ENDS]
            named = pair.keys() & ends
            line += [
                _look_up(columns, pair, end, number, "labels") if named else YES
                for end in ends
            ]
        elif pair.get("first_label") != pair.get("second_label"):
            raise ValueError(
                f"Pair {number} is equivalent, but names two labels. Leave them out."
            )
        if not isinstance(sure := pair.get("confidence", np.nan), Real):
            raise ValueError(
                f"Pair {number} has the confidence {sure!r}. Give a number from 0 to 1."
            )
        found[relation].append(line)
        confidence[relation].append(float(sure))
    stated = any(
        not np.isnan(np.asarray(own, float)).all() for own in confidence.values()
    )
    arguments = {
        name: [line[:2] if line[2:] == [YES, YES] else line for line in lines]
        for name, lines in found.items()
    }
    return {**arguments, "confidence": confidence if stated else None}


def _records(pairs: Any) -> list[dict[str, Any]]:
    """Without the empty cells."""
    if hasattr(pairs, "columns") or hasattr(pairs, "keys"):
        headers = list(pairs.columns if hasattr(pairs, "columns") else pairs)
        names = [str(header).strip().casefold() for header in headers]
        if not {*_ENDS} <= {*names}:
            raise ValueError(
                f"`pairs` needs the columns 'first' and 'second'. It has "
                f"{headers!r:.120}."
            )
        pairs = zip(*(pairs[header] for header in headers), strict=True)
    else:
        names = [*_ENDS, "relation", "confidence"]
    return [
        {
            name: cell
            for name, cell in zip(names, line, strict=False)
            if not is_missing(cell)
        }
        for line in pairs
    ]


def _look_up(
    places: dict[Any, int], pair: dict[str, Any], column: str, number: int, among: str
) -> int:
    if pair.get(column) not in places:
        example = f", which holds the likes of {next(iter(places))!r}" if places else ""
        raise ValueError(
            f"Pair {number} has {pair.get(column)!r} as its {column}, but that is not "
            f"in `{among}`{example}. Give both the same type, or leave the pair out."
        )
    return places[pair[column]]
