"""Scores outputs against labels, and finds where a model goes wrong."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_constraints.experiments.outputs_file import ScratchArray
from keras_constraints.experiments.task import Split, Task
from keras_constraints.lazy import in_slices, row_slices

MAX_CLASSES, MAX_CONFUSIONS, MAX_ERRORS = 100, 10, 20
MAX_TEXT_LENGTH, SCORE_BINS, ANSWERED_STEPS = 300, 10, 20
# The ways from outputs to predictions, by the names that `outputs.npz` records.
DECISIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "argmax": lambda outputs: outputs.argmax(-1),
    "probability": lambda outputs: outputs > 0.5,
    "logit": lambda outputs: outputs > 0,
    "round": np.rint,
}


def right_rows(task: Task, outputs: ScratchArray, split: Split) -> np.ndarray:
    """Returns 1 or 0 for each labelled row."""

    def right(rows: np.ndarray) -> np.ndarray:
        y = split.y[rows]
        if task.correct:
            return task.correct(outputs[rows], y)
        said = predictions(task, outputs[rows], outputs.decision)
        same = said.reshape(len(y), -1) == as_predicted(y, said).reshape(len(y), -1)
        return same.all(axis=1)

    rows = split.scored
    slices = row_slices((len(rows), *outputs.shape[1:]))
    return np.concatenate([np.asarray(right(rows[some]), float) for some in slices])


def predictions(task: Task, outputs: np.ndarray, decision: str) -> np.ndarray:
    return np.asarray((task.decide or DECISIONS[decision])(outputs))


def as_predicted(y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Gives one-hot, soft and ±1 labels the form of the predictions."""
    if y.size > predicted.size:
        return y.argmax(-1)
    # A label of exactly one half is neither yes nor no.
    return np.where(y == 0.5, y, y > 0.5) if predicted.dtype == bool else y


def score(task: Task, outputs: ScratchArray, split: Split) -> dict[str, float | None]:
    right = right_rows(task, outputs, split)
    figures: dict[str, float | None] = {"accuracy": float(right.mean())}
    for name, mask in split.subsets.items():
        part = right[mask[split.scored]]
        figures[f"accuracy_{name}"] = float(part.mean()) if len(part) else None
    return figures | (task.measure(outputs.mapped(), split) if task.measure else {})


def reliability(task: Task, outputs: ScratchArray, split: Split) -> dict[str, Any]:
    """Returns the accuracy in each bin of scores, and among the surest rows."""
    assert task.confidence
    sure = np.concatenate([*map(task.confidence, in_slices(outputs, split.scored))])
    right = right_rows(task, outputs, split)
    bins = (sure * SCORE_BINS).astype(int).clip(max=SCORE_BINS - 1)
    rows = np.bincount(bins)
    scores, hits = (np.bincount(bins, values)[rows > 0] for values in (sure, right))
    counts = np.unique(np.ceil(np.linspace(0, len(sure), ANSWERED_STEPS + 1)[1:]))
    surest = right[np.argsort(-sure, kind="stable")].cumsum()[counts.astype(int) - 1]
    return {
        "calibration_error": float(abs(scores - hits).sum() / len(sure)),
        "bins": np.c_[scores / rows[rows > 0], hits / rows[rows > 0]].tolist(),
        "bin_rows": rows[rows > 0].tolist(),
        "answered": np.c_[counts / len(sure), surest / counts].tolist(),
    }


