"""Finds the nearest answers that obey the rules, for each kind of answer."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from keras_constraints.progress import progress
from keras_constraints.relations import graphs
from keras_constraints.relations.rules import Contradiction, Rules
from keras_constraints.solvers import inequalities
from keras_constraints.solvers.answers import REGRESSION, SINGLE_LABEL, Answers
from keras_constraints.solvers.assignment import Propagator, choose_labels
from keras_constraints.solvers.isotonic import Bounds, bounded_isotonic_regression

# Of equally probable decisions, those with fewer yeses win.
_PREFERENCE_FOR_NO = 1e-5
# The most values and rows that are solved at once, unless rules link more.
_BATCH_VALUES, _BATCH_ROWS = 2**16, 2**13


class Given(NamedTuple):
    """What is known of the rows besides the model's answers."""

    known: np.ndarray  # The labelled rows.
    labels: np.ndarray  # Their labels, in the form of answers.
    weights: np.ndarray
    strict: bool  # Whether a contradiction is an error. If not, its rules are left out.


def nearest_answers(answers: Answers, classes: np.ndarray, given: Given) -> np.ndarray:
    """Solves `PooledAnswers` for a batch of linked rows at a time, to save memory."""
    values, rules = answers.values, answers.rules
    known, labels, weights, strict = given
    blocks = graphs.components(len(classes), classes[rules.rows])[classes]
    result, places = np.empty_like(values), np.full(len(values), -1)
    places[known] = np.arange(len(known))
    size = min(_BATCH_VALUES // values.shape[1] + 1, _BATCH_ROWS)
    with progress("Reconciling", total=len(values)) as bar:
        for rows, among in rules.in_batches(blocks, size):
            some = replace(answers, values=values[rows], rules=among)
            own = np.flatnonzero(places[rows] >= 0)
            local = Given(own, labels[places[rows[own]]], weights[rows], strict)
            numbers = graphs.compact(classes[rows])[1]
            try:
                result[rows] = PooledAnswers(some, numbers, local).solve()
            except Contradiction as error:
                raise Contradiction(rows[error.rows].tolist()) from None
            bar.update(len(rows))
    return result


class PooledAnswers:
    """One answer for each class of equivalent rows: its label, or its weighted mean."""

    def __init__(self, answers: Answers, classes: np.ndarray, given: Given) -> None:
        known, labels, weights, strict = given
        pairs = graphs.star_pairs(classes[known])
        clashes = known[pairs[(labels[pairs[:, 0]] != labels).any(axis=1)]]
        if len(clashes):
            if strict:
                raise Contradiction(clashes[0].tolist())
            leaving = known[np.isin(classes[known], classes[clashes])]
            classes = classes.copy()
            classes[leaving] = len(classes) + leaving
            classes = graphs.compact(classes)[1]

        self._answers, self._classes, self._strict = answers, classes, strict
        values, totals = answers.values.astype("float64"), np.bincount(classes, weights)
        means = np.empty((len(totals), values.shape[1]))
        means[classes] = values
        # Averaging the differences leaves equal answers exactly as they are.
        differences = (values - means[classes]) * (weights / totals[classes])[:, None]
        means += graphs.membership(classes) @ differences
        means[classes[known]] = labels
        self._values, self._weights, self._dtype = means, totals, answers.values.dtype
        self._moved = np.bincount(classes, (means[classes] != values).any(axis=1)) > 0
        self._labelled_row = np.full(len(totals), -1)
        self._labelled_row[classes[known]] = known
        # A gap that survives rounding to the result's type, and to float32.
        self._margin = 2 * float(max(np.finfo(t).eps for t in (self._dtype, "float32")))

    def solve(self) -> np.ndarray:
        """Makes the classes' answers obey the rules, and returns each row's."""
        values, stated, kind = self._values, self._answers.rules, self._answers.kind
        rules = stated.renumber(self._classes)
        if graph := self._answers.label_graph:
            own = Rules.join([*graph.within_reach(values, rules, 2 * self._margin)])
            members = np.unique(self._classes, return_index=True)[1]
            rules, stated = rules + own, stated + own.renumber(members)
        if kind != SINGLE_LABEL:
            cells, among = rules.on_cells(values.shape[1])
            solve = self._solve_numbers if kind == REGRESSION else self._solve_binary
            values.flat[cells] = solve(cells, among, stated)
        elif values.shape[1] == 2:
            rows, ends = graphs.compact(rules.rows)
            among = Rules(ends, rules.labels, rules.excludes)
            yes = self._solve_binary(2 * rows + 1, among, stated)
            changed = yes != values[rows, 1]
            values[rows[changed]] = np.column_stack([1 - yes, yes])[changed]
        else:
            self._solve_multiclass(rules, stated)
        return values.astype(self._dtype).take(self._classes, axis=0)

    def _solve_numbers(
        self, cells: np.ndarray, rules: Rules, stated: Rules
    ) -> np.ndarray:
        """Solves a regression. `rules` are the `stated` ones, as places in `cells`."""
        values, weights, known = self._read(cells)
        bounds, kept = self._bounds(known, rules.rows[:, ::-1], stated)
        active = _linked_to(rules, np.greater(*values[rules.rows].T), len(cells))
        pairs = graphs.subgraph(rules.rows[kept, ::-1], active)
        limits = np.stack([bounds.lower[active], bounds.upper[active]])
        problem = values[active], weights[active], pairs, limits
        values[active] = bounded_isotonic_regression(*problem)
        return values

    def _solve_binary(
        self, cells: np.ndarray, rules: Rules, stated: Rules
    ) -> np.ndarray:
        """Solves yes/no `cells`. `rules` are the `stated` ones among them; 1 is yes."""
        (values, weights, known), count = self._read(cells), len(cells)
        rounded, margin = values.astype(self._dtype).astype("float64"), self._margin
        # One probability and the complement of another differ by rounding.
        inexact = rules.excludes | (rules.labels != 1).any(axis=1)
        excess = rules.excess(np.column_stack([1 - rounded, rounded]))
        broken = excess > inexact * max(np.finfo(self._dtype).eps, 1e-12)
        broken |= rules.broken_by(rounded > 0.5)
        moved = self._moved[cells // self._values.shape[1]]
        broken |= (moved & (abs(values - 0.5) < margin))[rules.rows].any(axis=1)
        active = _linked_to(rules, broken, count)
        inside = active[rules.rows[:, 0]]
        rules, stated = rules[inside], stated[inside]

        order = inequalities.implications(rules, count)
        bounds, kept = self._bounds(np.concatenate([known, 1 - known]), order, stated)
        rules, stated = rules[kept], stated[kept]
        values[bounds.lower[:count] == 1] = 1
        values[bounds.upper[:count] == 0] = 0
        free = active & (bounds.lower[:count] < 1) & (bounds.upper[:count] > 0)
        values[free] = inequalities.nearest_probabilities(
            values[free], weights[free], rules.among(free)
        )

        # A value that is no tie implies no tie, so ties can be decided on their own.
        tied = free & (abs(values - 0.5) < margin)
        yes = self._values.take(cells[tied])
        odds = np.column_stack([1 - yes, yes * (1 - _PREFERENCE_FOR_NO)])
        among, chosen = rules.among(tied), odds.argmax(axis=1)
        hard = _linked_to(among, among.broken_by(chosen), len(chosen))
        costs = _costs(odds[hard], weights[tied][hard])
        chosen[hard] = choose_labels(costs, odds[hard], among.among(hard), self._strict)
        ends = np.isin(rules.rows, np.flatnonzero(tied)[chosen < 0])
        stuck = ends[:, 0] & ends[:, 1]
        self._report_component(rules[stuck], stated[stuck])
        values[tied] = np.where(chosen == 1, 0.5 + margin, 0.5 - margin)
        return values

    def _solve_multiclass(self, rules: Rules, stated: Rules) -> None:
        """Solves distributions over three or more labels, in place."""
        rounded, margin = self._values.astype(self._dtype, copy=False), self._margin
        broken = rules.excess(rounded) > rules.excludes * margin / 2
        broken |= rules.broken_by(rounded.argmax(axis=1))
        active = _linked_to(rules, broken, len(rounded))
        stated, rules = stated[active[rules.rows[:, 0]]], rules.among(active)
        values, weights = self._values[active], self._weights[active]

        known = self._labelled_row[active] >= 0
        allowed = (values == 1) | ~known[:, None]
        if known.any():
            propagator = Propagator(rules, allowed)
            if conflicts := propagator.follow(np.flatnonzero(known).tolist()):
                self._report(stated[propagator.chain(conflicts[0])])
                kept = np.delete(np.arange(len(rules)), conflicts)
                rules, stated = rules[kept], stated[kept]
            allowed = propagator.allowed()

        nearest = inequalities.nearest_distributions
        fit, unsolved = nearest(values, weights, rules, allowed)
        broken = unsolved[rules.rows[:, 0]]
        for dtype in {self._dtype, np.dtype("float32")}:
            broken |= rules.broken_by(fit.astype(dtype).argmax(axis=1))
        hard, chosen = _linked_to(rules, broken, len(fit)), np.full(len(fit), -1)
        costs = np.where(allowed[hard], _costs(values[hard], weights[hard]), np.inf)
        chosen[hard] = choose_labels(costs, fit[hard], rules.among(hard), self._strict)
        stuck, hard = hard & (chosen < 0), chosen >= 0
        unmet = stuck[rules.rows[:, 0]]
        self._report_component(rules[unmet], stated[unmet])
        fit[stuck] = values[stuck]
        self._values[active], values = fit, values[hard]
        del fit, costs, rounded

        rows, chosen = np.flatnonzero(active)[hard], chosen[hard]
        given = weights[hard], rules.among(hard), allowed[hard], chosen
        ranked, unsolved = nearest(values, *given)
        if unsolved.any():
            warnings.warn(
                f"The answers of {unsolved.sum():,} group(s) obey the rules, but the "
                "search for the nearest ones ended early, so their sums are not "
                "exactly 1.",
                stacklevel=6,
            )
        # The chosen labels obey the rules, so a step towards them keeps the rules.
        self._values[rows] = (1 - margin) * ranked
        self._values[rows, chosen] += margin

    def _read(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the cells' values, their weights, and their labels or NaN."""
        values, owners = self._values.take(cells), cells // self._values.shape[1]
        known = np.where(self._labelled_row[owners] >= 0, values, np.nan)
        return values, self._weights[owners], known

    def _bounds(
        self, known: np.ndarray, pairs: np.ndarray, stated: Rules
    ) -> tuple[Bounds, np.ndarray]:
        """Returns what labels imply, and a mask of the rules that they do not break.

        `pairs` has an inequality for each rule, and may then have a second for each.
        """
        bounds = Bounds(known, pairs)
        kept = ~bounds.conflicts[: len(stated)]
        if bounds.conflicts.any():
            self._report(stated[np.array(bounds.chain()) % len(stated)])
            bounds = Bounds(known, pairs[np.resize(kept, len(pairs))])
        return bounds, kept

    def _report_component(self, unmet: Rules, stated: Rules) -> None:
        """Reports the rules that are connected with the first unmet one, if any."""
        if unmet:
            blocks = graphs.components(unmet.rows.max() + 1, unmet.rows)
            self._report(stated[blocks[unmet.rows[:, 0]] == blocks[unmet.rows[0, 0]]])

    def _report(self, contradictory: Rules) -> None:
        if self._strict:
            rows = contradictory.rows.ravel()
            named = np.column_stack([self._labelled_row[self._classes[rows]], rows])
            raise Contradiction(named[named >= 0].tolist())


def _linked_to(rules: Rules, broken: np.ndarray, count: int) -> np.ndarray:
    """Marks those of `count` rows whose component holds a broken rule."""
    blocks = graphs.components(count, rules.rows)
    return graphs.whole_blocks(blocks, rules.rows[broken, 0])


def _costs(probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return -weights[:, None] * np.log(probabilities.clip(1e-30, 1))
