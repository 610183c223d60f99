"""Shows in TensorBoard how many rules the answers break, epoch by epoch."""

import os
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from keras import tree

from keras_constraints import keras_internals
from keras_constraints.auditing.audit import all_inputs, broken_rules
from keras_constraints.auditing.projector import whole_groups
from keras_constraints.data import arrays
from keras_constraints.models.constrained_model import ConstrainedModel
from keras_constraints.relations.relations import Relations

_BATCH_SIZE, _MAX_TEXT_LENGTH = 512, 200


class AuditLogger(keras.callbacks.Callback):
    """After each epoch of a `ConstrainedModel`, logs the rules that its answers break.

    TensorBoard shows the counts, alone and reconciled, under "answers", and the worst
    cases as text.

    Args:
        log_dir: The folder that TensorBoard is started on.
        x: The rows to answer, in any form that `fit` takes; usually held-out ones.
        relations: The relations among those rows.
        max_rows: Beyond this many rows, a sample of linked rows is used.
    """

    _writes_files = True

    def __init__(
        self,
        log_dir: str | os.PathLike[str],
        x: Any,
        relations: Relations,
        *,
        max_rows: int = 5000,
    ) -> None:
        super().__init__()
        inputs = all_inputs(x, relations)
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
        compiled = keras_internals.compile_arguments(self._student)
        found = broken_rules(
            self._student, compiled, self._inputs, self._relations, _BATCH_SIZE
        )
        if not found:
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
