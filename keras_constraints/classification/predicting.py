"""Answers a table's rows with a run's SavedModel, alone or reconciled."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_constraints.classification.decisions import chosen_labels, confidence
from keras_constraints.relations.relations import Relations
from keras_constraints.relations.rules import Contradiction, Rules
from keras_constraints.solvers.answers import MULTI_LABEL, SINGLE_LABEL, count_breaks
from keras_constraints.solvers.reconciling import reconcile_exactly

# Rows times labels, unless one set of linked rows is larger.
BATCH_CELLS = 2**21
MAX_BATCH_ROWS, SERVED_ROWS = 50_000, 512


class ServedClassifier:
    """Loads the SavedModel at `path`, of a run whose task had these `settings`.

    Args:
        abstain: Whether a row that is unlike the training rows gets an empty label.

    Attributes:
        counts: How many "rules" `reconcile` has seen, how many of them the answers
            broke "before" and "after", and how many uncertain ones were "left out".
            And how many rows were "refused".
    """

    def __init__(
        self, path: Path, settings: dict[str, Any], abstain: bool = False
    ) -> None:
        self.names = np.array(settings["labels"], object)
        self.multi_label, self.counts = settings["multi_label"], Counter[str]()
        self.none, self._abstain = settings.get("none_label"), abstain
        try:
            # TensorFlow would read a folder name such as "run[1]" as a pattern.
            with contextlib.chdir(path):
                self.saved_model = tf.saved_model.load(".")
        except (OSError, tf.errors.OpError, IndexError, RuntimeError, ValueError):
            raise ValueError(
                f"{path} is missing or damaged. Copy the whole run folder, or fit "
                "again."
            ) from None
        outputs = self.saved_model.serve.concrete_functions[0].structured_outputs
        if abstain and "abstain" not in outputs:
            raise ValueError(
                f"{path} is from an earlier release, and cannot abstain. Fit the table "
                "again, or leave out --abstain."
            )

    def classify(self, inputs: np.ndarray) -> Iterator[tuple[str, float]]:
        """Yields each text's or vector's label and score."""
        for outputs in self._serve(inputs, np.arange(len(inputs))):
            said = np.where(self._refused(outputs), b"", outputs["label"].numpy())
            labels = (label.decode() for label in said)
            yield from zip(labels, np.asarray(outputs["score"]).tolist(), strict=True)

    def reconcile(
        self, inputs: np.ndarray, relations: Relations, ids: Sequence[str]
    ) -> Iterator[tuple[int, str, float]]:
        """Yields each row with its label and score, a few related rows at a time."""
        separator = self._separator() if self.multi_label else ""
        size = min(max(BATCH_CELLS // len(self.names), 1), MAX_BATCH_ROWS)
        for rows, stated in relations.in_batches(size):
            parts = [(o["scores"], self._refused(o)) for o in self._serve(inputs, rows)]
            alone, refused = map(np.concatenate, zip(*parts, strict=True))
            for row in rows[~np.isfinite(alone).all(axis=1)][:1]:
                raise ValueError(
                    f"The model's answer for the id {ids[row]!r} is NaN. Check that "
                    "row's input, and whether training diverged."
                )
            try:
                chosen, scores = self._reconciled(alone, stated)
            except Contradiction as error:
                raise ValueError(error.describe([ids[row] for row in rows])) from None
            for n, row in enumerate(rows.tolist()):
                label = separator.join(self.names[chosen[n]]) or self.none or ""
                yield row, "" if refused[n] else label, scores[n]

    def _refused(self, outputs: Any) -> np.ndarray:
        none = np.zeros(len(outputs["score"]), bool)
        refused = np.asarray(outputs["abstain"]) if self._abstain else none
        self.counts["refused"] += int(refused.sum())
        return refused

    def _reconciled(self, alone: np.ndarray, stated: Relations) -> tuple[Any, Any]:
        """Returns a mask of the rows' labels and their scores, and adds to `counts`."""
        kind = MULTI_LABEL if self.multi_label else SINGLE_LABEL
        together, answers, found = reconcile_exactly(alone, stated, kind)
        among, graph = found.relations if found else stated, stated.label_graph
        before = chosen_labels(alone, self.multi_label, not self.none, graph=graph)
        after = chosen_labels(together, self.multi_label, False)
        if self.multi_label and not self.none:
            after = _choose_several(together, answers.rules, among.classes, graph)
        self.counts["left out"] += int((~found.kept).sum()) if found else 0
        for name, chosen in {"before": before, "after": after}.items():
            breaks = count_breaks(chosen.astype("float32"), among, kind, 0).values()
            self.counts[name] += sum(one.broken for one in breaks)
        self.counts["rules"] += sum(one.checked for one in breaks)
        return after, confidence(together, after)

    def _separator(self) -> str:
        """Reads what a multi-label classifier joins labels with, from its graph."""
        operations = self.saved_model.serve.concrete_functions[0].graph.get_operations()
        joins = [op for op in operations if op.type == "UnsortedSegmentJoin"]
        return str(joins[-1].get_attr("separator").decode())

    def _serve(self, inputs: np.ndarray, rows: np.ndarray) -> Iterator[Any]:
        for start in range(0, len(rows), SERVED_ROWS):
            batch = rows[start : start + SERVED_ROWS]
            try:
                yield self.saved_model.serve(tf.constant(inputs[batch]))
            except tf.errors.OpError as error:
                raise ValueError(
                    f"The encoder fails on the data rows {batch[0] + 1} to "
                    f"{batch[-1] + 1}: {error.message.strip()[-200:]} If it makes no "
                    "tokens of them, give its TextVectorization an "
                    "output_sequence_length."
                ) from None


def _choose_several(
    probabilities: np.ndarray, stated: Rules, classes: np.ndarray, graph: Any = None
) -> np.ndarray:
    """Chooses the labels above one half, or else the best that breaks no rule.

    Those above one half must obey the rules, and the rows of a class must be equal.
    """
    values = probabilities[np.unique(classes, return_index=True)[1]]
    stated = stated.renumber(classes)
    chosen, untried = chosen_labels(values, True, False), values.copy()

    def broken() -> Rules:
        own = graph.breaks(chosen) if graph else ()
        return Rules.join([stated[stated.excess(chosen) > 0], *own])

    while len(empty := np.flatnonzero(~chosen.any(1) & (untried >= 0).any(1))):
        new = np.zeros_like(chosen)
        new[empty] = untried[empty] == untried[empty].max(axis=1, keepdims=True)
        untried[new] = -1
        chosen |= new
        # Taking one label back can break an entailment that led to it.
        while rules := broken():
            cells = rules.rows, rules.labels
            # Of two new labels that exclude each other, the less probable gives way.
            first, second = new[cells].T
            is_weaker = np.greater_equal(*values[cells].T)
            side = rules.excludes & second & (is_weaker | ~first)
            place = np.arange(len(rules)), side.astype(int)
            chosen[rules.rows[place], rules.labels[place]] = False
    return chosen[classes]
