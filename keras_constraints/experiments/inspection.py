"""What a report shows of a model's answers and embeddings, as JSON values."""

import dataclasses
from typing import Any

import numpy as np
from sklearn.manifold import TSNE

from keras_constraints.auditing.audit import audit, embed
from keras_constraints.auditing.callbacks import whole_groups
from keras_constraints.data import arrays
from keras_constraints.experiments.learners import Learner
from keras_constraints.experiments.outputs_file import ScratchArray
from keras_constraints.experiments.scoring import DECISIONS, MAX_TEXT_LENGTH
from keras_constraints.experiments.task import Split
from keras_constraints.relations import graphs
from keras_constraints.solvers.answers import BATCH_VALUES
from keras_constraints.solvers.reconciling import reconcile_noisy

AUDITED_ROWS, MAP_ROWS, MAP_ROWS_PER_GROUP = 10_000, 400, 5


def audit_split(learner: Learner, split: Split) -> dict[str, Any]:
    """Audits the split, or if it is large, a sample of whole components."""
    task, relations = learner.task, split.relations
    rows = whole_groups(relations.components(), AUDITED_ROWS)
    found = audit(
        learner.model,
        arrays.select(arrays.as_arrays(split.x), rows),
        relations.subset(rows),
        decide=task.decide or DECISIONS[learner.decision],
        batch_size=task.prediction_batch_size,
    )
    result = dataclasses.asdict(found)
    for finding in [*result["findings"].values(), *result["rules"].values()]:
        finding["worst"] = [
            {"rows": [_describe(split, rows[i]) for i in case], "violation": size}
            for case, size in finding["worst"]
        ]
    return result


def reconciled(learner: Learner, outputs: ScratchArray, split: Split) -> ScratchArray:
    """Returns the nearest outputs that obey the split's rules."""
    sample, folder = outputs[:1], outputs.folder
    output = learner.model.describe_outputs(sample)[0]
    result = ScratchArray(outputs.shape, outputs.dtype, folder, outputs.decision)
    for rows, among in split.relations.in_batches(BATCH_VALUES // sample.size + 1):
        result[rows] = output.reconciled(outputs[rows], among, reconcile_noisy)
    return result


def embedding_map(learner: Learner, split: Split) -> dict[str, Any]:
    """Returns t-SNE points of a few rows from each of many groups, and their lines."""
    model, classes = learner.model, split.relations.classes
    order = np.argsort(classes, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    few = order[ranks < MAP_ROWS_PER_GROUP]
    grouped = few[np.bincount(classes)[classes[few]] > 1]
    few = grouped if len(grouped) >= MAP_ROWS else few
    rows = few[whole_groups(classes[few], MAP_ROWS)]
    inputs = model.model_inputs().encoder_input(arrays.as_arrays(split.x))
    embeddings = embed(model, arrays.select(inputs, rows), MAP_ROWS)
    if len(rows) < MAP_ROWS_PER_GROUP or not np.ptp(embeddings, axis=0).any():
        return {"points": [], "lines": []}
    start = "pca" if embeddings.shape[1] > 1 else "random"
    perplexity = min(30, len(rows) / 4)
    layout = TSNE(perplexity=perplexity, init=start, max_iter=400, random_state=0)
    lines = graphs.distinct_pairs(graphs.star_pairs(classes[rows]))
    points = layout.fit_transform(embeddings).astype(float).round(2)
    return {"points": points.tolist(), "lines": lines.tolist()}


def _describe(split: Split, row: int) -> str:
    if split.texts is None:
        return f"row {row if split.ids is None else split.ids[row]}"
    name = "" if split.ids is None else f"{split.ids[row]}: "
    return (name + split.texts[row])[:MAX_TEXT_LENGTH]
