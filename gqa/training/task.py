"""Joins prepared data, features and a recipe into a `Task`."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

import keras_constraints as kc
from gqa.features import FeatureStore
from gqa.preparation.prepared import Prepared, Rows
from gqa.text import PADDING, RESERVED
from gqa.training import relations, selecting
from gqa.vocabulary import Regions, Vocabulary, write_vocabulary
from keras_constraints.experiments import Split, Task

LEARNING_RATES = {"adadelta": 1.0, "adam": 0.002}
# Features up to this size are read once and kept.
_CACHE_BYTES = 2**27
# Small steps are run many at a time, up to this many bytes of features.
_BLOCK_BYTES, _MAX_BLOCK_STEPS = 2**25, 100
# XLA pays back its seconds of compiling only on a run of at least this many steps.
_MIN_COMPILED_STEPS = 500


@dataclass(frozen=True)
class Recipe:
    """The defaults are the paper's, where it gives any."""

    width: int = 512
    word_size: int = 300
    max_regions: int = 36
    optimizer: str = "adadelta"
    learning_rate: float | None = None
    batch_size: int = 512
    epochs: int = 18
    distill_epochs: int = 3
    steps_per_epoch: int | None = None
    group_by_image: bool = False


def make_task(
    data: Prepared,
    features: FeatureStore | None,
    recipe: Recipe,
    names: Sequence[str],
    fraction: float = 1.0,
) -> Task:
    """`names` are the relations to train with, and `fraction` the share of questions.

    A smaller share gets as many steps as the whole.
    """
    chosen = _choose_rows(data, names, fraction)
    regions = None
    if features:
        count = features.num_regions
        count = count if features.map_size else min(count, recipe.max_regions)
        regions = Regions(count, features.depth, features.map_size)
    max_words = chosen["train"].tokens.shape[1]
    vocabulary = Vocabulary(data.words, data.answers, max_words, regions)
    splits = _make_splits(data, chosen, names, features, regions)
    steps, block = _plan_steps(
        recipe, int(data.splits["train"].labelled.sum()), regions
    )
    rate = recipe.learning_rate or LEARNING_RATES[recipe.optimizer]

    def build() -> tuple[Any, Any]:
        from gqa.network.butd import build_encoder, build_head

        depth = regions.depth if regions else None
        return (
            build_encoder(RESERVED + len(data.words), recipe.word_size, recipe.width),
            build_head(recipe.width, depth, len(data.answers)),
        )

    def make_model(*args: Any, **kwargs: Any) -> Any:
        from gqa.network.objective import make_model

        return make_model(block, *args, **kwargs)

    def compile_model(model: Any, total_steps: int) -> None:
        from gqa.network.objective import compile_model, make_optimizer

        compile_model(model, make_optimizer(recipe.optimizer, rate, total_steps), block)

    def export(model: Any, folder: Path) -> None:
        from gqa.network import serving

        write_vocabulary(folder, vocabulary)
        serving.export(model, vocabulary, folder / "saved_model")

    def measure(outputs: np.ndarray, split: Split) -> dict[str, float | None]:
        if split is not splits["test"]:
            return {}
        return {"consistency": consistency(outputs.argmax(-1), chosen["test"])}

    # The library averages its gap between two outputs over answers; the loss sums.
    gap_weight = float(len(data.answers))
    return Task(
        name="GQA",
        train=splits["train"],
        validation=splits["validation"],
        test=splits["test"],
        build=build,
        make_model=make_model,
        compile=compile_model,
        constraints=partial(relations.make_constraints, names),
        agreement_weight=gap_weight if relations.EQUIVALENCE in names else 0.0,
        # Its unlabelled rows are far too many to answer again in every epoch.
        distill_arguments={"output_weight": gap_weight, "teach": False},
        epochs=recipe.epochs,
        distill_epochs=recipe.distill_epochs,
        batch_size=recipe.batch_size,
        steps_per_epoch=steps,
        batch_by=chosen["train"].images if recipe.group_by_image else None,
        prediction_batch_size=min(
            recipe.batch_size * block, max(recipe.batch_size, 1024)
        ),
        measure=measure,
        label_names=data.answers,
        export=export,
        settings={
            # The library records the grouping itself.
            **{k: v for k, v in asdict(recipe).items() if k != "group_by_image"},
            "learning_rate": rate,
            "relations": list(names),
            "regions": msgspec.to_builtins(regions),
            "inputs_sha256": _fingerprint(data, chosen["train"], features),
        },
    )


