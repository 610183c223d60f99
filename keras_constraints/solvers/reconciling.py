"""Moves a model's answers to the nearest ones that obey the rules."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_constraints.relations import graphs, validation
from keras_constraints.relations.relations import Relations
from keras_constraints.relations.rules import Contradiction, Rules
from keras_constraints.solvers import inequalities
from keras_constraints.solvers.answers import REGRESSION, SINGLE_LABEL, Answers
from keras_constraints.solvers.assignment import Propagator, choose_labels
from keras_constraints.solvers.isotonic import Bounds, isotonic_regression
from keras_constraints.solvers.screening import Screening, screen

# Of equally probable decisions, those with fewer yeses win.
_PREFERENCE_FOR_NO = 1e-5


def reconcile(
    probabilities: Any,
    relations: Relations,
    *,
    y: Any = None,
    labelled: Any = None,
    weights: Any = None,
    kind: str | None = None,
) -> np.ndarray:
    """The nearest answers, in least squares, that obey the rules.

    Equivalent rows get one answer, `entails` gives first <= second, and `excludes`
    gives first + second <= 1. The decisions (above 0.5, or the argmax) obey too.
    Answers that already obey stay as they are. A relation with a confidence below 1
    is left out if the labels and answers make it more likely wrong than right.

    Args:
        probabilities: Of shape (rows,) or (rows, 1), the probability of "yes". Of
            shape (rows, classes), distributions; with two classes, column 1 is "yes".
        relations: The relations among those rows.
        y: Known labels, which become those rows' answers: class numbers, or an array
            shaped like the answers.
        labelled: A mask of the rows whose `y` is known. By default, all are but those
            with None, NaN or, outside regression, -1.
        weights: A positive number per row. A heavier row moves less.
        kind: "single_label", "multi_label" (each cell is a yes/no) or "regression"
            (unbounded values). The first is assumed if the answers fit it.

    Returns:
        A new array of the same shape and floating type.

    Raises:
        ValueError: If rules and labels contradict each other. Its attribute `rows`
            lists the rows involved.

    Example:
        >>> reconcile([0.75, 0.25, 1.0], Relations(3, excludes=[(0, 2)])).tolist()
        [0.375, 0.25, 0.625]
    """
    given = probabilities, relations, kind, y, labelled, weights
    result, answers, _ = reconcile_exactly(*given)
    if answers.num_skipped:
        warnings.warn(
            f"{answers.num_skipped:,} pair(s) in `entails` or `excludes` were not "
            f"applied: they speak of yes or no, and these answers have "
            f"{answers.values.shape[1]} labels. Name the labels, as in (first, second, "
            "first_label, second_label).",
            stacklevel=2,
        )
    return result


def reconcile_exactly(
    probabilities: Any,
    relations: Relations,
    kind: str | None,
    y: Any = None,
    labelled: Any = None,
    weights: Any = None,
    strict: bool = True,
) -> tuple[np.ndarray, Answers, Screening | None]:
    """`reconcile`'s result, the answers as read, and what became of uncertain links."""
    answers, found = Answers.read(probabilities, relations, kind), None
    known, labels = _known_labels(answers, y, labelled)
    weights = validation.as_weights(weights, relations.num_rows)
    if relations.has_uncertain():
        evidence = answers.values.copy()
        evidence[known] = labels
        found = screen(lambda rows: (evidence[rows], answers.kind), relations)
    while True:
        if found:
            relations = found.relations
            answers = Answers.read(probabilities, relations, kind)
        try:
            groups = _pool(answers, relations.classes, known, labels, weights, strict)
            result = _settle(groups, answers)
            break
        except Contradiction as error:
            # Links that are each plausible can still contradict each other.
            if not (found := found and found.without_one_among(error.rows)):
                raise
    if result.shape != np.shape(probabilities):
        # A lone probability was given a column for "no".
        result = result[:, -1].copy().reshape(np.shape(probabilities))
    return result, answers, found


def reconcile_noisy(
    probabilities: Any,
    relations: Relations,
    *,
    y: Any = None,
    labelled: Any = None,
    weights: Any = None,
    kind: str | None = None,
) -> np.ndarray:
    """`reconcile`, but it keeps the labels and leaves out the rules that conflict.

    The labelled rows of a group leave it if they disagree.
    """
    given = probabilities, relations, kind, y, labelled, weights
    return reconcile_exactly(*given, strict=False)[0]


