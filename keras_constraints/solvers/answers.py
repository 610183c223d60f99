"""Reads a model's answers: their kind, the rules on them, and which of those break."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_constraints.relations import graphs, validation
from keras_constraints.relations import relations as terms
from keras_constraints.relations.label_graph import LabelGraph
from keras_constraints.relations.relations import Relations, check_relations
from keras_constraints.relations.rules import YES, Rules

SINGLE_LABEL, MULTI_LABEL, REGRESSION = "single_label", "multi_label", "regression"
KINDS = SINGLE_LABEL, MULTI_LABEL, REGRESSION
# Wide enough for a softmax that was computed in half precision.
SUM_TOLERANCE = 0.01
# The number of values to reconcile at a time, so that memory follows rows plus labels.
BATCH_VALUES = 2**23
# Given row numbers, a model's answers as (rows, columns), and which of KINDS they are.
Answer = Callable[[np.ndarray], tuple[np.ndarray, str]]


@dataclass(frozen=True)
class Answers:
    """A model's checked outputs, with the rules that apply to them."""

    values: np.ndarray  # (rows, labels). A lone probability of "yes" is column 1 of 2.
    kind: str
    rules: Rules  # Every label in them is a column of `values`.
    num_skipped: int  # The plain pairs that say nothing about answers of this kind.
    label_graph: LabelGraph | None  # The rules between the labels of each row.

    @classmethod
    def read(cls, outputs: Any, relations: Relations, kind: str | None) -> "Answers":
        values = _as_matrix(outputs)
        check_relations(relations, len(values), "probabilities")
        rules, graph = relations.answer_rules(), relations.label_graph or None
        if graph:
            graph.check_width(values.shape[1])
            if (kind := kind or MULTI_LABEL) != MULTI_LABEL:
                raise ValueError(
                    "Rules between the labels of a row need a yes/no in each column, "
                    f"as from a sigmoid. These answers are of the kind {kind!r}."
                )
        _check_kind(values, rules, kind)
        kind = kind or SINGLE_LABEL
        if kind == SINGLE_LABEL and values.shape[1] == 1:
            values = np.column_stack([1 - values, values])
        width = values.shape[1]
        _check_rules(rules, kind, width)

        columns = list(range(width)) if kind == REGRESSION or width == 1 else []
        if kind == SINGLE_LABEL and width == 2 and relations.yes_column is not None:
            columns = [relations.yes_column]
        pairs, rules = rules[rules.plain], rules[~rules.plain]
        rules = sum(map(pairs.with_label, columns), rules)
        skipped = not columns and relations.yes_column is not None
        return cls(values, kind, rules, len(pairs) if skipped else 0, graph)


@dataclass(frozen=True)
class Breaks:
    """How the decisions fare under one kind of rule."""

    checked: int
    broken: int
    # The rows of the rules that the answers are furthest from, and how far.
    worst: list[tuple[np.ndarray, float]]


def count_breaks(
    outputs: Any, relations: Relations, kind: str | None = None, num_worst: int = 10
) -> dict[str, Breaks]:
    """Counts the breaks of "equivalent", "entails", "excludes" and any "label_rules".

    A group of n rows counts as n - 1 rules: each other row agrees with the first row
    that makes the group's commonest decision. In regression, values are the decisions.
    """
    answers = Answers.read(outputs, relations, kind)
    values, rules = answers.values, answers.rules
    sizes = rules.excess(values)
    if answers.kind == SINGLE_LABEL:
        decisions = values.argmax(axis=1)
        broken = rules.broken_by(decisions)
    else:
        decisions = values if answers.kind == REGRESSION else values > 0.5
        broken = rules.excess(decisions) > 0

    def tally(pairs: np.ndarray, broken: np.ndarray, sizes: np.ndarray) -> Breaks:
        worst = np.flatnonzero(broken)[np.argsort(-sizes[broken], kind="stable")]
        examples = [(pairs[n], max(float(sizes[n]), 0.0)) for n in worst[:num_worst]]
        return Breaks(len(pairs), len(worst), examples)

    groups = tally(*_disagreements(values, decisions, relations.classes))
    found = {terms.EQUIVALENT: groups}
    for name, own in (terms.ENTAILS, ~rules.excludes), (terms.EXCLUDES, rules.excludes):
        found[name] = tally(rules.rows[own], broken[own], sizes[own])
    if graph := answers.label_graph:
        broken_count, gaps = 0, np.full(len(values), -np.inf)
        for some in graph.breaks(decisions):
            broken_count += len(some)
            np.maximum.at(gaps, some.rows[:, 0], some.excess(values))
        worst = tally(np.arange(len(values))[:, None], gaps > -np.inf, gaps).worst
        found[terms.LABEL_RULES] = Breaks(len(values) * len(graph), broken_count, worst)
    return found


