"""A table's labels after reconciling, found for a few related rows at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from keras_constraints.core.answers import MULTI_LABEL, SINGLE_LABEL, count_breaks
from keras_constraints.core.reconciling import reconcile_exactly
from keras_constraints.core.relations import Relations
from keras_constraints.core.rules import Contradiction, Rules

# Rows times labels, unless one set of linked rows is larger.
BATCH_CELLS = 2**21
MAX_BATCH_ROWS = 50_000


@dataclass(frozen=True)
class Reconciled:
    """The answers for some rows of a table.

    Attributes:
        rows: Their positions in the table.
        chosen: A mask of each row's labels.
        scores: The lowest probability among those.
        counts: How many "rules" there are among the rows, how many of them the answers
            break "before" and "after", and how many uncertain ones were "left out".
    """

    rows: np.ndarray
    chosen: np.ndarray
    scores: np.ndarray
    counts: dict[str, int]


def reconcile_table(
    probabilities_of: Callable[[np.ndarray], np.ndarray],
    relations: Relations,
    ids: Sequence[str],
    num_labels: int,
    multi_label: bool,
    at_least_one: bool = True,
) -> Iterator[Reconciled]:
    """Covers each row once. `probabilities_of` gives the model's answers for rows."""
    kind = MULTI_LABEL if multi_label else SINGLE_LABEL
    size = min(max(BATCH_CELLS // num_labels, 1), MAX_BATCH_ROWS)
    for rows, stated in relations._in_batches(size):
        alone = probabilities_of(rows)
        for row in rows[~np.isfinite(alone).all(axis=1)][:1]:
            raise ValueError(
                f"The model's answer for the id {ids[row]!r} is NaN. Check that row's "
                "input, and whether training diverged."
            )
        try:
            together, answers, found = reconcile_exactly(alone, stated, kind)
        except Contradiction as error:
            raise ValueError(error.describe([ids[row] for row in rows])) from None
        among = found.relations if found else stated
        if multi_label and not at_least_one:
            before, after = alone > 0.5, together > 0.5
        elif multi_label:
            before = _choose_several(alone, Rules.none(), np.arange(len(rows)))
            after = _choose_several(together, answers.rules, among.classes)
        else:
            before = alone.argmax(axis=1)[:, None] == np.arange(num_labels)
            after = together.argmax(axis=1)[:, None] == np.arange(num_labels)
        lowest = np.where(after, together, 1).min(axis=1)
        scores = np.where(after.any(axis=1), lowest, 1 - together.max(axis=1))
        counts = {"left out": int((~found.kept).sum()) if found else 0}
        for name, chosen in {"before": before, "after": after}.items():
            breaks = count_breaks(chosen.astype("float32"), among, kind, 0).values()
            counts[name] = sum(one.broken for one in breaks)
            counts["rules"] = sum(one.checked for one in breaks)
        yield Reconciled(rows, after, scores, counts)


def _choose_several(
    probabilities: np.ndarray, rules: Rules, classes: np.ndarray
) -> np.ndarray:
    """The labels above one half, or else the best that breaks no rule, if any.

    Those above one half must obey the rules, and the rows of a class must be equal.
    """
    values = probabilities[np.unique(classes, return_index=True)[1]]
    rules = rules.renumber(classes)
    chosen, untried = values > 0.5, values.copy()
    cells = rules.rows, rules.labels
    # Of two new labels that exclude each other, the less probable one gives way.
    second_is_weaker = np.greater_equal(*values[cells].T)
    while len(empty := np.flatnonzero(~chosen.any(1) & (untried >= 0).any(1))):
        new = np.zeros_like(chosen)
        new[empty] = untried[empty] == untried[empty].max(axis=1, keepdims=True)
        untried[new] = -1
        chosen |= new
        # Taking one label back can break an entailment that led to it.
        while (broken := np.flatnonzero(rules.excess(chosen) > 0)).size:
            first, second = new[cells].T
            side = rules.excludes & second & (second_is_weaker | ~first)
            place = broken, side[broken].astype(int)
            chosen[rules.rows[place], rules.labels[place]] = False
    return chosen[classes]