@dataclass(frozen=True)
class _Groups:
    """One answer for each group of equivalent rows.

    Attributes:
        values: The known label, or else the weighted mean of the rows' answers.
        weights: The sum of the rows' weights.
        witnesses: A labelled row, or -1.
        moved: Whether any row's answer differs from the group's.
        of_row: Each row's group.
        dtype: The floating type of the result.
        strict: Whether a contradiction is an error.
    """

    values: np.ndarray
    weights: np.ndarray
    witnesses: np.ndarray
    moved: np.ndarray
    of_row: np.ndarray
    dtype: np.dtype
    strict: bool

    @property
    def margin(self) -> float:
        """A gap that survives rounding to the result's type, and to float32."""
        return 2 * float(max(np.finfo(self.dtype).eps, np.finfo("float32").eps))

    def report(self, rules: Rules, chain: Iterable[int]) -> None:
        """Raises for contradictory rules among rows, if that is wanted."""
        if self.strict:
            rows = rules.rows[list(chain)].ravel()
            named = np.column_stack([self.witnesses[self.of_row[rows]], rows])
            raise Contradiction(named[named >= 0].tolist())


def _settle(groups: _Groups, answers: Answers) -> np.ndarray:
    """Each row's answer, once its group's obeys the directed rules."""
    values, rules = groups.values, answers.rules
    if answers.kind != SINGLE_LABEL:
        cells, among = rules.renumber(groups.of_row).on_cells(values.shape[1])
        solve = _order_values if answers.kind == REGRESSION else _settle_yes_or_no
        values.flat[cells] = solve(groups, cells, among, rules)
    elif values.shape[1] == 2:
        rows, ends = graphs.compact(groups.of_row[rules.rows])
        among = Rules(ends, rules.labels, rules.excludes)
        yes = _settle_yes_or_no(groups, 2 * rows + 1, among, rules)
        changed = yes != values[rows, 1]
        values[rows[changed]] = np.column_stack([1 - yes, yes])[changed]
    else:
        _settle_classes(groups, rules)
    return values.astype(groups.dtype).take(groups.of_row, axis=0)


def _pool(
    answers: Answers,
    classes: np.ndarray,
    known: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    strict: bool,
) -> _Groups:
    values = answers.values.astype("float64")
    pairs = graphs.star_pairs(classes[known])
    clashes = known[pairs[(labels[pairs[:, 0]] != labels).any(axis=1)]]
    if len(clashes):
        if strict:
            raise Contradiction(clashes[0].tolist())
        leaving = known[np.isin(classes[known], classes[clashes])]
        classes = classes.copy()
        classes[leaving] = len(classes) + leaving
        classes = graphs.compact(classes)[1]

    totals = np.bincount(classes, weights)
    means = np.empty((len(totals), values.shape[1]))
    means[classes] = values
    # Averaging the differences leaves equal answers exactly as they are.
    differences = (values - means[classes]) * (weights / totals[classes])[:, None]
    means += graphs.membership(classes) @ differences
    witnesses = np.full(len(totals), -1)
    means[classes[known]], witnesses[classes[known]] = labels, known
    moved = np.bincount(classes, (means[classes] != values).any(axis=1)) > 0
    dtype = answers.values.dtype
    return _Groups(means, totals, witnesses, moved, classes, dtype, strict)