def _disagreements(
    values: np.ndarray, decisions: np.ndarray, classes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compares rows with their group's commonest decision: pairs, breaks and gaps."""
    # `np.unique` spends long on each column, so eight labels share one.
    keys = np.packbits(decisions, axis=-1) if decisions.dtype == bool else decisions
    codes = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    camps = graphs.compact(classes * len(classes) + codes)[1]
    order = np.argsort(-np.bincount(camps)[camps], kind="stable")
    pairs = order[graphs.star_pairs(classes[order])]
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    first, second = pairs.T
    gaps = abs(values[first].astype("float64") - values[second])
    return pairs, codes[first] != codes[second], gaps.max(axis=1)


def _as_matrix(outputs: Any) -> np.ndarray:
    values = validation.as_array(outputs)
    if values.dtype.kind in "OSU" or values.ndim not in (1, 2) or 0 in values.shape[1:]:
        raise ValueError(
            "`probabilities` must be numbers of shape (rows,) or (rows, labels). "
            f"Received {values.dtype} values of shape {values.shape}."
        )
    values = values if values.dtype.kind == "f" else values.astype("float64")
    values = values[:, None] if values.ndim == 1 else values
    for row in np.flatnonzero(~np.isfinite(values).all(axis=1))[:1]:
        raise ValueError(
            f"The answer of row {row} holds NaN or infinity. Check that row's input, "
            "and whether training diverged."
        )
    return values


def _check_kind(values: np.ndarray, rules: Rules, kind: str | None) -> None:
    if kind not in (None, *KINDS):
        raise ValueError(f"`kind` must be one of {KINDS}. Received: kind={kind!r}")
    if kind == REGRESSION:
        return
    for row, column in np.argwhere((values < 0) | (values > 1))[:1]:
        raise ValueError(
            f"The answer of row {row} holds {values[row, column]}, which is not a "
            "probability. Apply a sigmoid or softmax to logits, or pass "
            "kind='regression' for unbounded values."
        )
    if kind != MULTI_LABEL and values.shape[1] > 1:
        sums = values.sum(axis=1, dtype="float64")
        for row in np.flatnonzero(abs(sums - 1) > SUM_TOLERANCE)[:1]:
            raise ValueError(
                f"The probabilities of row {row} sum to {sums[row]:.4g}, not 1. Pass "
                "kind='multi_label' if each column is a yes/no of its own."
            )
    if kind is None and values.shape[1] == 1 and rules.labels.max(initial=YES) == 0:
        raise ValueError(
            "With one column, the label 0 in a rule has two readings. Pass "
            "kind='single_label' if it means no, or kind='multi_label' if it means "
            "that column."
        )


def _check_rules(rules: Rules, kind: str, width: int) -> None:
    for index, side in np.argwhere(rules.labels >= width)[:1]:
        raise ValueError(
            f"A rule gives row {rules.rows[index, side]} the label "
            f"{rules.labels[index, side]}, but the answers have the labels 0 to "
            f"{width - 1}. Use column numbers, counted from 0."
        )
    if kind == REGRESSION and rules.excludes.any():
        raise ValueError(
            "`excludes` has no meaning for kind='regression'. Leave it out, and use "
            "`entails` to say that one value is at most another."
        )
