"""Counts the rules that a model's answers break, alone and once reconciled."""

from dataclasses import dataclass, field

import numpy as np

from keras_constraints.relations.relations import EQUIVALENT, Relations
from keras_constraints.solvers import answers
from keras_constraints.solvers.answers import REGRESSION, Answer, Answers, count_breaks
from keras_constraints.solvers.reconciling import reconcile_noisy

NUM_WORST = 10


@dataclass
class BrokenRules:
    """Counts the answers that break one kind of rule.

    Attributes:
        count: The rules checked. A group of n rows is n - 1 rules: each other row
            must give the group's commonest answer.
        alone: Those that are broken when each row is answered alone.
        reconciled: Those still broken after reconciling: they contradict others, or
            are uncertain and were judged wrong.
        worst: The worst of `alone`, as (rows, how far the answers are from obeying).
    """

    count: int = 0
    alone: int = 0
    reconciled: int = 0
    worst: list[tuple[tuple[int, ...], float]] = field(default_factory=list)

    def __str__(self) -> str:
        broken = f"{self.alone:,} of {self.count:,} ({self.alone / self.count:.1%})"
        return f"{broken} broken alone, {self.reconciled:,} reconciled"


def count_broken_rules(
    answer: Answer, relations: Relations, has_side_inputs: bool
) -> dict[str, BrokenRules]:
    """Counts the broken rules of each kind, a batch of related rows at a time."""
    sample, kind = answer(np.arange(1))
    # Equivalent rows may differ in their side inputs, and numbers are never equal.
    skipped = {EQUIVALENT} if has_side_inputs or kind == REGRESSION else set()
    found: dict[str, BrokenRules] = {}
    for rows, stated in relations.in_batches(answers.BATCH_VALUES // sample.size + 1):
        among = stated.all_certain()
        blank = np.broadcast_to(sample, (len(rows), sample.shape[1]))
        grouped = not skipped and among.covered(EQUIVALENT).any()
        if not (grouped or among.label_graph or Answers.read(blank, among, kind).rules):
            continue
        values = answer(rows)[0]
        for row in rows[~np.isfinite(values).all(axis=1)][:1]:
            raise ValueError(f"Row {row}'s answer is NaN or infinite. Check its input.")
        after = count_breaks(reconcile_noisy(values, stated, kind=kind), among, kind)
        for name, breaks in count_breaks(values, among, kind, NUM_WORST).items():
            if not breaks.checked or name in skipped:
                continue
            total = found.setdefault(name, BrokenRules())
            total.count += breaks.checked
            total.alone += breaks.broken
            total.reconciled += after[name].broken
            worst = [(tuple(rows[pair].tolist()), size) for pair, size in breaks.worst]
            total.worst = sorted(total.worst + worst, key=lambda w: -w[1])[:NUM_WORST]
    return found
