"""Training and prediction with the paper-size GQA model.

The questions' words are real. Features, answers and relations are generated, in
GQA's shapes and shares.
"""

import itertools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

import keras_constraints as kc
from gqa.formats import read_questions
from gqa.network import butd, objective
from gqa.network.fast import Ensemble
from gqa.predicting import batches_by_image
from gqa.text import PADDING, RESERVED, word_matrix
from gqa.training.recipes import Recipe
from gqa.training.relations import WEIGHTS, make_constraints
from scripts.benchmarks.speed.arithmetic import weights_by_layer
from scripts.benchmarks.speed.workers import Setup, Side, Work

WIDTH, REGIONS, DEPTH, STEPS = Recipe.width, 36, 2048, 4
WORDS, ANSWERS, OPERATIONS, MAX_WORDS = 3000, 1840, 354, 30
EQUIVALENT_SHARE, ENTAILED_SHARE = 0.168, 0.849
BALANCED_PER_IMAGE, ALL_PER_IMAGE = 13, 190
# So many that a shuffled batch holds hardly any image twice, as on GQA.
QUESTIONS = 130_000
# More than a processor's cache holds. Images beyond these repeat their values.
STORED_IMAGES = 512


class Data:
    """Labelled questions in random order, and after them their partners."""

    def __init__(self, setup: Setup) -> None:
        random, path = (
            np.random.default_rng(0),
            setup.data / "gqa/testdev_lxmert_style.json",
        )
        texts = [record.question for _, record in read_questions(path)]
        real = word_matrix(texts, MAX_WORDS, _Numbering())
        real = real[:, (real != PADDING).any(axis=0)]
        owners = [
            np.flatnonzero(random.random(QUESTIONS) < share)
            for share in (EQUIVALENT_SHARE, ENTAILED_SHARE)
        ]
        sources = np.concatenate([np.arange(QUESTIONS), *owners])
        pairs = np.column_stack([sources, np.arange(len(sources))])[QUESTIONS:]
        operations = random.integers(OPERATIONS, size=(len(sources), 3))
        self.relations = kc.Relations(
            len(sources),
            equivalent=pairs[: len(owners[0])],
            entails=pairs[len(owners[0]) :],
            operations=operations.astype(str).tolist(),
        )
        self.labelled = np.arange(len(sources)) < QUESTIONS
        # We encode a repeated question only once, so repeats are kept far apart.
        rounds = range(len(sources) // len(real) + 1)
        self.tokens = np.concatenate([random.permutation(real) for _ in rounds])
        self.tokens = self.tokens[: len(sources)]
        self.answers = random.integers(ANSWERS, size=len(sources))
        count = QUESTIONS // BALANCED_PER_IMAGE
        self.images = random.integers(count, size=QUESTIONS)[sources]
        self.stored = random.random((STORED_IMAGES, REGIONS, DEPTH), "float32")
        by_image = kc.LazyArray((count, REGIONS, DEPTH), "float32", self.regions)
        self.x = self.tokens, kc.SharedArray(by_image, self.images)

    def regions(self, images: np.ndarray) -> np.ndarray:
        return self.stored[images % STORED_IMAGES]


class _Numbering(dict[bytes, int]):
    def __missing__(self, word: bytes) -> int:
        return self.setdefault(word, RESERVED + len(self) % WORDS)


def make_model(constrained: bool) -> Any:
    keras.utils.set_random_seed(0)
    model = objective.make_model(
        1,
        butd.build_encoder(RESERVED + WORDS, Recipe.word_size, WIDTH),
        butd.build_head(WIDTH, DEPTH, ANSWERS),
        make_constraints(WEIGHTS if constrained else (), 1.0, project=True),
    )
    objective.compile_model(model, objective.make_optimizer("adadelta", 1.0, 0), 1)
    return model


def ours(setup: Setup) -> Side:
    data, batch = Data(setup), setup.size(Recipe.batch_size, 8)

    def training(model: Any, steps: int, grouped: bool = False) -> Callable[[], Any]:
        epochs = itertools.count()
        return lambda: model.fit(
            data.x,
            data.answers,
            batch,
            relations=data.relations if model.constraints else None,
            labelled=data.labelled,
            initial_epoch=(epoch := next(epochs)),
            epochs=epoch + 1,
            steps_per_epoch=steps,
            shuffle=grouped,
            batch_by=data.images if grouped else None,
            verbose=0,
        )

    model = make_model(False)
    before = weights_by_layer(model)
    training(model, 2)()
    rows = data.tokens, data.images % STORED_IMAGES, data.answers, data.stored
    setup.store("training", (batch, before, weights_by_layer(model), *rows))
    label = f"a training step of {batch}, no constraints"
    yield Work(label, training(model, STEPS), STEPS, rounds=3)

    # New weights give all answers the same score, which would hide any mistake.
    model.set_weights([4 * w if w.ndim > 1 else w for w in model.get_weights()])
    ensemble, places = Ensemble([model]), np.arange(batch) // ALL_PER_IMAGE
    setup.store("prediction", (weights_by_layer(model), places))

    def scores() -> np.ndarray:
        return np.concatenate(
            [
                ensemble(data.tokens[rows], data.regions(distinct), index)[0]
                for rows, distinct, index in batches_by_image(places)
            ]
        )

    label = f"predicting {batch} questions, {ALL_PER_IMAGE} an image"
    yield Work(label, scores, warm_up=scores)

    model = make_model(True)
    for order, grouped in {"shuffled": False, "grouped by image": True}.items():
        label = f"a training step, all three constraints, {order}"
        warm_up = training(model, 1, grouped)
        yield Work(label, training(model, STEPS, grouped), STEPS, warm_up)
