"""Measures how far a model respects relations, on any rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_constraints import keras_internals
from keras_constraints.auditing.rules import NUM_WORST, BrokenRules, count_broken_rules
from keras_constraints.data import arrays
from keras_constraints.data.source import ModelInputs
from keras_constraints.data.training_data import open_source
from keras_constraints.layers.constraint import Constraint
from keras_constraints.layers.entailment import Entailment
from keras_constraints.layers.equivalence import Equivalence
from keras_constraints.layers.label_rules import LabelRules
from keras_constraints.layers.violations import violations
from keras_constraints.models.constrained_model import ConstrainedModel
from keras_constraints.models.outputs import Output, with_label_rules
from keras_constraints.models.splitting import last_hidden_layer
from keras_constraints.relations import graphs
from keras_constraints.relations.relations import (
    ENTAILS,
    EQUIVALENT,
    OPERATIONS,
    Relations,
)

COLLAPSED_BELOW = 1e-3
_COLLAPSED = "The embeddings have collapsed to a point, which satisfies anything."
# What a violation measures, in words that cannot be taken for a share of answers.
_DISTANCES = {
    EQUIVALENT: "embeddings are {:.3g} of their length apart on average",
    ENTAILS: "a conclusion's norm exceeds its premise's by {:.3g} of theirs on average",
    OPERATIONS: "a row is on the wrong side of {:.3g} half-spaces on average",
}


@dataclass(frozen=True)
class Finding:
    """Tells how far one relation holds between embeddings.

    Attributes:
        count: The pairs measured, or for operations, the rows.
        violation_rate: The share of them beyond the constraint's tolerance.
        mean_violation: Their mean `Constraint.violation`.
        max_violation: The largest one.
        agreement: The share of pairs with the same prediction, given the first
            row's side inputs. None for operations.
        worst: The worst offenders, as (rows, violation).
    """

    count: int
    violation_rate: float
    mean_violation: float
    max_violation: float
    agreement: float | None
    worst: list[tuple[tuple[int, ...], float]]


@dataclass(frozen=True)
class Audit:
    """Holds what `audit` found. Print it, or index it by relation: `["entails"]`.

    Attributes:
        findings: A `Finding` for each relation measured on the embeddings.
        spread: The root mean square distance of the embeddings from their mean.
        within_class_share: The share of the embeddings' variance that lies within
            equivalence classes. Shrinking or shifting them cannot lower it.
        notes: Relations that could not be measured, and signs of collapse.
        rules: `BrokenRules` for each kind of rule that applies to the answers.
    """

    findings: dict[str, Finding]
    spread: float
    within_class_share: float | None
    notes: list[str]
    rules: dict[str, BrokenRules] = field(default_factory=dict)

    def __getitem__(self, relation: str) -> Finding:
        return self.findings[relation]

    def __str__(self) -> str:
        lines = ["Rules that the answers break:"] if self.rules else []
        for name, broken in self.rules.items():
            lines.append(f"  {name}: {broken}")
            lines += [f"    rows {r}: off by {by:.3g}" for r, by in broken.worst[:3]]
        lines.append("Embeddings:")
        for name, found in self.findings.items():
            distance = _DISTANCES.get(name, "the violation is {:.3g} on average")
            cases = "rows" if name == OPERATIONS else "pairs"
            mean = distance.format(found.mean_violation)
            lines.append(f"  {name}, {found.count:,} {cases}: {mean}")
            if name == EQUIVALENT:
                lines.append(f"    {found.agreement:.1%} of the pairs get one answer")
            lines += [f"    rows {rows}: {size:.3g}" for rows, size in found.worst[:3]]
        if self.within_class_share is not None:
            lines.append(f"  variance within classes: {self.within_class_share:.2%}")
        return "\n".join([*lines, f"  spread: {self.spread:.3g}", *self.notes])


def audit(
    model: keras.Model,
    x: Any,
    relations: Any,
    *,
    layer: str | None = None,
    decide: Callable[[Any], np.ndarray] | None = None,
    batch_size: int = 512,
) -> Audit:
    """Counts the rules that the answers break, and measures the embeddings.

    Args:
        model: A `ConstrainedModel`, or any functional model.
        x: The rows, in any form that `fit` takes; usually held-out ones.
        relations: The `Relations` among those rows, or a `LabelRules` for them all.
        layer: In a plain model, the name of the layer that gives the embedding.
            By default, the one that feeds the last layer with weights.
        decide: Turns a batch of outputs into the predictions to compare. By
            default the largest column wins, and a single column is rounded, or
            if the compiled loss takes logits, compared with 0.
        batch_size: The number of rows run at a time.
    """
    model = as_constrained(model, layer)
    choose: Callable[[Any], Any] = decide or partial(_decide, model)
    if isinstance(relations, LabelRules):
        count = arrays.count_rows(x=arrays.as_arrays(x))
        relations = Relations(count, label_rules=relations)
    x = all_inputs(x, relations)
    own, side = model.batch_runner.split(x)
    embeddings = embed(model, own, batch_size)
    rules = broken_rules(model, x, relations, batch_size, embeddings)
    relations = relations.all_certain()

    def predictions(rows: np.ndarray, side_rows: np.ndarray) -> list[np.ndarray]:
        given = embeddings[rows], arrays.take(side, side_rows)
        decided = tree.flatten(choose(model.batch_runner.outputs(*given)))
        return [np.reshape(part, (len(rows), -1)) for part in decided]

    def agreement(pairs: np.ndarray) -> float:
        same, known = [], None
        if not tree.flatten(side):
            # Each row then has one answer, however many pairs it is in.
            rows, pairs = graphs.compact(pairs)
            parts = (predictions(r, r) for r in arrays.in_batches(rows, batch_size))
            known = [np.concatenate(part) for part in zip(*parts, strict=True)]
        for chunk in arrays.in_batches(pairs, batch_size):
            if known:
                own, other = (arrays.take(known, ends) for ends in chunk.T)
            else:
                firsts, places = np.unique(chunk[:, 0], return_inverse=True)
                own = arrays.take(predictions(firsts, firsts), places)
                other = predictions(chunk[:, 1], chunk[:, 0])
            both = zip(own, other, strict=True)
            same.append(np.all([(a == b).all(axis=1) for a, b in both], axis=0))
        return float(np.concatenate(same).mean())

    findings, notes = {}, []
    for relation in relations.kinds():
        if (judge := _judge(model, relation)) is None:
            reason = "the model has no trained layer for it"
            notes.append(f"{relation}: not measured; {reason}")
            continue
        cases, sizes = violations(judge, relations, embeddings.__getitem__)
        worst = np.argsort(-sizes, kind="stable")[:NUM_WORST]
        worst = worst[sizes[worst] > judge.tolerance]
        rate = float((sizes > judge.tolerance).mean())
        mean, largest = float(sizes.mean()), float(sizes.max())
        agreed = None if relation == OPERATIONS else agreement(cases)
        offenders = [(tuple(cases[i].tolist()), float(sizes[i])) for i in worst]
        findings[relation] = Finding(len(cases), rate, mean, largest, agreed, offenders)
    spread = float(np.sqrt(embeddings.var(axis=0, dtype="float64").sum()))
    if spread <= COLLAPSED_BELOW * np.linalg.norm(embeddings, axis=1).mean():
        notes.append(_COLLAPSED)
    share = _within_class_share(embeddings, relations)
    return Audit(findings, spread, share, notes, rules)


def broken_rules(
    model: ConstrainedModel,
    x: Any,
    relations: Relations,
    batch_size: int,
    embeddings: np.ndarray | None = None,
) -> dict[str, BrokenRules]:
    """Counts broken rules, if the model has one output of shape (rows, columns)."""
    answer = model.batch_runner.answerer(x, batch_size, embeddings)
    has_side = bool(model.input_layout.side)
    relations = with_label_rules(relations, model.head)
    return count_broken_rules(answer, relations, has_side) if answer else {}


def as_constrained(model: keras.Model, layer: str | None) -> ConstrainedModel:
    if not isinstance(model, ConstrainedModel):
        wrapper = ConstrainedModel.from_model(model, layer or last_hidden_layer(model))
        if given := keras_internals.compile_arguments(model):
            # The loss tells what kind of answer an output is.
            wrapper.compile(None, given["loss"], given["loss_weights"])
        return wrapper
    if layer is not None:
        raise ValueError("A ConstrainedModel knows its embedding. Leave `layer` out.")
    return model


def embed(model: ConstrainedModel, inputs: Any, batch_size: int) -> np.ndarray:
    return np.concatenate([*model.batch_runner.embeddings(inputs, batch_size)])


def all_inputs(x: Any, relations: Relations) -> Any:
    """Returns every row's whole input, side inputs included, as arrays."""
    return open_source(x, relations, ModelInputs()).encoder_inputs


def _judge(model: ConstrainedModel, relation: str) -> Constraint | None:
    for layer in model.constraints:
        if layer.relation == relation and (layer.built or relation != OPERATIONS):
            return layer
    default = {EQUIVALENT: Equivalence, ENTAILS: Entailment}.get(relation)
    return default() if default else None


def _decide(model: ConstrainedModel, outputs: Any) -> list[Any]:
    def of(output: np.ndarray, described: Output) -> np.ndarray:
        if output.ndim > 1 and output.shape[-1] > 1:
            return output.argmax(axis=-1)
        return output > 0 if described.from_logits else np.rint(output)

    return list(map(of, tree.flatten(outputs), model.describe_outputs(outputs)))


def _within_class_share(embeddings: np.ndarray, relations: Relations) -> float | None:
    grouped = relations.covered(EQUIVALENT)
    classes = np.unique(relations.classes[grouped], return_inverse=True)[1]
    total = grouped.any() and embeddings.var(axis=0, ddof=1, dtype="float64").sum()
    if not total:
        return None
    vectors = embeddings[grouped].astype("float64")
    errors = vectors - graphs.class_means(vectors, classes)[classes]
    return float(np.square(errors).sum() / (len(classes) - classes.max() - 1) / total)
