"""What `check` finds in a table, with rows named by their ids."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sized
from typing import Any

import numpy as np

from keras_constraints.relations import graphs
from keras_constraints.relations.summary import NUM_EXAMPLES, giant_class_warnings
from keras_constraints.tables import twins
from keras_constraints.tables.errors import TableError, quote, quote_some
from keras_constraints.tables.source import header_key
from keras_constraints.tables.splitting import split_rows, text_key, training_labels
from keras_constraints.tables.table import TEST, TRAIN, Table

# As Python, NumPy, R or a database prints a list, or a bare row of flags.
LIST = re.compile(
    r"""
    (c|array)? [(\[{]+ (['"] .* | [-+\d.,\s]+) [)\]}]+
    | [\[{] .*,.* [\]}] | \[['"] .*
    | [01] (\ [01] | ([,;\ ]+[01]){2,})
    """,
    re.VERBOSE,
)
# Where the median label has this many rows, a label with one stands out.
USUAL_ROWS = 10
REFUSED = "`fit` will refuse this table, as"
Json = dict[str, Any]


def check_table(table: Table) -> Json:
    """Returns the fields of `check --json`, which docs/table-format.md describes."""
    classes = table.relations.classes
    overview = table.relations.summary()
    counts = Counter(name for names in table.labels for name in names)
    labels = dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))
    sizes = np.bincount(classes)
    largest = np.argsort(-sizes, kind="stable")[: len(overview.largest_groups)]
    largest_groups = [_describe(table, np.flatnonzero(classes == n)) for n in largest]
    known = "labels", table.labels, table.label_codes
    conflicts = _disagreements(table, classes, *known)
    yes = table.find_yes(table.label_names, table.multi_label)
    broken = _broken_rules(table, yes)
    spanning = _cases([], [])
    if table.split is not None:
        given = "splits", table.split.tolist(), graphs.compact(table.split)[1]
        spanning = _disagreements(table, classes, *given)

    warnings = [*table.warnings, *_label_warnings(table, labels)]
    if giant_class_warnings(classes):
        warnings.append(
            f"One group holds {sizes.max():,} of the {len(table):,} rows, from the id "
            f"{quote(largest_groups[0]['ids'][0])} on. Look for a false pair, or a "
            "placeholder such as 0 or NA; leave the cell empty for no group."
        )
    if count := conflicts["count"]:
        warnings.append(
            f"Equivalent rows have different labels in {count:,} group(s). "
            "Correct the label or the link."
        )
    # Hashes take less memory than a second copy of the texts.
    hashes = np.fromiter(map(hash, map(text_key, table.texts)), "int64")
    copies = _disagreements(table, graphs.star_pairs(hashes)[:, 0], *known)
    if count := copies["count"]:
        warnings.append(
            f"Identical texts have different labels in {count:,} case(s), such as the "
            f"ids {quote_some(copies['examples'][0]['ids'])}. Correct a label, or "
            "if all apply, join them with | in one row."
        )
    if count := broken["count"]:
        warnings.append(
            f"The labels break {count:,} rule(s), such as that between the ids "
            f"{quote_some(broken['examples'][0]['ids'])}. Correct a label or the rule."
        )
    stated = table.label_rules
    unruly: list[Json] = [
        {"ids": [table.ids[row]], "rule": rule, "row": number}
        for row, number, rule in stated.broken[:NUM_EXAMPLES]
    ]
    if unruly:
        warnings.append(
            f"The labels break --label-rules {len(stated.broken):,} time(s), as the id "
            f"{quote(unruly[0]['ids'][0])} does: {unruly[0]['rule']}. An entailed "
            "label is added to its row. For an exclusion, correct a label or rule."
        )
    if stated.rules and not table.multi_label:
        warnings.append("Each row has one label, so --label-rules changes nothing.")
    if overview.num_entailments and yes is None:
        warnings.append(
            "It is unclear which label means yes, so 'entails' pairs only order the "
            "norms of embeddings and do not reach the answers. Name it with "
            "--yes-label, or fill the columns first_label and second_label."
        )
    if count := spanning["count"]:
        warnings.append(
            f"{count:,} group(s) span splits. Training ignores the relations "
            "of held-out rows, but scores on paraphrases of training rows will be "
            "higher than on new groups."
        )
    splits = None
    try:
        rows = split_rows(table)
    except TableError as error:
        # All rows are then judged as training rows.
        rows = {TRAIN: np.arange(len(table))}
        reason = str(error).removeprefix(f"{table.path}: ")
        warnings.append(f"{REFUSED} it cannot be split for training: {reason}")
    else:
        splits = {
            name: {"rows": len(part), "labelled": int(table.labelled[part].sum())}
            for name, part in rows.items()
        }
        warnings += _split_warnings(table, rows, labels)
    try:
        # The rules must also suit a model that has only the training rows' labels.
        table.relations_among([], training_labels(table, rows))
    except TableError as error:
        reason = str(error).removeprefix(f"{table.path}: ")
        warnings.append(f"{REFUSED} {reason}")
    return {
        "rows": len(table),
        "labelled": int(table.labelled.sum()),
        "classes": len(labels),
        "multi_label": table.multi_label,
        "labels": labels,
        "groups": overview.num_groups,
        "entailments": overview.num_entailments,
        "exclusions": overview.num_exclusions,
        "label_rules": overview.num_label_rules,
        "yes_label": yes,
        "operations": overview.num_operations,
        "coverage": overview.coverage,
        "largest_groups": largest_groups,
        "cycles": _cycles(table),
        "label_conflicts": conflicts,
        "broken_rules": broken,
        "broken_label_rules": _cases(stated.broken, unruly),
        "groups_spanning_splits": spanning,
        "splits": splits,
        "warnings": warnings,
    }


def _cases(found: Sized, examples: list[Json]) -> Json:
    """Reports how often something occurs, and the first few sets of rows."""
    return {"count": len(found), "examples": examples}


def _describe(table: Table, rows: np.ndarray) -> Json:
    return {"rows": len(rows), "ids": [table.ids[row] for row in rows[:NUM_EXAMPLES]]}


def _disagreements(
    table: Table, classes: np.ndarray, field: str, values: list[Any], codes: np.ndarray
) -> Json:
    """Finds the classes whose rows differ in a value, and a row for each value."""
    known = np.flatnonzero(codes >= 0)
    combinations = classes[known] * len(table) + codes[known]
    witnesses = np.sort(known[np.unique(combinations, return_index=True)[1]])
    mixed = np.flatnonzero(np.bincount(classes[witnesses]) > 1)
    examples = []
    for number in mixed[:NUM_EXAMPLES]:
        rows = witnesses[classes[witnesses] == number][:NUM_EXAMPLES]
        ids = [table.ids[row] for row in rows]
        examples.append({"ids": ids, field: [values[row] for row in rows]})
    return _cases(mixed, examples)


def _broken_rules(table: Table, yes: str | None) -> Json:
    """Finds the rules between two labelled rows that do not hold."""
    rules, names = table.pairs.rules, dict(enumerate(table.pairs.label_names))
    judged = table.labelled[rules.rows].all(axis=1)
    broken = []
    for rule in np.flatnonzero(judged).tolist():
        one, other = (table.labels[row] for row in rules.rows[rule])
        first, second = (names.get(label, yes) for label in rules.labels[rule].tolist())
        if first in one and (second in other) == rules.excludes[rule]:
            broken.append(rule)
    examples = [
        {
            "ids": [table.ids[row] for row in rules.rows[rule]],
            "labels": [table.labels[row] for row in rules.rows[rule]],
            "relation": "excludes" if rules.excludes[rule] else "entails",
            "row": table.pairs.numbers[rule],
        }
        for rule in broken[:NUM_EXAMPLES]
    ]
    return _cases(broken, examples)


def _cycles(table: Table) -> Json:
    """Finds the sets of groups that entail each other, and those pairs' rows."""
    classes, entails = table.relations.classes, table.relations.pairs["entails"]
    cycle_of_class = graphs.components(classes.max() + 1, classes[entails], "strong")
    cycles = np.flatnonzero(np.bincount(cycle_of_class) > 1)
    ends = cycle_of_class[classes[entails]]
    inside = (entails[(ends == number).all(axis=1)] for number in cycles[:NUM_EXAMPLES])
    return _cases(cycles, [_describe(table, np.unique(pairs)) for pairs in inside])


def _label_warnings(table: Table, labels: dict[str, int]) -> Iterator[str]:
    spellings = defaultdict(list)
    for name in labels:
        key = header_key(name.replace("\N{ZERO WIDTH SPACE}", ""))
        spellings[key.removesuffix(".0").rstrip(".")].append(name)
    alike = [names for names in spellings.values() if len(names) > 1]
    for names in alike[:NUM_EXAMPLES]:
        yield (
            f"The labels {quote_some(names)} count as different classes. If they are "
            "one, spell them alike."
        )
    if lists := list(filter(LIST.fullmatch, labels)):
        yield (
            f"The label {quote(lists[0])} looks like a list or a 0/1 vector, but "
            "counts as one name. Give the labels' names, joined with |."
        )
    for name in spellings.get("label", [])[:1]:
        yield f"The label {quote(name)} may be a second header. If so, delete its row."
    lone = [name for name, count in labels.items() if count == 1]
    if lone and np.median(list(labels.values())) >= USUAL_ROWS:
        row = next(row for row, own in enumerate(table.labels) if lone[0] in own)
        yield (
            f"The label(s) {quote_some(lone)} have one row each, the first with the id "
            f"{quote(table.ids[row])}. Look for a typo, a shifted cell or a footer."
        )


def _split_warnings(
    table: Table, rows: dict[str, np.ndarray], labels: dict[str, int]
) -> Iterator[str]:
    trained = {name for row in rows[TRAIN].tolist() for name in table.labels[row]}
    if unseen := [name for name in labels if name not in trained]:
        yield f"No training row has the label(s) {quote_some(unseen)}."
    if table.split is not None:
        same, similar = twins.find_twins(table.texts)
        units = graphs.components(len(table), similar)[same]
        seen = np.isin(units, units[rows[TRAIN]])
        if again := np.flatnonzero(seen & (table.split != TRAIN)).tolist():
            yield (
                f"{len(again):,} held-out text(s) are also in train, such as that of "
                f"the id {quote(table.ids[again[0]])}, or nearly. That raises scores."
            )
    if not table.labelled[rows[TEST]].any():
        yield "No labelled row has the split 'test', so there will be no test score."
