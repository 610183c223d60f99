"""Shows a model's broken rules and its embeddings in TensorBoard."""

import os
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import tree
from tensorboard.plugins import projector

from keras_constraints.auditing import audit
from keras_constraints.data import arrays
from keras_constraints.models.constrained_model import ConstrainedModel
from keras_constraints.relations import validation
from keras_constraints.relations.relations import EQUIVALENT, Relations

_BATCH_SIZE, _MAX_TEXT_LENGTH = 512, 200


class AuditLogger(keras.callbacks.Callback):
    """Logs the rules that a `ConstrainedModel`'s answers break, after each epoch.

    TensorBoard shows the counts, alone and reconciled, under "answers", and the worst
    cases as text.

    Args:
        log_dir: The folder that TensorBoard is started on.
        x: The rows to answer, in any form that `fit` takes; usually held-out ones.
        relations: The relations among those rows.
        max_rows: Beyond this many rows, a sample of linked rows is used.
    """

    writes_files = True

    def __init__(
        self,
        log_dir: str | os.PathLike[str],
        x: Any,
        relations: Relations,
        *,
        max_rows: int = 5000,
    ) -> None:
        super().__init__()
        inputs = audit.all_inputs(x, relations)
        self._folder = Path(log_dir, "validation")
        self._rows = whole_groups(relations.components(), max_rows)
        self._inputs = arrays.select(inputs, self._rows)
        self._relations = relations.subset(self._rows)
        self._writer: Any = None

    def on_train_begin(self, logs: Any = None) -> None:
        self._student: Any = getattr(self.model, "student", self.model)
        if not isinstance(self._student, ConstrainedModel):
            raise TypeError(
                "`AuditLogger` is for a `ConstrainedModel`. Wrap the model with "
                "`ConstrainedModel.from_model`, or call `audit` after training."
            )

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        given = self._student, self._inputs, self._relations
        if not (found := audit.broken_rules(*given, _BATCH_SIZE)):
            return
        self._writer = self._writer or tf.summary.create_file_writer(str(self._folder))
        lines = [
            f"    {name}, off by {size:.3g}: {' / '.join(map(self._describe, rows))}"
            for name, broken in found.items()
            for rows, size in broken.worst
        ]
        with self._writer.as_default(epoch):
            for how in ("alone", "reconciled"):
                total = sum(getattr(broken, how) for broken in found.values())
                tf.summary.scalar(f"answers/broken_rules_{how}", total)
            # Indented lines are shown as they are, and never as Markdown.
            tf.summary.text("answers/worst", "\n".join(lines) or "No rule is broken.")
        self._writer.flush()

    def on_train_end(self, logs: Any = None) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None

    def _describe(self, row: int) -> str:
        name = f"row {self._rows[row]}"
        for leaf in tree.flatten(self._inputs):
            if leaf.dtype == object:
                text = tf.compat.as_text(leaf[row : row + 1].flat[0])
                return f"{name} {text[:_MAX_TEXT_LENGTH]!r}"
        return name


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

    writes_files = True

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
        self._inputs = arrays.select(audit.all_inputs(x, relations), rows)
        groups = np.where(relations.covered(EQUIVALENT), relations.classes, -1)[rows]
        named = [group if group >= 0 else "none" for group in groups]
        self._columns = {"row": rows, "group": named}
        if labels is not None:
            validation.check_length("labels", labels, relations.num_rows)
            self._columns["label"] = np.asarray(labels, object)[rows]
        if texts := [x for x in tree.flatten(self._inputs) if x.dtype == object]:
            self._columns["text"] = texts[0][:].reshape(len(rows), -1)[:, 0]
        self._written: list[str] = []

    def on_train_end(self, logs: Any = None) -> None:
        trained = getattr(self.model, "student", self.model)
        name = "phase_1" if trained is self.model else "phase_2"
        model = audit.as_constrained(trained, self._layer)
        inputs = model.batch_runner.split(self._inputs)[0]
        embeddings = audit.embed(model, inputs, _BATCH_SIZE)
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
    """Draws up to `max_rows` rows, class by class so that partners stay together."""
    ranks = np.random.default_rng(0).permutation(classes.max() + 1)[classes]
    return np.sort(np.argsort(ranks, kind="stable")[:max_rows])


def _cell(value: Any) -> str:
    """Removes tabs and line breaks, as the projector's TSV has no quoting."""
    text = value.decode("utf-8", "replace") if isinstance(value, bytes) else str(value)
    return " ".join(text.split())