def _known_labels(
    answers: Answers, y: Any, labelled: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The labelled rows, and their labels in the form of answers."""
    count, width = answers.values.shape
    if y is None:
        if labelled is not None:
            raise ValueError("`labelled` marks the rows of `y`. Pass `y` as well.")
        return np.empty(0, int), np.empty((0, width))
    validation.check_length("y", y, count)
    rows = np.arange(count)
    if labelled is not None:
        rows = rows[validation.as_mask("labelled", labelled, count)]
    if not len(rows):
        return rows, np.empty((0, width))
    given = np.asarray(y)[rows] if hasattr(y, "shape") else [y[r] for r in rows]
    given = np.asarray(given)
    if given.dtype.kind in "OU":
        missing = np.vectorize(validation.is_missing)(given)
        given = np.where(missing, np.nan, given.astype(object))
    labels = given.astype("float64").reshape(len(rows), -1)
    if labelled is None:
        blank = np.isnan(labels) | ((labels == -1) & (answers.kind != REGRESSION))
        rows, labels = rows[~blank.all(axis=1)], labels[~blank.all(axis=1)]
    given = labels
    if answers.kind == SINGLE_LABEL and labels.shape[1] == 1:
        labels = (labels == np.arange(width)).astype("float64")
    if labels.shape[1] != width:
        raise ValueError(
            f"`y` has {labels.shape[1]} column(s), but the answers have {width}. "
            "Give it the shape of the answers."
        )
    is_free = answers.kind == REGRESSION
    valid = (np.isfinite(labels) if is_free else labels == (labels > 0)).all(axis=1)
    if answers.kind == SINGLE_LABEL:
        valid &= labels.sum(axis=1) == 1
    for index in np.flatnonzero(~valid)[:1]:
        raise ValueError(
            f"`y[{rows[index]}]` is {given[index].squeeze()}, which is not a label of "
            "these answers. Correct it, or mark the row as False in `labelled`."
        )
    return rows, labels


def _in_trouble(rules: Rules, count: int, broken: np.ndarray) -> np.ndarray:
    """A mask of the rows in components that hold a broken rule."""
    blocks = graphs.components(count, rules.rows)
    return np.bincount(blocks[rules.rows[broken, 0]], minlength=count)[blocks] > 0


def _order_values(
    groups: _Groups, cells: np.ndarray, rules: Rules, stated: Rules
) -> np.ndarray:
    """Solves a regression. `rules` are the `stated` ones, as places in `cells`."""
    values, owners = groups.values.take(cells), cells // groups.values.shape[1]
    pairs = rules.rows[:, ::-1]
    known = np.where(groups.witnesses[owners] >= 0, values, np.nan)
    bounds = Bounds(known, pairs)
    if bounds.conflicts.any():
        groups.report(stated, bounds.chain())
        pairs = pairs[~bounds.conflicts]
        bounds = Bounds(known, pairs)
    active = _in_trouble(rules, len(cells), np.greater(*values[rules.rows].T))
    weights, pairs = groups.weights[owners[active]], graphs.subgraph(pairs, active)
    limits = bounds.lower[active], bounds.upper[active]
    values[active] = isotonic_regression(values[active], weights, pairs, limits)
    return values


def _settle_yes_or_no(
    groups: _Groups, cells: np.ndarray, rules: Rules, stated: Rules
) -> np.ndarray:
    """Solves yes/no `cells`. `rules` are the `stated` ones among them; 1 is yes."""
    values, owners = groups.values.take(cells), cells // groups.values.shape[1]
    count, margin = len(cells), groups.margin
    rounded = values.astype(groups.dtype).astype("float64")
    # One probability and the complement of another differ by rounding.
    inexact = rules.excludes | (rules.labels != 1).any(axis=1)
    excess = rules.excess(np.column_stack([1 - rounded, rounded]))
    broken = excess > inexact * max(np.finfo(groups.dtype).eps, 1e-12)
    broken |= rules.broken_by(rounded > 0.5)
    broken |= (groups.moved[owners] & (abs(values - 0.5) < margin))[rules.rows].any(1)
    active = _in_trouble(rules, count, broken)
    inside = active[rules.rows[:, 0]]
    rules, stated = rules[inside], stated[inside]

    known = np.where(groups.witnesses[owners] >= 0, values, np.nan)
    known = np.concatenate([known, 1 - known])
    bounds = Bounds(known, inequalities.implications(rules, count))
    if bounds.conflicts.any():
        groups.report(stated, np.array(bounds.chain()) % len(rules))
        kept = ~bounds.conflicts[: len(rules)]
        rules, stated = rules[kept], stated[kept]
        bounds = Bounds(known, inequalities.implications(rules, count))
    values[bounds.lower[:count] == 1] = 1
    values[bounds.upper[:count] == 0] = 0
    free = active & (bounds.lower[:count] < 1) & (bounds.upper[:count] > 0)
    order = inequalities.implications(rules.among(free), free.sum())
    weights = groups.weights[owners[free]]
    values[free] = inequalities.nearest_probabilities(values[free], weights, order)

    # A value that is no tie implies no tie, so ties can be decided on their own.
    tied = free & (abs(values - 0.5) < margin)
    yes = groups.values.take(cells[tied])
    odds = np.column_stack([1 - yes, yes * (1 - _PREFERENCE_FOR_NO)])
    among, chosen = rules.among(tied), odds.argmax(axis=1)
    hard = _in_trouble(among, len(chosen), among.broken_by(chosen))
    costs = _costs(odds[hard], groups.weights[owners[tied][hard]])
    chosen[hard] = choose_labels(
        costs, odds[hard], among.among(hard), costs >= 0, groups.strict
    )
    if (chosen < 0).any():
        ends = np.isin(rules.rows, np.flatnonzero(tied)[chosen < 0])
        groups.report(stated, _one_component(rules, ends[:, 0] & ends[:, 1]))
    values[tied] = np.where(chosen == 1, 0.5 + margin, 0.5 - margin)
    return values


def _costs(probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return -weights[:, None] * np.log(probabilities.clip(1e-30, 1))


def _one_component(rules: Rules, chosen: np.ndarray) -> np.ndarray:
    """The numbers of the `chosen` rules that are connected with the first of them."""
    pairs = rules.rows[chosen]
    blocks = graphs.components(pairs.max() + 1, pairs)[pairs[:, 0]]
    return np.flatnonzero(chosen)[blocks == blocks[0]]


def _settle_classes(groups: _Groups, stated: Rules) -> None:
    """Makes distributions over three or more classes obey, in `groups.values`."""
    rules, (count, width) = stated.renumber(groups.of_row), groups.values.shape
    rounded = groups.values.astype(groups.dtype)
    broken = rules.excess(rounded) > rules.excludes * groups.margin / 2
    active = _in_trouble(rules, count, broken | rules.broken_by(rounded.argmax(1)))
    stated, rules = stated[active[rules.rows[:, 0]]], rules.among(active)
    values, weights = groups.values[active], groups.weights[active]

    allowed = np.ones(values.shape, bool)
    known = np.where(groups.witnesses[active] >= 0, values.argmax(axis=1), -1)
    if (known >= 0).any():
        propagator = Propagator(rules, known, width)
        if conflicts := propagator.follow_labels():
            groups.report(stated, propagator.chain(conflicts[0]))
            kept = np.delete(np.arange(len(rules)), conflicts)
            rules, stated = rules[kept], stated[kept]
        options = np.array(propagator.options, object)[:, None]
        allowed = (options >> np.arange(width).astype(object) & 1).astype(bool)

    fit, unsolved = inequalities.nearest_distributions(values, weights, rules, allowed)
    broken = unsolved[rules.rows[:, 0]]
    for dtype in {groups.dtype, np.dtype("float32")}:
        broken |= rules.broken_by(fit.astype(dtype).argmax(axis=1))
    hard = _in_trouble(rules, len(fit), broken)
    costs = _costs(values[hard], weights[hard])
    chosen = np.full(len(fit), -1)
    chosen[hard] = choose_labels(
        costs, fit[hard], rules.among(hard), allowed[hard], groups.strict
    )
    stuck, hard = hard & (chosen < 0), chosen >= 0
    if stuck.any():
        groups.report(stated, _one_component(rules, stuck[rules.rows[:, 0]]))
        fit[stuck] = values[stuck]

    # A row's other labels entail its chosen one: they are no more probable.
    winners = chosen[hard, None] == np.arange(width)
    rows, losers = np.nonzero(~winners)
    cells = np.c_[rows, rows], np.c_[losers, chosen[hard][rows]]
    ranking = Rules(*cells, np.zeros(len(rows), bool))
    ranked, unsolved = inequalities.nearest_distributions(
        values[hard], weights[hard], rules.among(hard) + ranking, allowed[hard]
    )
    if unsolved.any():
        warnings.warn(
            f"The answers of {unsolved.sum():,} group(s) obey the rules, but the "
            "search for the nearest ones ended early, so their sums are not exactly 1.",
            stacklevel=4,
        )
    # The chosen labels obey the rules, so a step towards them keeps the rules.
    fit[hard] = (1 - groups.margin) * ranked + groups.margin * winners
    groups.values[active] = fit
