"""A table as a `Task`: its splits, its labels, and how it is trained."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

import keras_constraints as kc
from keras_constraints.core.lazy import SparseArray
from keras_constraints.experiments import Split, Task
from keras_constraints.tables import Table, split_rows
from keras_constraints.tables.splitting import training_labels
from keras_constraints.tables.table import TEST, TRAIN, VALIDATION

NAME = "table"
WEIGHT, EPOCHS = 0.1, 12
# As shares of the equivalence weight.
ENTAILMENT_SHARE, OPERATIONS_SHARE = 0.1, 0.1
LEARNING_RATE, OWN_ENCODER_LEARNING_RATE = 0.01, 0.002
MIN_STEPS_PER_EPOCH, MAX_STEPS_PER_EPOCH = 20, 1000
# Recipe 1 had no label smoothing, and taught no unlabelled rows.
RECIPE = 2


def table_task(
    table: Table,
    vectors: np.ndarray | None = None,
    encoder_path: Path | None = None,
    *,
    epochs: int = EPOCHS,
    learning_rate: float | None = None,
    separator: str = "|",
    columns: dict[str, str] | None = None,
    recipe: int = RECIPE,
) -> Task:
    """`vectors` replace the texts, and `encoder_path` the default encoder.

    A folder that was begun with an earlier `recipe` goes on with it.
    """
    rows = split_rows(table)
    names = training_labels(table, rows)
    x = np.array(table.texts, object) if vectors is None else vectors
    y, multi_label = _encode_labels(table, names), table.multi_label
    splits = {
        name: Split(
            x[some],
            y._select(some) if multi_label else y[some],
            table.relations_among(some, names),
            table.labelled[some],
            texts=[table.texts[row] for row in some],
            ids=[table.ids[row] for row in some],
        )
        for name, some in rows.items()
        if table.labelled[some].any()
    }
    rate = learning_rate or (
        OWN_ENCODER_LEARNING_RATE if encoder_path else LEARNING_RATE
    )
    batch_size = 32 if len(rows[TRAIN]) <= 32 * MAX_STEPS_PER_EPOCH else 128
    steps = np.clip(
        -(-len(rows[TRAIN]) // batch_size), MIN_STEPS_PER_EPOCH, MAX_STEPS_PER_EPOCH
    )

    def build() -> tuple[Any, Any]:
        from keras_constraints.text import encoders

        if encoder_path:
            encoder = encoders.saved_encoder(encoder_path, x)
        else:
            make = encoders.text_encoder if vectors is None else encoders.vector_encoder
            encoder = make(splits[TRAIN].x)
        return encoder, encoders.head(encoder.output.shape[1], len(names), multi_label)

    def compile_model(model: Any, steps: int) -> None:
        import keras

        from keras_constraints.text.optimizer import FusedAdam

        schedule = keras.optimizers.schedules.CosineDecay(rate, steps)
        if multi_label:
            loss, accuracy = "binary_crossentropy", kc.RoundedAccuracy()
        else:
            plain = keras.losses.SparseCategoricalCrossentropy
            loss = (kc.SmoothedCrossentropy if teaches else plain)(ignore_class=-1)
            accuracy = keras.metrics.SparseCategoricalAccuracy("accuracy")
        optimizer = (FusedAdam if recipe > 1 else keras.optimizers.Adam)(schedule)
        model.compile(optimizer, loss, metrics=[accuracy], jit_compile=False)

    def constraints(weight: float, project: bool) -> list[Any]:
        # The loss of several labels is their mean, so each one pulls that much less.
        weight /= len(names) if multi_label else 1
        return [
            kc.Equivalence(weight, project=project),
            kc.Entailment(ENTAILMENT_SHARE * weight, project=project),
            kc.Operations(OPERATIONS_SHARE * weight, project=project),
        ]

    def export(model: Any, folder: Path) -> None:
        from keras_constraints.text.serving import export_classifier

        export_classifier(
            model, folder / "saved_model", names, separator if multi_label else None
        )

    def measure(scores: np.ndarray, split: Split) -> dict[str, float | None]:
        if yes is None or multi_label:
            return {}
        said, true = (
            labels[split.scored] == names.index(yes)
            for labels in (scores.argmax(-1), split.y)
        )
        total = said.sum() + true.sum()
        return {"f1": float(2 * (said & true).sum() / total) if total else None}

    yes = table.find_yes(names, multi_label)
    # To tell which rows to believe, phase 2 needs a loss that keeps the model modest.
    teaches = recipe > 1 and not table.labelled[rows[TRAIN]].all()
    newer = {"recipe": recipe, "yes_label": table.yes_label} if recipe > 1 else {}
    return Task(
        name=NAME,
        train=splits[TRAIN],
        validation=splits[VALIDATION],
        test=splits.get(TEST),
        build=build,
        compile=compile_model,
        constraints=constraints,
        weight=WEIGHT,
        epochs=epochs,
        distill_epochs=max(epochs // (3 if teaches else 6), 1),
        distill_arguments={} if recipe > 1 else {"teach": False},
        batch_size=batch_size,
        steps_per_epoch=int(steps),
        prediction_batch_size=256,
        decide=_chosen_labels if multi_label else lambda scores: scores.argmax(-1),
        measure=measure,
        label_names=names,
        export=export,
        settings={
            "table": table.path.name,
            "columns": columns or {},
            "labels": names,
            "multi_label": multi_label,
            "vector_width": None if vectors is None else vectors.shape[1],
            "encoder": encoder_path and encoder_path.name,
            "learning_rate": rate,
            **newer,
            "inputs_sha256": _fingerprint(table, vectors, encoder_path),
        },
    )


def _encode_labels(table: Table, names: list[str]) -> Any:
    """A label that training never saw gets a value that no prediction can equal."""
    columns = {name: column for column, name in enumerate(names)}
    if not table.multi_label:
        return np.array(
            [columns.get(own[0], -1) if own else -1 for own in table.labels]
        )
    cells: dict[tuple[int, int], float] = {}
    for row, own in enumerate(table.labels):
        cells |= {(row, columns[name]): 1.0 for name in own if name in columns}
        if any(name not in columns for name in own):
            cells[row, 0] = 0.5
    places, shape = tuple(np.array([*cells]).T), (len(table), len(names))
    matrix = sparse.csr_array(([*cells.values()], places), shape, "float32")
    return SparseArray(matrix, "float16")


def _chosen_labels(scores: np.ndarray) -> np.ndarray:
    """Those above one half, and always the best: a labelled row has at least one."""
    return (scores > 0.5) | (scores == scores.max(axis=-1, keepdims=True))


def _fingerprint(table: Table, vectors: np.ndarray | None, encoder: Path | None) -> str:
    digest = hashlib.sha256(json.dumps([table.texts, table.operations]).encode())
    if vectors is not None:
        digest.update(vectors.data)
    if encoder and encoder.is_file():
        digest.update(encoder.read_bytes())
    return digest.hexdigest()
