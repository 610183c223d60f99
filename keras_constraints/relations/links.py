"""Relations on answers one by one, as they were stated, each with a confidence."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_constraints.relations import graphs
from keras_constraints.relations.rules import YES, LabelledPairs, Rules

# The arguments of `Relations` that a link can come from.
KINDS = "groups", "equivalent", "entails", "excludes"
GROUP, EQUIVALENT_PAIR, ENTAILMENT, EXCLUSION = range(len(KINDS))


@dataclass(frozen=True)
class Links(LabelledPairs):
    """Pairs, rules, and each row's membership of a group.

    A membership has its row twice in `rows`, and its group's number twice in `labels`.
    """

    kinds: np.ndarray  # Places in KINDS.
    confidence: np.ndarray  # The probability of being right, or NaN if none was given.

    @classmethod
    def of(cls, kinds: Any, rows: np.ndarray, labels: Any = YES) -> "Links":
        """Makes links without a confidence. One kind or label may stand for all."""
        kinds, labels = np.full(len(rows), kinds, "int8"), np.full_like(rows, labels)
        return cls(rows, labels, kinds, np.full(len(rows), np.nan))

    @classmethod
    def of_groups(cls, groups: np.ndarray) -> "Links":
        """Makes a membership for each row from its group's number, or -1 for none."""
        rows = np.arange(len(groups))
        return cls.of(GROUP, np.column_stack([rows, rows]), groups[:, None])

    @classmethod
    def of_rules(cls, rules: Rules) -> "Links":
        return cls.of(ENTAILMENT + rules.excludes, rules.rows, rules.labels)

    @property
    def uncertain(self) -> np.ndarray:
        return self.confidence < 1

    @property
    def rules(self) -> Rules:
        """The entailments and exclusions."""
        directed = self[self.kinds >= ENTAILMENT]
        return Rules(directed.rows, directed.labels, directed.kinds == EXCLUSION)

    def classes(self, num_rows: int) -> np.ndarray:
        """Numbers the equivalence classes that the groups and pairs make."""
        members, pairs = self[self.kinds == GROUP], self[self.kinds == EQUIVALENT_PAIR]
        stars = members.rows[graphs.star_pairs(members.labels[:, 0]), 0]
        return graphs.components(num_rows, np.concatenate([stars, pairs.rows]))

    def joining(self, classes: np.ndarray) -> "Links":
        """Adds pairs wherever the certain links leave a class in pieces."""
        pieces = self[~self.uncertain].classes(len(classes))
        pairs = graphs.star_pairs(classes)
        return self + Links.of(EQUIVALENT_PAIR, pairs[np.not_equal(*pieces[pairs].T)])

    def without_singletons(self) -> "Links":
        """Drops the memberships of rows that are in no group, or alone in theirs."""
        groups = np.where(self.kinds == GROUP, self.labels[:, 0], -1) + 1
        is_shared = (groups > 0) & (np.bincount(groups)[groups] > 1)
        return self[(self.kinds != GROUP) | is_shared]


def as_confidence(given: Any, *counts: int) -> np.ndarray:
    """Returns one value or NaN for each entry of the KINDS, which have `counts`."""
    given = given if isinstance(given, Mapping) else dict.fromkeys(KINDS, given)
    for name in sorted(given.keys() - {*KINDS}):
        raise ValueError(f"`confidence` has the key {name!r}. Use those in {KINDS}.")
    parts = []
    for name, count in zip(KINDS, counts, strict=True):
        values = np.asarray(given.get(name, np.nan))
        if values.dtype.kind not in "iuf" or values.shape not in ((), (count,)):
            raise ValueError(
                f"The confidence of `{name}` must be one number, or one for each of "
                f"its {count} entries. Received {values.dtype} of shape {values.shape}."
            )
        for value in values[(values < 0) | (values > 1)][:1]:
            raise ValueError(
                f"The confidence of `{name}` holds {value}. Give a probability from 0 "
                "to 1."
            )
        parts.append(np.broadcast_to(values.astype("float64"), count))
    return np.concatenate(parts)
