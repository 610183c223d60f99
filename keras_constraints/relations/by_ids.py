"""Turns pairs of ids, as a data frame holds them, into arguments of `Relations`."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from keras_constraints.relations.links import KINDS
from keras_constraints.relations.validation import is_missing

_RELATIONS = KINDS[1:]
_ENDS, _LABELS = ("first", "second"), ("first_label", "second_label")


def by_position(ids: Any, pairs: Any, labels: Sequence[Any] | None) -> dict[str, Any]:
    """Returns the arguments `equivalent`, `entails`, `excludes` and `confidence`."""
    positions: dict[Any, int] = {}
    for row, name in enumerate(ids):
        if positions.setdefault(name, row) != row:
            raise ValueError(
                f"`ids` holds {name!r} at the positions {positions[name]} and {row}. "
                "Give each row its own id."
            )
    columns = {} if labels is None else {name: n for n, name in enumerate(labels)}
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
        if relation != _RELATIONS[0] and pair.keys() & _LABELS:
            line += [_look_up(columns, pair, n, number, "labels") for n in _LABELS]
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
    stated = any(not np.isnan(own).all() for own in confidence.values())
    return {**found, "confidence": confidence if stated else None}


def _records(pairs: Any) -> list[dict[str, Any]]:
    """Returns each pair as a dict of the cells that are not empty."""
    if hasattr(pairs, "columns") or hasattr(pairs, "keys"):
        headers = list(pairs.columns if hasattr(pairs, "columns") else pairs)
        names = [str(header).strip().casefold() for header in headers]
        if not {*_ENDS} <= {*names}:
            needed = "`pairs` needs the columns 'first' and 'second'."
            raise ValueError(f"{needed} It has {headers!r:.120}.")
        pairs = zip(*(pairs[header] for header in headers), strict=True)
    else:
        names = [*_ENDS, "relation", "confidence"]
    lines = (zip(names, line, strict=False) for line in pairs)
    return [{key: cell for key, cell in line if not is_missing(cell)} for line in lines]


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
