"""`keras-constraints check`: what a table holds, and what deserves a look."""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from keras_constraints.cli.options import add_command, table_from_options
from keras_constraints.tables import Findings, check_table
from keras_constraints.tables.errors import quote
from keras_constraints.text.vectors import read_vectors

NUM_LABELS_SHOWN = 10


def add_parser(subparsers: Any) -> None:
    summary = "report a table's labels, relations and problems, without training"
    parser = add_command(subparsers, check, summary)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def check(args: argparse.Namespace) -> None:
    table = table_from_options(args)
    if args.vectors:
        read_vectors(args.vectors, table)
    findings = check_table(table)
    if args.json:
        print(json.dumps(asdict(findings), indent=2))
    else:
        print("\n".join(_lines(findings)))


def _lines(found: Findings) -> Iterator[str]:
    yield f"rows: {found.rows:,} ({found.labelled:,} labelled)"
    yield f"classes: {found.classes:,}" + (
        " (multi-label)" if found.multi_label else ""
    )
    for name, count in list(found.labels.items())[:NUM_LABELS_SHOWN]:
        yield f"  {quote(name)}: {count:,}"
    if found.classes > NUM_LABELS_SHOWN:
        yield f"  and {found.classes - NUM_LABELS_SHOWN:,} more"
    for name, sizes in (found.splits or {}).items():
        yield f"{name} rows: {sizes['rows']:,} ({sizes['labelled']:,} labelled)"

    def covered(relation: str) -> str:
        return f"covering {found.coverage[relation]:.1%} of rows"

    largest = "; the largest:" if found.groups else ""
    yield f"groups: {found.groups:,}, {covered('equivalent')}{largest}"
    yield from map(_example, found.largest_groups)
    yield f"entailments: {found.entailments:,}, {covered('entails')}"
    if found.exclusions:
        yield f"exclusions: {found.exclusions:,}, {covered('excludes')}"
    if found.label_rules:
        yield f"label rules: {found.label_rules:,}, {covered('label_rules')}"
    if found.yes_label is not None and (found.entailments or found.exclusions):
        yield f"the label that means yes: {quote(found.yes_label)}"
    yield f"operations: {found.operations:,}, {covered('operations')}"
    for title, cases in [
        ("cycles of entailment", found.cycles),
        ("groups with label conflicts", found.label_conflicts),
        ("rules that the labels break", found.broken_rules),
        ("groups that span splits", found.groups_spanning_splits),
    ]:
        yield f"{title}: {cases.count:,}"
        yield from map(_example, cases.examples)
    for warning in found.warnings:
        yield f"warning: {warning}"


def _example(example: dict[str, Any]) -> str:
    ids = [quote(name) for name in example["ids"]]
    if "rows" in example:
        rest = ", ..." if example["rows"] > len(ids) else ""
        return f"  {example['rows']:,} rows: ids {', '.join(ids)}{rest}"
    values = example.get("splits") or [
        " + ".join(map(quote, names)) for names in example["labels"]
    ]
    pairs = zip(ids, values, strict=True)
    text = ", ".join(f"id {name} is {value}" for name, value in pairs)
    if "relation" in example:
        text += f" ({example['relation']}, in row {example['row']} of the pairs)"
    return f"  {text}"
