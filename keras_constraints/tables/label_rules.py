"""The file of rules between the labels of one row, by label name."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from scipy.sparse import csgraph

from keras_constraints.relations import graphs
from keras_constraints.relations.label_graph import LabelGraph
from keras_constraints.tables.errors import TableError, quote, quote_some
from keras_constraints.tables.records import read_records
from keras_constraints.tables.source import Source

ROLES, RELATIONS = ("first", "second", "relation"), ("entails", "excludes")
Labels = tuple[str, ...]


@dataclass(frozen=True)
class LabelRulesFile:
    """The rules as (first, second, relation), and what the table's labels break.

    Attributes:
        broken: For each row and broken rule, the row, and the rule's number and words.
    """

    rules: Sequence[tuple[str, str, str]] = ()
    broken: Sequence[tuple[int, int, str]] = ()

    def graph(self, names: Sequence[str]) -> LabelGraph | None:
        """Returns the rules among these labels, for a model with a column for each."""
        known = set(names)
        own = [rule for rule in self.rules if known.issuperset(rule[:2])]
        pairs = {kind: [r[:2] for r in own if r[2] == kind] for kind in RELATIONS}
        return LabelGraph(**pairs, labels=names) if own else None


def read_label_rules(
    path: Path, table: Source, labels: list[Labels], none_label: str | None
) -> tuple[LabelRulesFile, list[Labels]]:
    """Reads the file as the `table` was read, and adds to that one's warnings.

    Returns the rules, and each row's `labels` with all that they entail.
    """
    headers = {role: role for role in ROLES}
    source = Source(path, headers, ROLES, table.encoding, table.na_values, None, False)
    records = read_records(source)
    kinds = records.parse("relation", _relation)

    def label(cell: str) -> str:
        if not cell or cell == none_label:
            raise ValueError(f"{quote(cell)} is no label. Name two in each rule.")
        return cell

    ends = records.parse("first", label), records.parse("second", label)
    stated = LabelRulesFile([*zip(*ends, kinds, strict=True)])
    names = sorted({*ends[0], *ends[1]})
    try:
        graph = stated.graph(names)
    except ValueError as error:
        raise TableError.at(path, None, str(error)) from None
    if graph is None:
        raise source.error("there are no rules. Add some.")
    order = graphs.adjacency(len(names), graph.pairs[~graph.excludes])
    used, above = {name for own in set(labels) for name in own}, {}
    rules_of: dict[str, list[tuple[int, str, str]]] = {}
    for column, name in enumerate(names):
        if name in used:
            reached = csgraph.breadth_first_order(order, column, True, False)
            above[name] = [names[place] for place in reached]
    for number, first, second, kind in zip(records.numbers, *ends, kinds, strict=True):
        rules_of.setdefault(first, []).append((number, second, kind))
    whole, breaks = {}, {}
    for own in set(labels):
        whole[own] = tuple(sorted({n for name in own for n in above.get(name, [name])}))
        breaks[own] = [
            (number, f"{quote(first)} {kind} {quote(second)}")
            for first in whole[own]
            for number, second, kind in rules_of.get(first, ())
            if (kind == "excludes" and second in whole[own])
            or (kind == "entails" and first in own and second not in own)
        ]
    table.warnings.extend(source.warnings)
    if unused := sorted(set(names).difference(*whole.values())):
        table.warnings.append(
            f"No row has the label(s) {quote_some(unused)} of {path}, so their rules "
            "do nothing. Check the spelling."
        )
    broken = [(row, *rule) for row, own in enumerate(labels) for rule in breaks[own]]
    return replace(stated, broken=broken), [whole[own] for own in labels]


def _relation(cell: str) -> str:
    if cell.casefold() not in RELATIONS:
        raise ValueError(f"the relation is {quote(cell)}. Use 'entails' or 'excludes'.")
    return cell.casefold()
