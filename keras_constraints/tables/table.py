"""A table that has been read and validated."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from keras_constraints.relations import validation
from keras_constraints.relations.links import ENTAILMENT, EXCLUSION, Links
from keras_constraints.relations.relations import Relations
from keras_constraints.relations.unlabelled import find_unlabelled
from keras_constraints.tables.errors import TableError, quote, quote_some
from keras_constraints.tables.label_rules import LabelRulesFile
from keras_constraints.tables.names import KEEP_REMEDY, MISSING_NAMES, na_flag
from keras_constraints.tables.pairs import Pairs

SPLITS = TRAIN, VALIDATION, TEST = "train", "validation", "test"
# A label that means yes, and the labels that may stand beside it; None for any.
YES_SPELLINGS = {
    **dict.fromkeys(["yes", "true"]),
    **dict.fromkeys(["1", "1.0"], ("0", "0.0", "-1", "-1.0", "no", "false")),
}


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Texts with their labels and relations; every list has an entry per row.

    Attributes:
        ids: From the id column, or else "1", "2" and so on.
        labels: Sorted names; none for an unlabelled row.
        groups: None for a row in no group.
        operations: Sorted names; None for a row that is not annotated.
        pairs: What the pairs file holds.
        split: "train", "validation" or "test"; None without a split column.
        yes_label: The label that was named as meaning "yes".
        none_label: The label that was named as meaning that no other applies.
        warnings: Doubts about how the files were read.
        confidence: That of the groups, and of pairs that have none of their own.
        na_values: What was read as an empty cell.
        label_rules: Those between one row's labels. `labels` has all that they entail.
    """

    path: Path
    ids: list[str]
    texts: list[str]
    labels: list[tuple[str, ...]]
    groups: list[str | None]
    operations: list[tuple[str, ...] | None]
    pairs: Pairs
    split: np.ndarray | None
    yes_label: str | None = None
    warnings: Sequence[str] = ()
    confidence: float | None = None
    none_label: str | None = None
    na_values: Collection[str] = ()
    label_rules: LabelRulesFile = field(default_factory=LabelRulesFile)

    def __len__(self) -> int:
        return len(self.ids)

    def error(self, problem: str) -> TableError:
        return TableError.at(self.path, None, problem)

    @cached_property
    def label_codes(self) -> np.ndarray:
        """A number for each row's set of labels, or -1 if it has none."""
        labels = [names or None for names in self.labels]
        return validation.as_codes("labels", labels, len(self))

    @cached_property
    def multi_label(self) -> bool:
        return self.none_label is not None or any(len(n) > 1 for n in self.labels)

    @cached_property
    def label_names(self) -> list[str]:
        return sorted({name for names in set(self.labels) for name in names})

    @cached_property
    def labelled(self) -> np.ndarray:
        """A mask of the rows that have a label."""
        return np.fromiter(map(bool, self.labels), bool, len(self))

    @cached_property
    def relations(self) -> Relations:
        """The relations among all rows, whatever their split and confidence."""
        return self.relations_among(np.arange(len(self))).all_certain()

    def check_labels(self) -> None:
        """Refuses a label such as NA or -1, which could be a class or mean none."""
        cells = [name for own in self.labels for name in own or [""]]
        unclear = {cells[n] for n in np.flatnonzero(find_unlabelled("label", cells))}
        unclear |= MISSING_NAMES.intersection(self.label_names)
        unclear -= {"", self.none_label}
        if unclear and "" not in self.na_values:
            name = min(unclear)
            row = next(row for row, own in enumerate(self.labels) if name in own)
            raise self.error(
                f"the id {quote(self.ids[row])} has the label {name}. If that means no "
                f"label, add {na_flag(name)}. If it is a class, {KEEP_REMEDY}"
            )

    def relations_among(
        self,
        rows: Any,
        label_names: Sequence[str] | None = None,
        multi_label: bool | None = None,
    ) -> Relations:
        """Returns the relations of `rows` (positions or a mask), ignoring all others.

        Unlike `relations.subset`, this breaks a chain of pairs that passes through
        another row, so nothing known about held-out rows can reach training.

        Args:
            label_names: The label of each of a model's output columns. By default,
                the table's own labels, sorted.
            multi_label: Whether that model is multi-label. By default, as the table is.
        """
        rows, positions = validation.as_subset(rows, len(self))
        names = list(self.label_names if label_names is None else label_names)
        multi_label = self.multi_label if multi_label is None else multi_label
        relations = Relations(len(rows), operations=[self.operations[n] for n in rows])
        yes = self.find_yes(names, multi_label)
        links = self.pairs.on_columns(names, self.label_names, yes)
        relations.yes_column = None if yes is None else names.index(yes)
        if yes is not None and (multi_label or len(names) != 2):
            # Plain pairs reach only one of two columns, so they become label rules.
            plain, relations.yes_column = links[links.plain], None
            spelled = plain[plain.kinds >= ENTAILMENT].with_label(names.index(yes))
            links = plain[plain.kinds != EXCLUSION] + spelled + links[~links.plain]
        groups = validation.as_groups("groups", self.groups, len(self))
        links = (Links.of_groups(groups) + links).renumber(positions)
        if self.confidence is not None:
            links.confidence[np.isnan(links.confidence)] = self.confidence
        relations.set_links(links.without_singletons())
        return relations

    def find_yes(self, label_names: Sequence[str], multi_label: bool) -> str | None:
        """Returns the label that plain pairs speak of, if it is named or obvious."""
        if self.yes_label is not None:
            if self.yes_label not in label_names:
                raise self.error(
                    f"--yes-label is {quote(self.yes_label)}, but the labels are "
                    f"{quote_some(label_names)}. Give one of them."
                )
            return self.yes_label
        if multi_label or len(label_names) != 2:
            return None
        found = []
        for name, other in (label_names, label_names[::-1]):
            beside = YES_SPELLINGS.get(name.casefold(), ())
            if beside is None or other.casefold() in beside:
                found.append(name)
        return found[0] if len(found) == 1 else None
