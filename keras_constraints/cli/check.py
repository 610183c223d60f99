"""`keras-constraints check`: what a table holds, and what deserves a look."""

import argparse
import json
from collections.abc import Iterator
from typing import Any

from keras_constraints.cli import options
from keras_constraints.tables import check_table
from keras_constraints.tables.errors import quote

NUM_LABELS_SHOWN = 10


def add_parser(subparsers: Any) -> None:
    summary = "report a table's labels, relations and problems, without training"
    parser = options.add_table_command(subparsers, check, summary)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def check(args: argparse.Namespace) -> None:
    table = options.table_from_options(args)
    if args.vectors:
        options.read_vectors(args.vectors, table)
    found = check_table(table)
    print(json.dumps(found, indent=2) if args.json else "\n".join(_lines(found)))


def _lines(found: dict[str, Any]) -> Iterator[str]:
    def counted(field: str, relation: str) -> str:
        count, share = found[field], found["coverage"][relation]
        return f"{field.replace('_', ' ')}: {count:,}, covering {share:.1%} of rows"

    sizes = "rows: {rows:,} ({labelled:,} labelled)".format_map
    yield sizes(found)
    yield f"classes: {found['classes']:,}" + " (multi-label)" * found["multi_label"]
    for name, count in list(found["labels"].items())[:NUM_LABELS_SHOWN]:
        yield f"  {quote(name)}: {count:,}"
    if found["classes"] > NUM_LABELS_SHOWN:
        yield f"  and {found['classes'] - NUM_LABELS_SHOWN:,} more"
    for name, split in (found["splits"] or {}).items():
        yield f"{name} {sizes(split)}"
    yield counted("groups", "equivalent") + "; the largest:" * bool(found["groups"])
    yield from map(_example, found["largest_groups"])
    yield counted("entailments", "entails")
    for field, relation in ("exclusions", "excludes"), ("label_rules", "label_rules"):
        if found[field]:
            yield counted(field, relation)
    if found["yes_label"] and (found["entailments"] or found["exclusions"]):
        yield f"the label that means yes: {quote(found['yes_label'])}"
    yield counted("operations", "operations")
    for field, title in {
        "cycles": "cycles of entailment",
        "label_conflicts": "groups with label conflicts",
        "broken_rules": "rules that the labels break",
        "broken_label_rules": "rules between one row's labels that it breaks",
        "groups_spanning_splits": "groups that span splits",
    }.items():
        yield f"{title}: {found[field]['count']:,}"
        yield from map(_example, found[field]["examples"])
    yield from (f"warning: {warning}" for warning in found["warnings"])


def _example(example: dict[str, Any]) -> str:
    ids = [quote(name) for name in example["ids"]]
    if "rows" in example:
        rest = ", ..." if example["rows"] > len(ids) else ""
        return f"  {example['rows']:,} rows: ids {', '.join(ids)}{rest}"
    if "rule" in example:
        return f"  id {ids[0]}: {example['rule']}, in row {example['row']} of the rules"
    values = example.get("splits") or [
        " + ".join(map(quote, names)) for names in example["labels"]
    ]
    pairs = zip(ids, values, strict=True)
    text = ", ".join(f"id {name} is {value}" for name, value in pairs)
    if "relation" in example:
        text += f" ({example['relation']}, in row {example['row']} of the pairs)"
    return f"  {text}"
