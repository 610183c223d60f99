"""Feeds TensorBoard's embedding projector."""

import os
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import tree
from tensorboard.plugins import projector

from keras_constraints.auditing.audit import all_inputs, as_constrained, embed
from keras_constraints.data import arrays
from keras_constraints.models.distiller import Distiller
from keras_constraints.relations import validation
from keras_constraints.relations.relations import EQUIVALENT, Relations


class EmbeddingProjector(keras.callbacks.Callback):
    """Writes embeddings, labels and groups for TensorBoard at the end of each phase.

    Use one instance in both phases to compare them side by side.

    Args:
        log_dir: The folder that TensorBoard is started on.
        x: The rows to show, as arrays, or with `relations`, as a dataset.
        labels: A label per row.
        relations: Their equivalence classes become the column "group".
        max_rows: Beyond this many rows, a sample of whole groups is shown.
        layer: For a plain model, the layer that gives the embedding.
    """

    _writes_files = True

    def __init__(
        self,
        log_dir: str | os.PathLike[str],
        x: Any,
        labels: Any = None,
        relations: Relations | None = None,
        *,
        max_rows: int = 5000,
        layer: str | None = None,
    ) -> None:
        super().__init__()
        relations = relations or Relations(arrays.count_rows(x=arrays.as_arrays(x)))
        rows = whole_groups(relations.classes, max_rows)
        self._folder, self._layer = Path(log_dir), layer
        self._inputs = arrays.select(all_inputs(x, relations), rows)
        groups = np.where(relations.covered(EQUIVALENT), relations.classes, -1)[rows]
        named = [group if group >= 0 else "none" for group in groups]
        self._columns = {"row": rows, "group": named}
        if labels is not None:
            validation.check_length("labels", labels, relations.num_rows)
            self._columns["label"] = np.asarray(labels, object)[rows]
        texts = [leaf for leaf in tree.flatten(self._inputs) if leaf.dtype == object]
        if texts:
            self._columns["text"] = texts[0][:].reshape(len(rows), -1)[:, 0]
        self._written: list[str] = []

    def on_train_end(self, logs: Any = None) -> None:
        distilling = isinstance(self.model, Distiller)
        name = "phase_2" if distilling else "phase_1"
        trained = self.model.student if distilling else self.model
        model = as_constrained(trained, self._layer)
        embeddings = embed(model, model.model_inputs().encoder_input(self._inputs), 512)
        self._folder.mkdir(parents=True, exist_ok=True)
        np.savetxt(self._folder / f"{name}.tsv", embeddings, "%.6g", "\t")
        lines = [self._columns, *zip(*self._columns.values(), strict=True)]
        text = "".join("\t".join(map(_cell, line)) + "\n" for line in lines)
        (self._folder / "metadata.tsv").write_text(text, "utf-8")
        self._written = sorted({*self._written, name})
        config = projector.ProjectorConfig()
        for tensor in self._written:
            paths = {"tensor_path": f"{tensor}.tsv", "metadata_path": "metadata.tsv"}
            config.embeddings.add(tensor_name=tensor, **paths)
        projector.visualize_embeddings(os.fspath(self._folder), config)


def whole_groups(classes: np.ndarray, max_rows: int) -> np.ndarray:
    """Up to `max_rows` rows, drawn class by class so that partners stay together."""
    ranks = np.random.default_rng(0).permutation(classes.max() + 1)[classes]
    return np.sort(np.argsort(ranks, kind="stable")[:max_rows])


def _cell(value: Any) -> str:
    """A value without tabs and line breaks, as the projector's TSV has no quoting."""
    text = value.decode("utf-8", "replace") if isinstance(value, bytes) else str(value)
    return " ".join(text.split())
