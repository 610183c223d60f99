"""Relations on answers one by one, as they were stated, each with a confidence."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from keras_constraints.relations import graphs
from keras_constraints.relations.rules import YES, Rules

# The arguments of `Relations` that a link can come from.
KINDS = "groups", "equivalent", "entails", "excludes"
GROUP, EQUIVALENT_PAIR, ENTAILMENT, EXCLUSION = range(len(KINDS))


@dataclass(frozen=True)
class Links:
    """Pairs, rules, and each row's membership of a group.

    Attributes:
        kinds: Places in KINDS.
        rows: The first and the second row. A membership has its row twice.
        labels: Those of a rule. A membership has its group's number twice.
        confidence: The probability that the link is right, or NaN if none was given.
    """

    kinds: np.ndarray
    rows: np.ndarray
    labels: np.ndarray
    confidence: np.ndarray

    @classmethod
    def of(
        cls, groups: np.ndarray, equivalent: np.ndarray, rules: Rules, confidence: Any
    ) -> "Links":
        """Links from `groups` (-1 for none), pairs and rules, with confidences."""
        rows = np.arange(len(groups))
        kinds = [GROUP] * len(groups), [EQUIVALENT_PAIR] * len(equivalent)
        labels = np.column_stack([groups, groups]), np.full_like(equivalent, YES)
        links = cls(
            np.concatenate([*kinds, ENTAILMENT + rules.excludes]).astype("int8"),
            np.concatenate([np.column_stack([rows, rows]), equivalent, rules.rows]),
            np.concatenate([*labels, rules.labels]),
            np.broadcast_to(confidence, len(groups) + len(equivalent) + len(rules)),
        )
        return links[
            (links.kinds != GROUP) | (links.labels[:, 0] >= 0)
        ].without_singletons()

    def __len__(self) -> int:
        return len(self.kinds)

    def __getitem__(self, chosen: np.ndarray) -> "Links":
        return Links(*(part[chosen] for part in self.arrays()))

    def arrays(self) -> list[np.ndarray]:
        return [self.kinds, self.rows, self.labels, self.confidence]

    @property
    def uncertain(self) -> np.ndarray:
        return self.confidence < 1

    @property
    def rules(self) -> Rules:
        """The entailments and exclusions."""
        directed = self[self.kinds >= ENTAILMENT]
        return Rules(directed.rows, directed.labels, directed.kinds == EXCLUSION)

    def equivalent_pairs(self) -> np.ndarray:
        """The equivalent pairs, and enough further pairs to join each group."""
        members = self[self.kinds == GROUP]
        stars = members.rows[graphs.star_pairs(members.labels[:, 0]), 0]
        return np.concatenate([stars, self.rows[self.kinds == EQUIVALENT_PAIR]])

    def moved_to(self, positions: np.ndarray) -> "Links":
        """Renumbered, without the links on a row whose position is -1."""
        rows = positions[self.rows]
        return replace(self, rows=rows)[(rows >= 0).all(axis=1)].without_singletons()

    def joining(self, classes: np.ndarray) -> "Links":
        """Adds pairs wherever the certain links leave a class in pieces."""
        certain = self[~self.uncertain].equivalent_pairs()
        pieces = graphs.components(len(classes), certain)
        pairs = graphs.star_pairs(classes)
        pairs = pairs[pieces[pairs[:, 0]] != pieces[pairs[:, 1]]]
        further = Links.of(np.empty(0, int), pairs, Rules.none(), np.nan)
        both = zip(self.arrays(), further.arrays(), strict=True)
        return Links(*map(np.concatenate, both))

    def without_singletons(self) -> "Links":
        """Drops the groups of one row, which say nothing."""
        members = np.flatnonzero(self.kinds == GROUP)
        groups = np.unique(self.labels[members, 0], return_inverse=True)[1]
        alone = members[np.bincount(groups)[groups] == 1]
        return self[np.delete(np.arange(len(self)), alone)]


def as_confidence(given: Any, *counts: int) -> np.ndarray:
    """One value for each entry of the KINDS, which have these `counts`, or NaN."""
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
