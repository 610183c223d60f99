"""What is known about the rows of a data set, stored as indices."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from keras_constraints.relations import graphs, validation
from keras_constraints.relations import summary as summaries
from keras_constraints.relations.by_ids import by_position
from keras_constraints.relations.graphs import NO_PAIRS
from keras_constraints.relations.label_graph import LabelGraph
from keras_constraints.relations.links import EQUIVALENT_PAIR, Links, as_confidence
from keras_constraints.relations.rules import Rules

EQUIVALENT, ENTAILS, OPERATIONS = "equivalent", "entails", "operations"
EXCLUDES, LABEL_RULES = "excludes", "label_rules"
PRESENT, ABSENT, UNKNOWN = 1, 0, -1


class Relations:
    """Equivalences, rules and operation sets among the rows of a data set.

    Rows are positions in the data, and any relation may cover a few rows only.

    Args:
        num_rows: The number of rows, labelled or not.
        groups: An id per row; rows that share one are equivalent. None, NaN, ""
            and -1 mean no group, also where they have become text, as "nan".
        equivalent: Pairs of equivalent rows. Equivalence is transitive, so
            pairs and groups are merged into classes.
        entails: Pairs of rows, premise first: if the first is "yes", so is the
            second. Four numbers (first, second, first_label, second_label) are a
            label rule: if the first has its label, the second has its own.
            Labels are column numbers. Only pairs order the embeddings' norms.
        operations: A list of names per row, or None where it is not annotated.
        excludes: Pairs of rows that cannot both be "yes", and label rules: if the
            first has its label, the second lacks its own.
        pairs: Your own directed relations, as `{name: pairs of rows}`, for a
            `Constraint` subclass with that `relation`.
        confidence: The probability that a group's row, a pair or a rule is right.
            Either one number, or a dict from "groups", "equivalent", "entails" and
            "excludes" to a number, or to one for each entry of that argument.
            Training and reconciling use those below 1 only where the labels and
            the model's answers bear them out.
        label_rules: A `LabelRules`, or a dict of its arguments: rules between the
            labels of a row, which hold for every row.

    Attributes, which leave out what has a confidence below 1:
        classes: Each row's equivalence class, numbered from 0. A row without
            equivalents is alone in its class.
        pairs: The distinct pairs of each directed relation, "entails" included,
            but not `excludes=` or label rules.
        operation_names: The sorted names of all operations.

    Those, `num_rows`, `from_ids`, `subset` and `summary` are for users. The other
    names serve the library's own code, and may change in any release.

    Example:
        >>> relations = Relations(4, groups=["a", "a", None, None], entails=[(2, 3)])
        >>> relations.classes.tolist()
        [0, 0, 1, 2]
    """

    # Which of two columns plain pairs speak of. With None, they only order norms.
    yes_column: int | None = 1
    # Each statement apart, so that screening can drop one. `classes`, `pairs` and
    # `rules` index the certain ones. Links are large, so only confidences keep them.
    links: Links | None = None
    label_graph: LabelGraph | None = None

    def __init__(
        self,
        num_rows: int,
        groups: Any = None,
        equivalent: Any = None,
        entails: Any = None,
        operations: Any = None,
        *,
        excludes: Any = None,
        pairs: Mapping[str, Any] | None = None,
        confidence: Any = None,
        label_rules: Any = None,
    ) -> None:
        if not isinstance(num_rows, int | np.integer) or num_rows < 0:
            raise ValueError(
                "`num_rows` must be the number of rows, such as len(x). "
                f"Received: {num_rows!r:.60}"
            )
        self.num_rows = int(num_rows)
        self.label_graph = None if label_rules is None else LabelGraph.of(label_rules)
        for name in {EQUIVALENT, ENTAILS, OPERATIONS}.intersection(pairs or {}):
            raise ValueError(f"`pairs` cannot hold {name!r}. Pass it as `{name}=`.")
        self.pairs = {
            name: graphs.distinct_pairs(validation.as_pairs(name, values, num_rows))
            for name, values in {ENTAILS: None, **(pairs or {})}.items()
        }
        equivalent = validation.as_pairs(EQUIVALENT, equivalent, num_rows)
        codes = np.empty(0, int)
        if groups is not None:
            codes = validation.as_groups("groups", groups, num_rows)
        entails = validation.as_rules(ENTAILS, entails, num_rows)
        excludes = validation.as_rules(EXCLUDES, excludes, num_rows)
        if confidence is None:
            joins = np.concatenate([equivalent, graphs.star_pairs(codes)[codes >= 0]])
            self._index(graphs.components(num_rows, joins), entails + excludes)
        else:
            links = Links.of_groups(codes) + Links.of(EQUIVALENT_PAIR, equivalent)
            links += Links.of_rules(entails + excludes)
            counts = map(len, (codes, equivalent, entails, excludes))
            links.confidence[:] = as_confidence(confidence, *counts)
            self.set_links(links.without_singletons())
        self.operation_names, self.operation_matrix, self.annotated = (
            validation.as_operations(operations, num_rows)
        )

    @classmethod
    def from_ids(
        cls,
        ids: Any,
        pairs: Any = (),
        *,
        groups: Any = None,
        operations: Any = None,
        labels: Any = None,
        label_rules: Any = None,
    ) -> "Relations":
        """Makes relations from pairs that name their rows by id, as data frames do.

        Args:
            ids: Each row's id, in the order of the data.
            pairs: A data frame or dict with the columns of a pairs file: `first`,
                `second`, and optionally `relation` (by default "equivalent"),
                `confidence`, `first_label` and `second_label`. Or tuples of the first
                two, three or four of those.
            groups: As for the constructor, and so are `operations` and `label_rules`.
            labels: The name of each output column, if pairs name labels.

        Example:
            >>> Relations.from_ids(["q7", "q2", "q9"], [("q9", "q7")]).classes.tolist()
            [0, 1, 0]
        """
        arguments = by_position(ids, pairs, labels) | {"label_rules": label_rules}
        return cls(len(ids), groups, operations=operations, **arguments)

    def summary(self, labels: Any = None) -> summaries.Summary:
        """Reports coverage, class sizes, cycles and, given labels, conflicts.

        Args:
            labels: A label per row (None, NaN, "" or -1 where it has none), or a
                matrix with one row of targets each.
        """
        if self.has_uncertain():
            return self.all_certain().summary(labels)
        classes, rules = self.classes, self.rule_kinds()
        sizes = np.bincount(classes)
        group_sizes = np.sort(sizes[sizes > 1])[::-1]
        cycles = graphs.components(len(sizes), classes[self.pairs[ENTAILS]], "strong")
        warnings = summaries.giant_class_warnings(classes)
        conflicts = [] if labels is None else summaries.label_conflicts(classes, labels)
        for first, second in conflicts[:1]:
            warnings.append(
                f"Equivalent rows have different labels in {len(conflicts)} group(s), "
                f"such as rows {first} and {second}. Correct the label or the link, "
                "unless side inputs explain the difference."
            )
        covered = {n: self.covered(n) for n in (EQUIVALENT, *self.pairs, OPERATIONS)}
        for name, pairs in rules.items():
            covered.setdefault(name, np.zeros(len(classes), bool))[pairs] = True
        return summaries.Summary(
            num_rows=len(classes),
            coverage={n: int(m.sum()) / max(len(m), 1) for n, m in covered.items()},
            num_groups=len(group_sizes),
            largest_groups=group_sizes[: summaries.NUM_EXAMPLES].tolist(),
            num_entailments=len(self.pairs[ENTAILS]),
            num_cycles=int((np.bincount(cycles) > 1).sum()),
            num_operations=len(self.operation_names),
            num_label_conflicts=None if labels is None else len(conflicts),
            label_conflicts=conflicts[: summaries.NUM_EXAMPLES],
            warnings=warnings,
            num_exclusions=len(rules.get(EXCLUDES, ())),
            num_label_rules=len(rules.get(LABEL_RULES, ()))
            + len(self.label_graph or ()),
        )

    def subset(self, rows: Any) -> "Relations":
        """Returns the relations among `rows` (positions or a mask), in that order.

        Two rows stay equivalent even if the chain that joined them is left out.
        """
        rows, positions = validation.as_subset(rows, self.num_rows)
        subset = copy.copy(self)
        subset.num_rows = len(rows)
        subset.classes = np.unique(self.classes[rows], return_inverse=True)[1]
        moved = {name: positions[pairs] for name, pairs in self.pairs.items()}
        subset.pairs = {
            name: graphs.distinct_pairs(pairs[(pairs >= 0).all(axis=1)])
            for name, pairs in moved.items()
        }
        subset.rules = self.rules.renumber(positions).distinct()
        if self.links:
            links = self.links.renumber(positions).without_singletons()
            subset.links = links.joining(subset.classes)
        subset.operation_matrix = self.operation_matrix[rows]
        subset.annotated = self.annotated[rows]
        return subset

    def __repr__(self) -> str:
        whole = self.all_certain()
        own = [LABEL_RULES] if self.label_graph else []
        kinds = dict.fromkeys([*whole.kinds(), *whole.rule_kinds(), *own])
        return f"Relations({self.num_rows} rows: {', '.join(kinds) or 'none'})"

    def _index(self, classes: np.ndarray, rules: Rules) -> None:
        """Stores what is certain, in the forms that training and solving read."""
        ordering = rules.plain & ~rules.excludes
        self.classes = classes
        self.pairs = self.pairs | {ENTAILS: graphs.distinct_pairs(rules.rows[ordering])}
        # Exclusions and label rules speak of answers alone, not of embeddings.
        self.rules = rules[~ordering].distinct()

    def set_links(self, links: Links) -> None:
        """Replaces the groups, equivalent pairs and rules with these links."""
        self.links, certain = links, links[~links.uncertain]
        self._index(certain.classes(self.num_rows), certain.rules)

    def stated_links(self) -> Links:
        """Returns the links. Where none were kept, each class stands for a group."""
        if self.links is not None:
            return self.links
        groups = Links.of_groups(self.classes).without_singletons()
        return groups + Links.of_rules(self.answer_rules())

    def has_uncertain(self) -> bool:
        return self.links is not None and bool(self.links.uncertain.any())

    def with_links(self, links: Links) -> "Relations":
        """Returns a copy with only these links, all taken as certain."""
        changed = copy.copy(self)
        changed.set_links(replace(links, confidence=np.full(len(links), np.nan)))
        return changed

    def with_label_graph(self, graph: LabelGraph | None) -> "Relations":
        """Returns a copy that also has these rules between the labels of each row."""
        own, changed = self.label_graph, copy.copy(self)
        changed.label_graph = own or graph
        if own and graph and own is not graph:
            pairs = np.concatenate([own.pairs, graph.pairs])
            excludes = np.concatenate([own.excludes, graph.excludes])
            changed.label_graph = LabelGraph(pairs[~excludes], pairs[excludes])
        return changed

    def all_certain(self) -> "Relations":
        return self.with_links(self.stated_links()) if self.has_uncertain() else self

    def only_kind(self, kind: str) -> "Relations":
        """Returns a copy with one of `kinds()` or `rule_kinds()` alone."""
        rules, changed = self.rules, copy.copy(self)
        changed.links = None
        if kind != EQUIVALENT:
            changed.classes = np.arange(self.num_rows)
        changed.pairs = {n: p if n == kind else p[:0] for n, p in self.pairs.items()}
        changed.rules = rules[np.where(rules.plain, EXCLUDES, LABEL_RULES) == kind]
        changed.annotated = self.annotated & (kind == OPERATIONS)
        return changed

    def answer_rules(self) -> Rules:
        """Returns the plain entailments, and then all other rules."""
        return Rules.of(self.pairs[ENTAILS]) + self.rules

    def components(self) -> np.ndarray:
        """Numbers the sets of rows that any chain of relations links."""
        full = self.all_certain()
        links = graphs.star_pairs(full.classes), full.rules.rows, *full.pairs.values()
        return graphs.components(self.num_rows, np.concatenate(links))

    def in_batches(self, size: int) -> Iterator[tuple[np.ndarray, "Relations"]]:
        """Yields about `size` rows at a time, in whole components, with relations."""
        for rows, *_ in graphs.component_batches(self.components(), NO_PAIRS, size):
            yield rows, self.subset(rows)

    def rule_kinds(self) -> dict[str, np.ndarray]:
        """Returns the rows of the plain exclusions and of the label rules, if any."""
        rows, plain = self.rules.rows, self.rules.plain
        kinds = {EXCLUDES: rows[plain], LABEL_RULES: rows[~plain]}
        return {name: pairs for name, pairs in kinds.items() if len(pairs)}

    def rule_arrays(self) -> list[np.ndarray]:
        """Returns what a digest needs of exclusions, label rules and confidences."""
        rules, links = self.rules, self.links
        yes = np.array([-1 if self.yes_column is None else self.yes_column])
        parts = [rules.rows, rules.labels, rules.excludes, yes] if rules else []
        if links and not np.isnan(links.confidence).all():
            parts += [links.kinds, links.rows, links.labels, links.confidence]
        if self.label_graph:
            parts += [self.label_graph.pairs, self.label_graph.excludes]
        return parts

    def covered(self, relation: str) -> np.ndarray:
        """Marks the rows that take part in a relation."""
        if relation == EQUIVALENT:
            return np.bincount(self.classes)[self.classes] > 1
        if relation == OPERATIONS:
            return self.annotated & bool(self.operation_names)
        covered = np.zeros(self.num_rows, bool)
        covered[self.pairs.get(relation, [])] = True
        return covered

    def kinds(self) -> list[str]:
        """Names the relations on embeddings that cover at least one row."""
        names = [EQUIVALENT, *self.pairs, OPERATIONS]
        return [name for name in names if self.covered(name).any()]

    def operation_tags(self, rows: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """Returns PRESENT, ABSENT or UNKNOWN for each of the rows and operations."""
        own = {name: column for column, name in enumerate(self.operation_names)}
        shared = [column for column, name in enumerate(names) if name in own]
        tags = np.full((len(rows), len(names)), ABSENT, "int8")
        present = self.operation_matrix[rows].toarray()
        tags[:, shared] = present[:, [own[names[column]] for column in shared]]
        tags[~self.annotated[rows]] = UNKNOWN
        return tags


def check_relations(
    relations: Any, num_rows: int | None = None, data_name: str = "x"
) -> None:
    if not isinstance(relations, Relations):
        raise TypeError(
            f"`relations` must be a `Relations`. Received a "
            f"{type(relations).__name__}; wrap it, as in Relations(len(x), groups=...) "
            "or Relations(len(x), label_rules=...)."
        )
    if num_rows not in (None, relations.num_rows):
        raise ValueError(
            f"`relations` describes {relations.num_rows} rows, but `{data_name}` has "
            f"{num_rows}. Build it for these rows, or cut it with `relations.subset`."
        )
