"""A table's labels after reconciling, found for a few related rows at a time."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from keras_constraints.classification.decisions import chosen_labels, confidence
from keras_constraints.relations.relations import Relations
from keras_constraints.relations.rules import Contradiction, Rules
from keras_constraints.solvers.answers import MULTI_LABEL, SINGLE_LABEL, count_breaks
from keras_constraints.solvers.reconciling import reconcile_exactly

# Rows times labels, unless one set of linked rows is larger.
BATCH_CELLS = 2**21
MAX_BATCH_ROWS = 50_000


def reconcile_table(
    probabilities_of: Callable[[np.ndarray], np.ndarray],
    relations: Relations,
    ids: Sequence[str],
    num_labels: int,
    multi_label: bool,
    at_least_one: bool,
    counts: Counter[str],
) -> Iterator[tuple[int, np.ndarray, float]]:
    """Yields each row once, with a mask of its labels and their lowest probability.

    Args:
        probabilities_of: Gives the model's answers for rows.
        counts: Is told how many "rules" there are, how many of them the answers break
            "before" and "after", and how many uncertain ones were "left out".
    """
    kind = MULTI_LABEL if multi_label else SINGLE_LABEL
    size = min(max(BATCH_CELLS // num_labels, 1), MAX_BATCH_ROWS)
    for rows, stated in relations.in_batches(size):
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
        before = chosen_labels(alone, multi_label, at_least_one)
        after = chosen_labels(together, multi_label, False)
        if multi_label and at_least_one:
            after = _choose_several(together, answers.rules, among.classes)
        counts["left out"] += int((~found.kept).sum()) if found else 0
        for name, chosen in {"before": before, "after": after}.items():
            breaks = count_breaks(chosen.astype("float32"), among, kind, 0).values()
            counts[name] += sum(one.broken for one in breaks)
        counts["rules"] += sum(one.checked for one in breaks)
        yield from zip(rows, after, confidence(together, after), strict=True)


def _choose_several(
    probabilities: np.ndarray, rules: Rules, classes: np.ndarray
) -> np.ndarray:
    """Chooses the labels above one half, or else the best that breaks no rule.

    Those above one half must obey the rules, and the rows of a class must be equal.
    """
    values = probabilities[np.unique(classes, return_index=True)[1]]
    rules = rules.renumber(classes)
    chosen, untried = chosen_labels(values, True, False), values.copy()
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