def find_mistakes(task: Task, split: Split, outputs: ScratchArray) -> dict[str, Any]:
    """Returns scores by class, the commonest confusions and the worst errors."""
    rows, sizes = split.scored, []
    true: list[tuple[str, ...]] = []
    said: list[tuple[str, ...]] = []
    has_classes = True  # Real-valued labels have none.
    for some in row_slices((len(rows), *outputs.shape[1:])):
        values, y = outputs[rows[some]], np.asarray(split.y[rows[some]])
        decided = predictions(task, values, outputs.decision)
        true += label_names(task, as_predicted(y, decided))
        said += label_names(task, decided)
        sizes.append(_error_sizes(values, y))
        has_classes &= y.size > len(y) or y.dtype.kind != "f" or not (y % 1).any()
    wrong = np.flatnonzero(right_rows(task, outputs, split) < 1)
    worst = wrong[np.argsort(-np.concatenate(sizes)[wrong], kind="stable")[:MAX_ERRORS]]
    cases = []
    if len(worst):
        decided = predictions(task, outputs[rows[worst]], outputs.decision)
        cases = describe_rows(task, split, rows[worst], decided)
    confusions = Counter((true[row], said[row]) for row in wrong if has_classes)
    return {
        "classes": _by_class(true, said) if has_classes else [],
        "confusions": [
            {"label": ", ".join(label), "prediction": ", ".join(answer), "rows": count}
            for (label, answer), count in confusions.most_common(MAX_CONFUSIONS)
        ],
        "worst": cases,
    }


def describe_rows(
    task: Task, split: Split, rows: np.ndarray, decided: np.ndarray
) -> list[dict[str, str]]:
    """Returns each row's id, text, label (empty if it has none) and prediction."""
    labelled, y = np.isin(rows, split.scored), np.asarray(split.y[rows])
    labels = iter(label_names(task, as_predicted(y[labelled], decided[labelled])))
    said = label_names(task, decided)
    return [
        {
            "id": str(row if split.ids is None else split.ids[row]),
            "text": "" if split.texts is None else split.texts[row][:MAX_TEXT_LENGTH],
            "label": ", ".join(next(labels)) if known else "",
            "prediction": ", ".join(prediction),
        }
        for row, known, prediction in zip(rows, labelled, said, strict=True)
    ]


def label_names(task: Task, labels: np.ndarray) -> list[tuple[str, ...]]:
    """Names each row's labels, given as one value or as a 1 in their columns."""
    names = task.label_names

    def name(value: Any) -> str:
        if isinstance(value, str | bytes):
            return value if isinstance(value, str) else value.decode(errors="replace")
        if names is None:
            return f"{value + 0:g}"
        return names[int(value)] if 0 <= value < len(names) else "other"

    if labels.size == len(labels):
        return [(name(value),) for value in labels.ravel().tolist()]
    return [
        tuple(map(name, np.flatnonzero(row > 0.5).tolist()))
        or ("other" if row.any() else "no label",)
        for row in labels
    ]


def shown_labels(task: Task, split: Split) -> Any:
    """Names each row's label for the projector, unless they have no short form."""
    if task.label_names is None and split.y.ndim > 1:
        return None
    labels = np.full(len(split.y), "none", object)
    parts = in_slices(split.y, split.scored)
    labels[split.scored] = [", ".join(n) for y in parts for n in label_names(task, y)]
    return labels


def _error_sizes(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    outputs, y = outputs.reshape(len(y), -1), y.reshape(len(y), -1)
    if y.dtype.kind not in "biuf":
        return outputs.max(axis=1)
    if y.shape == outputs.shape:
        return abs(outputs - y).max(axis=1)
    columns = y[:, :1].astype(int).clip(0, outputs.shape[1] - 1)
    return outputs.max(axis=1) - np.take_along_axis(outputs, columns, 1)[:, 0]


def _by_class(
    true: list[tuple[str, ...]], said: list[tuple[str, ...]]
) -> list[dict[str, Any]]:
    rows, answers = (Counter(n for row in side for n in row) for side in (true, said))
    hits = Counter(n for a, b in zip(true, said, strict=True) for n in a if n in b)
    f1 = {name: 2 * hits[name] / (n + answers[name]) for name, n in rows.items()}
    worst = sorted(rows.most_common(), key=lambda item: f1[item[0]])
    return [
        {
            "label": name,
            "rows": count,
            "precision": hits[name] / answers[name] if answers[name] else None,
            "recall": hits[name] / count,
            "f1": f1[name],
        }
        for name, count in worst[:MAX_CLASSES]
    ]