def consistency(predicted: np.ndarray, rows: Rows) -> float | None:
    """The official metric as a share, over the links that the prepared data holds."""
    right = predicted == rows.answers
    premises, conclusions = rows.implied[right[rows.implied[:, 0]]].T
    if not len(premises):
        return None
    counts, hits = np.bincount(premises), np.bincount(premises, right[conclusions])
    return float(np.mean(hits[counts > 0] / counts[counts > 0]))


def _choose_rows(
    data: Prepared, names: Sequence[str], fraction: float
) -> dict[str, Rows]:
    train, validation, test = data.splits.values()
    links = {
        relations.EQUIVALENCE: train.equivalent,
        relations.ENTAILMENT: train.entails,
    }
    own = selecting.share_of_labelled(train, fraction)
    return {
        "train": selecting.with_partners(
            train, own, [links[n] for n in names if n in links]
        ),
        # Its entailed questions would take gigabytes of scores in every run folder.
        "validation": selecting.with_partners(
            validation, validation.labelled, [validation.equivalent]
        ),
        "test": test,
    }


def _make_splits(
    data: Prepared,
    chosen: dict[str, Rows],
    names: Sequence[str],
    features: FeatureStore | None,
    regions: Regions | None,
) -> dict[str, Split]:
    used = np.unique(np.concatenate([rows.images for rows in chosen.values()]))
    images = np.array(data.images, object)[used]
    if features and regions:
        features.check(images)
        shape = regions.count, regions.depth
        source: Any = kc.LazyArray(
            (len(used), *shape),
            "float32",
            lambda places: features.read(images[places], shape[0]),
        )
        if 4 * math.prod(source.shape) <= _CACHE_BYTES:
            source = source[:]
    # Columns that hold only padding would cost the GRU a step each.
    filled = np.any(
        [(r.tokens != PADDING).any(axis=0) for r in chosen.values()], axis=0
    )
    splits = {}
    for name, rows in chosen.items():
        x: Any = rows.tokens[:, : max(filled.sum(), 1)].astype("int32")
        if regions:
            x = x, kc.SharedArray(source, np.searchsorted(used, rows.images))
        # Held-out rows are audited on every relation, trained with or not.
        kinds = names if name == "train" else relations.WEIGHTS
        splits[name] = Split(
            x,
            rows.answers,
            relations.make_relations(rows, kinds, data.operations),
            rows.labelled,
            _Texts(rows, data.words),
        )
    return splits


def _plan_steps(
    recipe: Recipe, num_questions: int, regions: Regions | None
) -> tuple[int, int]:
    """The steps per epoch, and a divisor of them to run per call."""
    steps = recipe.steps_per_epoch or math.ceil(num_questions / recipe.batch_size)
    # XLA stalls or fails on Adadelta's sparse update of the word vectors.
    if recipe.optimizer == "adadelta" or steps * recipe.epochs < _MIN_COMPILED_STEPS:
        return steps, 1
    row_bytes = 4 * regions.count * regions.depth if regions else 1
    longest = min(_BLOCK_BYTES // (recipe.batch_size * row_bytes), _MAX_BLOCK_STEPS)
    # A shorter last block would be compiled too, so the epoch is rounded up.
    blocks = math.ceil(steps / max(longest, 1))
    length = math.ceil(steps / blocks)
    return blocks * length, length


def _fingerprint(data: Prepared, rows: Rows, features: FeatureStore | None) -> str:
    """Tells data apart that has the same labels. One image stands for the features."""
    digest = hashlib.sha256(msgspec.json.encode([data.words, data.operations]))
    digest.update(np.ascontiguousarray(rows.tokens).data)
    if features:
        digest.update(features.read([data.images[rows.images[0]]], 1).tobytes())
    return digest.hexdigest()


class _Texts(Sequence[str]):
    """Spells out a row's question when a report asks for it."""

    def __init__(self, rows: Rows, words: list[str]) -> None:
        self._rows, self._words = rows, ["", "<unknown>", *words]

    def __len__(self) -> int:
        return len(self._rows.ids)

    def __getitem__(self, row: Any) -> Any:
        words = (self._words[token] for token in self._rows.tokens[row])
        return f"{self._rows.ids[row].decode()}: {' '.join(words).strip()}"
