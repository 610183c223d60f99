"""Coverage and signs of trouble in a set of relations."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_constraints.relations import graphs, validation
from keras_constraints.relations.unlabelled import find_unlabelled

NUM_EXAMPLES = 5
GIANT_SHARE, GIANT_MIN_ROWS = 0.5, 50


@dataclass(frozen=True)
class Summary:
    """What `Relations.summary` found. `print` it, or read its fields.

    Attributes:
        num_rows: All rows.
        coverage: For each relation, the share of rows that take part in it.
        num_groups: Equivalence classes of two or more rows.
        largest_groups: The sizes of the largest of them.
        num_entailments: Distinct entailed pairs.
        num_cycles: Sets of classes that entail each other, and so share a norm.
        num_operations: Distinct operation names.
        num_label_conflicts: Groups with more than one label; None without labels.
        label_conflicts: For the first few of them, two rows that disagree.
        warnings: What deserves a look before training.
        num_exclusions: Distinct pairs that cannot both be "yes".
        num_label_rules: Distinct rules that name their labels.
    """

    num_rows: int
    coverage: dict[str, float]
    num_groups: int
    largest_groups: list[int]
    num_entailments: int
    num_cycles: int
    num_operations: int
    num_label_conflicts: int | None
    label_conflicts: list[tuple[int, int]]
    warnings: list[str]
    num_exclusions: int = 0
    num_label_rules: int = 0

    def __str__(self) -> str:
        coverage = [f"{name} {share:.1%}" for name, share in self.coverage.items()]
        lines = [
            f"rows: {self.num_rows}",
            f"coverage: {', '.join(coverage)}",
            f"groups: {self.num_groups}, the largest of {self.largest_groups} rows",
            f"entailments: {self.num_entailments}, cycles: {self.num_cycles}",
            f"operations: {self.num_operations}",
        ]
        if self.num_exclusions or self.num_label_rules:
            rules = f"label rules: {self.num_label_rules}"
            lines.append(f"exclusions: {self.num_exclusions}, {rules}")
        if self.num_label_conflicts is not None:
            lines.append(f"groups with conflicting labels: {self.num_label_conflicts}")
        return "\n".join(lines + [f"warning: {text}" for text in self.warnings])


def giant_class_warnings(classes: np.ndarray) -> list[str]:
    sizes = np.bincount(classes, minlength=1)
    if sizes.max() < GIANT_MIN_ROWS or sizes.max() <= GIANT_SHARE * len(classes):
        return []
    return [
        f"One equivalence class holds {sizes.max()} of the {len(classes)} rows, from "
        f"row {np.argmax(classes == sizes.argmax())} on. A single false pair merges "
        "two classes, and so does a placeholder id such as 0; use None for no group."
    ]


def _label_codes(labels: Any, num_rows: int) -> np.ndarray:
    validation.check_length("labels", labels, num_rows)
    if getattr(labels, "ndim", 1) == 1:
        codes = validation.as_codes("labels", labels, num_rows)
        return np.where(find_unlabelled("labels", labels), -1, codes)
    matrix = np.asarray(labels, float).reshape(num_rows, -1)
    if matrix.shape[1] == 1:
        return _label_codes(matrix[:, 0], num_rows)
    codes = np.unique(np.nan_to_num(matrix), axis=0, return_inverse=True)[1].ravel()
    # Without a 0 anywhere, -1 is how the matrix says no.
    marked = (matrix == -1).all(axis=1) & (matrix == 0).any()
    return np.where(np.isnan(matrix).any(axis=1) | marked, -1, codes)


def label_conflicts(classes: np.ndarray, labels: Any) -> list[tuple[int, int]]:
    """Finds one pair of rows with different labels from each class that has any."""
    codes = _label_codes(labels, len(classes))
    labelled = np.flatnonzero(codes >= 0)
    pairs = labelled[graphs.star_pairs(classes[labelled])]
    pairs = pairs[codes[pairs[:, 0]] != codes[pairs[:, 1]]]
    firsts = np.unique(pairs[:, 0], return_index=True)[1]
    return [(first, second) for first, second in pairs[firsts].tolist()]
