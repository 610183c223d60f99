"""Joins prepared data, features and a recipe into a `Task`. It imports TensorFlow."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

import keras_constraints as kc
from gqa.features import FeatureStore
from gqa.network import objective, serving
from gqa.network.networks import NETWORKS
from gqa.outputs import warn
from gqa.photographs.backbone import Backbone
from gqa.preparation.prepared import UNSEEN, Prepared, Rows
from gqa.training import relations
from gqa.training.recipes import Recipe
from gqa.vocabulary import Regions, Vocabulary, write_vocabulary
from keras_constraints.experiments import MIN_COMPILED_STEPS, Split, Task, plan_blocks
from keras_constraints.storage import digest

_NAMES = {"gqa": "GQA", "vqa": "VQA", "table": "visual questions"}
# Features up to this size are read once and kept.
_CACHE_BYTES = 2**27
_OWN_ANSWER = "(BLIP's own answer)"


def make_task(
    data: Prepared,
    features: FeatureStore | None,
    recipe: Recipe,
    names: Sequence[str],
    fraction: float = 1.0,
    backbone: Backbone | None = None,
    automatic_weights: bool = False,
) -> Task:
    """Makes the task of training with the relations `names` on a share of the data.

    A smaller `fraction` gets as many steps as the whole, except on BLIP. With the
    features' `backbone`, the export takes pictures. With `automatic_weights`, a run's
    weight has no effect.
    """
    num_questions = data.splits["train"].labelled.sum()
    network, corrects_blip = NETWORKS[recipe.MODEL], recipe.MODEL == "blip"
    set_up = network.set_up
    if corrects_blip:
        set_up = partial(set_up, blip=backbone)
        kept = {n: relations.within_images(rows) for n, rows in data.splits.items()}
        data = replace(data, splits=kept)
    data = relations.choose_rows(data, names, fraction)
    train, regions = data.splits["train"], None
    if features:
        count = features.num_regions
        count = count if features.map_size else min(count, recipe.max_regions)
        regions = Regions(count, features.depth, features.map_size, features.backbone)
    images = _images(data, features, regions.count, corrects_blip) if regions else {}
    max_words = train.tokens.shape[1]
    known = Vocabulary(data.words, data.answers, max_words, regions, data.na_values)
    vocabulary, inputs, build, own, num_right = set_up(data, known, images, recipe)
    splits: dict[str, Any] = {}
    columns, scored = [*data.answers, *[_OWN_ANSWER] * corrects_blip], {}
    for name, rows in data.splits.items():
        codes: Any = len(data.answers)
        if own:
            rows, codes = relations.with_own_answers(rows, own[name], codes)
        scored[name] = rows, codes
        # Held-out rows are audited on every relation, trained with or not.
        kinds = names if name == "train" else relations.WEIGHTS
        stated = relations.make_relations(rows, kinds, data.operations)
        x, y = inputs[name], _targets(rows, len(columns))
        splits[name] = Split(x, y, stated, rows.labelled, _Texts(rows, data.words))
    num_questions = train.labelled.sum() if corrects_blip else num_questions
    least, size = recipe.least_steps(num_questions, num_right), recipe.batch_size
    steps = recipe.steps_per_epoch or max(math.ceil(num_questions / size), least)
    # XLA stalls or fails on Adadelta's sparse update of the word vectors.
    suits_xla, block = network.has_fast_form and recipe.optimizer != "adadelta", 1
    if suits_xla and steps * recipe.epochs >= MIN_COMPILED_STEPS:
        row_bytes = 4 * regions.count * regions.depth if regions else 1
        steps, block = plan_blocks(steps, size * row_bytes, round_up=True)
    rate = recipe.learning_rate or recipe.LEARNING_RATES[recipe.optimizer]
    if not (least or recipe.steps_per_epoch or recipe.learning_rate):
        rate = 0.0
        warn(
            f"BLIP is right on {num_right} of the {num_questions} training questions. "
            "So few labels would not improve it, and its answers are left as they are. "
            "Add labels, or to train anyway, pass --steps-per-epoch 10."
        )
    has_softmax, has_credits = network.has_softmax, train.credits is not None
    make_model = partial(objective.make_model, block)

    def constraints(weight: float, project: bool) -> list[Any]:
        scale = None if automatic_weights else weight
        return relations.make_constraints(names, scale, project)

    def compile_model(model: Any, total: int) -> None:
        options = recipe.adam_options(steps)
        optimizer = objective.make_optimizer(recipe.optimizer, rate, total, **options)
        objective.compile_model(model, optimizer, block, has_softmax, has_credits)

    def export(model: Any, folder: Path) -> None:
        write_vocabulary(folder, vocabulary)
        if backbone or not corrects_blip:
            serving.export(model, vocabulary, folder / "saved_model", backbone)

    def measure(outputs: np.ndarray, split: Split) -> dict[str, float | None]:
        is_test = split is splits["test"]
        rows, codes = scored["test" if is_test else "validation"]
        best = outputs.argmax(-1)
        best = np.where(best < len(data.answers), best, codes)
        return relations.measure(best, rows, split.relations, is_test)

    # Older folders record only the first digest. The second reads every image once.
    names_json = msgspec.json.encode([data.words, data.operations])
    first_region = features.read([data.images[train.images[0]]], 1) if features else b""
    source = images["train"].source if images else ()
    every_image = (source[row : row + 1] for row in range(len(source)))
    # Between sigmoids, the library averages its gap over answers; the loss sums.
    gap_weight = 1.0 if has_softmax else float(len(data.answers))
    agreement = gap_weight * recipe.AGREEMENT_GAIN
    return Task(
        name=_NAMES[data.source],
        **splits,
        build=build,
        make_model=make_model if network.has_fast_form else None,
        compile=compile_model,
        constraints=constraints,
        agreement_weight=agreement if relations.EQUIVALENCE in names else 0.0,
        # Its unlabelled rows are far too many to answer again in every epoch.
        distill_arguments={"output_weight": gap_weight, "teach": False},
        epochs=recipe.epochs,
        distill_epochs=recipe.distill_epochs,
        batch_size=size,
        steps_per_epoch=steps,
        batch_by=train.images if recipe.group_by_image else None,
        prediction_batch_size=min(size * block, max(size, 1024)),
        decide=lambda outputs: outputs.argmax(-1),
        correct=_credit_earned if has_credits else None,
        measure=measure,
        label_names=columns,
        export=export,
        settings={
            # The library records the grouping itself.
            **{k: v for k, v in asdict(recipe).items() if k != "group_by_image"},
            "learning_rate": rate,
            "relations": list(names),
            "regions": msgspec.to_builtins(regions),
            "inputs_sha256": digest(names_json, train.tokens, first_region),
            "features_sha256": digest(every_image) if images else None,
            **({"automatic_weights": True} if automatic_weights else {}),
        },
    )


def _images(data: Prepared, features: Any, count: int, states: bool) -> dict[str, Any]:
    """Returns each split's regions, row by row, with `count` of them for an image.

    With `states`, it returns those of BLIP instead.
    """
    used = np.unique(np.concatenate([rows.images for rows in data.splits.values()]))
    ids = np.array(data.images, object)[used]
    features.check(ids)
    shape: Any = len(used), count, features.depth
    source: Any = kc.LazyArray(shape, "float32", lambda n: features.read(ids[n], count))
    if states:
        shape = len(used), *features.read_states(ids[:1]).shape[1:]
        source = kc.LazyArray(shape, "float16", lambda n: features.read_states(ids[n]))
    if 4 * math.prod(source.shape) <= _CACHE_BYTES:
        source = source[:]
    return {
        name: kc.SharedArray(source, np.searchsorted(used, rows.images))
        for name, rows in data.splits.items()
    }


def _targets(rows: Rows, num_answers: int) -> Any:
    """Returns each row's answer, or for the VQA data set, every answer's credit."""
    credited, credits = rows.credited, rows.credits
    if credited is None or credits is None:
        return np.minimum(rows.answers, num_answers - 1)

    def spread(some: np.ndarray) -> np.ndarray:
        dense = np.zeros((len(some), num_answers), "float32")
        row, place = np.nonzero(credited[some] != UNSEEN)
        dense[row, credited[some][row, place]] = credits[some][row, place]
        return dense

    return kc.LazyArray((len(credits), num_answers), "float32", spread)


def _credit_earned(scores: np.ndarray, credits: np.ndarray) -> np.ndarray:
    return credits[np.arange(len(credits)), scores.argmax(-1)]


class _Texts(Sequence[str]):
    """Spells out a row's question when a report asks for it."""

    def __init__(self, rows: Rows, words: list[str]) -> None:
        self._rows, self._words = rows, ["", "<unknown>", *words]

    def __len__(self) -> int:
        return len(self._rows.ids)

    def __getitem__(self, row: Any) -> Any:
        rows = self._rows
        words = (self._words[token] for token in rows.tokens[row])
        text = " ".join(words).strip() if rows.texts is None else rows.texts[row]
        return f"{rows.ids[row].decode()}: {text}"
