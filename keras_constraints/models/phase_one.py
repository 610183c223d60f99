"""Runs the paper's phase 1: training with the constraints' penalties and projections.

`PhaseOne` decides which rows it trains on, in what batches and on what schedule, and
`loss_and_logs` is its step.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from keras_constraints.backend.tensors import as_tensors, text_as_tensors
from keras_constraints.data import arrays, batches
from keras_constraints.data.partner_feed import PartnerFeed
from keras_constraints.data.training_data import is_dataset
from keras_constraints.models import automatic_weights, pair_losses, teacher
from keras_constraints.models.phase import CountTraining, Phase, describe_objective
from keras_constraints.models.step import Answered, Step
from keras_constraints.relations.relations import ENTAILS, EQUIVALENT, check_relations
from keras_constraints.relations.sampling import count_unreached
from keras_constraints.solvers.answers import REGRESSION

ALL, PAPER = "all", "paper"
# The labels alone train for about so many steps, and then the warm-up takes so many.
DELAY_STEPS, WARMUP_STEPS = 150, 850
# The longest wait for a model to settle, if the unlabelled rows are foreign to it.
MAX_DELAY_STEPS = 800
# If labels reach more of the rows, early teaching locks in errors on the few others.
MAX_LABELLED_SHARE = 0.75


class PhaseOne(Phase):
    """Runs one call of `ConstrainedModel.fit`."""

    def run(self, stock_fit: Callable[..., Any]) -> keras.callbacks.History:
        """Trains on the library's batches, or by Keras's own `fit` if that will do."""
        args = self.args
        if args.sampling not in (ALL, PAPER):
            raise ValueError(
                f'`sampling` must be "all" or "paper". Received: {args.sampling!r}'
            )
        self.callbacks.insert(0, CountTraining(self))
        if not self._needs_feed():
            self.validate_on(args.validation_data, args.batch_size)
            given = self.pick("y", "sample_weight", "class_weight", "shuffle")
            given |= self.pick("batch_size", "steps_per_epoch", "validation_split")
            given["callbacks"] = self.loop_callbacks(args.x)
            return stock_fit(text_as_tensors(args.x), **given, **self.loop)
        self.open_data(bool(args.shuffle))
        certain = self.data.relations.classes
        self.prepare()
        settings = self.pick("augment", "views", "sampling")
        self.agree_on(describe_objective(self.model) | settings)
        return self.train(self.model, self._plan_batches(certain))

    def _needs_feed(self) -> bool:
        args, x, relations = self.args, self.args.x, self.args.relations
        if relations is not None:
            check_relations(relations)
        # Keras's own shuffling can be neither resumed nor repeated on another worker.
        is_stream = is_dataset(x) or isinstance(x, Iterator)
        repeats = self.checkpoint or (self.workers.has_peers and not is_stream)
        orders = args.labelled, args.seed, args.batch_by
        ordered = repeats or any(argument is not None for argument in orders)
        is_bare = relations is None and args.labelled is None and args.views is None
        if ordered and is_bare and is_dataset(x):
            raise ValueError(
                "`seed`, `batch_by` and `Checkpoint` need numbered rows, and a dataset "
                "has none. Pass `relations=Relations(num_rows)`, or arrays."
            )
        is_related = relations and (is_dataset(x) or relations.all_certain().kinds())
        has_classes = self.model.model_inputs().has_classes
        lacks_labels = arrays.lacks_labels(args.y, has_classes)
        is_asked = ordered or args.views or is_related
        return bool(is_asked or arrays.is_lazy(x) or lacks_labels)

    def _plan_batches(self, certain: np.ndarray) -> PartnerFeed:
        """Chooses the rows and their partners. Labels spread in the `certain` classes.

        If relations reach rows that no label does, a batch has two parts: rows with a
        label for the task loss, and the next of all rows, with their partners.
        """
        model, data, plan, args = self.model, self.data, self.plan, self.args
        relations, known = data.relations, data.labelled
        has_side = model.input_layout.side
        x, y, *_ = *data.source.sample(), None
        outputs = model(as_tensors(x))
        described = model.describe_outputs(outputs)
        is_regression = all(output.kind == REGRESSION for output in described)
        if args.sampling == PAPER:
            has_two_parts = False
        elif has_side:
            # A label holds for its own side inputs only, so it goes by way of partners.
            has_two_parts = bool(self.view) or count_unreached(relations, known) > 0
        else:
            known = data.spread_labels(certain)
            components = relations.components()
            related = np.bincount(components)[components] > 1
            for layer in self.active:
                related |= relations.covered(layer.relation)
            is_ordered = is_regression and ENTAILS in relations.kinds()
            has_two_parts = bool(self.view) or is_ordered or related[~known].any()

        plan.visited = known | has_two_parts
        if args.sampling == ALL and not (plan.visited.all() or plan.steps_per_epoch):
            plan.batch_size = data.source.epochs(plan).batch_size
            plan.steps_per_epoch = math.ceil(len(known) / plan.batch_size)
        drawn = [EQUIVALENT] if has_two_parts or model.agreement_weight else []
        if has_two_parts:
            drawn += [ENTAILS] * is_regression
            can_teach = not has_side and teacher.can_teach(described, outputs, y)
            can_teach = can_teach and described[0].has_one_class(outputs)
            self._schedule_second_part(known, is_regression, can_teach)
        rows = known if has_two_parts else None
        feed = self.make_feed(also_draw=drawn, task_rows=rows, augment=args.augment)
        is_used = self.active or drawn or args.augment or (known != data.labelled).any()
        if model.constraints and relations.kinds() and not is_used:
            warnings.warn(
                f"No constraint reads any of {relations!r}, so they have no effect. "
                "Add the matching constraint.",
                stacklevel=4,
            )
        if feed.epochs.batch_size == 1 and any(c.is_automatic for c in self.active):
            warnings.warn(
                "An automatic weight compares the rows of a batch, so with one row it "
                "is 0. Use larger batches, or pass `weight=`.",
                stacklevel=4,
            )
        return feed

    def _schedule_second_part(
        self, known: np.ndarray, is_regression: bool, can_teach: bool
    ) -> None:
        """Decides when the rows outside the mask `known` count, and are taught."""
        steps, epochs = self.data.source.epochs(self.plan).steps, self.args.epochs
        # Without decisions of its own to lock in, a model needs no gentle start.
        is_supervised = known.mean() >= MAX_LABELLED_SHARE and not self.view
        is_abrupt = is_regression or is_supervised
        schedule = (0, 1) if is_abrupt else _schedule(steps, epochs)
        self.add_constant(batches.SCHEDULE, schedule)
        self.add_constant(batches.UNLABELLED, 1 - known.mean())
        if is_supervised:
            self.extras[batches.IN_BOTH_PARTS] = known[:, None]
        # Teaching begins with an epoch, once the model has learned something.
        elif can_teach and (epochs > 1 or self.model.training_count.steps):
            delays = schedule[0], min(MAX_DELAY_STEPS, steps * (epochs // 2))
            teacher.EarlyTeacher(self, known, delays)


def loss_and_logs(model: Any, data: Any) -> tuple[Step, Any, dict[str, Any]]:
    """Runs a step of phase 1 but for its gradient. Returns it, its loss and logs."""
    batch, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    if has_two_parts := batches.RELATED in batch:
        batch = batch | pair_losses.schedule(batch, model.optimizer)
    outputs, step = model(batch, training=True, detailed=True)
    answered = Answered(batch[batches.INPUTS], y, outputs, sample_weight)
    loss, added = step.task_loss(answered), step.agreement()
    if has_two_parts or step.unweighted:
        blind = automatic_weights.weigh_penalties(step, answered)
        added = pair_losses.output_terms(step, blind, added) if has_two_parts else added
    return step, step.finish(loss, added), model.compute_metrics(*answered)


def _schedule(steps_per_epoch: int, epochs: int) -> tuple[float, float]:
    """Returns the steps of the delay and of the warm-up, which a short run shortens."""
    total = steps_per_epoch * epochs
    delay = min(DELAY_STEPS, total / 8)
    if epochs > 1:
        # Rows are taught between epochs.
        delay = max(round(delay / steps_per_epoch), 1) * steps_per_epoch
    return delay, max(min(WARMUP_STEPS, (total - delay) * 2 / 3), 1)
