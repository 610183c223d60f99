"""Times the paper-size GQA model against the same model in PyTorch.

The questions' words are real. Features, answers and relations are generated, in
GQA's shapes and shares. Needs `pip install torch==2.13.0`, and a C++ compiler for
`torch.compile`.
"""

import argparse
import copy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import torch

import keras_constraints as kc
from gqa.formats import read_questions
from gqa.network import butd, objective
from gqa.network.fast import Ensemble
from gqa.predicting import batches_by_image
from gqa.text import PADDING, RESERVED, word_matrix
from gqa.training.relations import WEIGHTS, make_constraints
from gqa.training.task import Recipe
from scripts.benchmarks.common.timing import add_options, check_same, show, take_turns
from scripts.benchmarks.common.torch_models import Butd

BATCH, WIDTH, REGIONS, DEPTH = Recipe.batch_size, Recipe.width, 36, 2048
WORDS, ANSWERS, OPERATIONS, MAX_WORDS = 3000, 1840, 354, 30
EQUIVALENT_SHARE, ENTAILED_SHARE = 0.168, 0.849
BALANCED_PER_IMAGE, ALL_PER_IMAGE = 13, 190
# So many that a shuffled batch holds hardly any image twice, as on GQA.
QUESTIONS = 130_000
# More than a processor's cache holds. Images beyond these repeat their values.
STORED_IMAGES = 1024
MIN_REAL_QUESTIONS = 10_000
EAGER, COMPILED = "eager PyTorch", "torch.compile"


class Data:
    """Labelled questions in random order, and after them their partners."""

    def __init__(self, path: Path) -> None:
        random = np.random.default_rng(0)
        texts = [record.question for _, record in read_questions(path)]
        if len(texts) < MIN_REAL_QUESTIONS:
            raise SystemExit(
                f"{path} has {len(texts):,} questions, which would repeat within a "
                f"batch. Give a file of {MIN_REAL_QUESTIONS:,} or more."
            )
        real = word_matrix(texts, MAX_WORDS, _Numbering())
        real = real[:, (real != PADDING).any(axis=0)]
        owners = [
            np.flatnonzero(random.random(QUESTIONS) < share)
            for share in (EQUIVALENT_SHARE, ENTAILED_SHARE)
        ]
        sources = np.concatenate([np.arange(QUESTIONS), *owners])
        pairs = np.column_stack([sources, np.arange(len(sources))])[QUESTIONS:]
        self.relations = kc.Relations(
            len(sources),
            equivalent=pairs[: len(owners[0])],
            entails=pairs[len(owners[0]) :],
            operations=random.integers(OPERATIONS, size=(len(sources), 3))
            .astype(str)
            .tolist(),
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

    def tensors(self, tokens: np.ndarray, images: np.ndarray) -> list[torch.Tensor]:
        regions = torch.from_numpy(self.stored)[images % STORED_IMAGES]
        return [torch.from_numpy(tokens), regions]


class _Numbering(dict[bytes, int]):
    def __missing__(self, word: bytes) -> int:
        return self.setdefault(word, RESERVED + len(self) % WORDS)


def make_model(constrained: bool, agree: bool = False) -> Any:
    keras.utils.set_random_seed(0)
    model = objective.make_model(
        1,
        butd.build_encoder(RESERVED + WORDS, Recipe.word_size, WIDTH),
        butd.build_head(WIDTH, DEPTH, ANSWERS),
        make_constraints(WEIGHTS if constrained else (), 1.0, project=True),
        agreement_weight=ANSWERS if agree else 0,
    )
    objective.compile_model(model, objective.make_optimizer("adadelta", 1.0, 0), 1)
    return model


def ours(data: Data, model: Any, steps: int, grouped: bool) -> Callable[[int], Any]:
    return lambda turn: model.fit(
        data.x,
        data.answers,
        BATCH,
        relations=data.relations if model.constraints else None,
        labelled=data.labelled,
        initial_epoch=turn,
        epochs=turn + 1,
        steps_per_epoch=steps,
        shuffle=grouped,
        batch_by=data.images if grouped else None,
        verbose=0,
    )


def theirs(data: Data, model: Any, steps: int) -> Callable[[int], None]:
    optimizer = torch.optim.Adadelta(model.parameters(), 1.0, rho=0.95, eps=1e-6)

    def train(turn: int) -> None:
        for step in range(turn * steps, (turn + 1) * steps):
            rows = np.arange(step * BATCH, (step + 1) * BATCH) % QUESTIONS
            logits = model(*data.tensors(data.tokens[rows], data.images[rows]))
            answers = torch.from_numpy(data.answers[rows])
            targets = torch.nn.functional.one_hot(answers, ANSWERS).float()
            loss = torch.nn.functional.binary_cross_entropy_with_logits(
                logits, targets, reduction="sum"
            )
            optimizer.zero_grad()
            (loss / BATCH).backward()
            optimizer.step()

    return train


def compiled(model: Butd) -> Any:
    """A copy. `torch.compile` cannot take packed sequences, so the GRU stays eager."""
    twin: Any = copy.deepcopy(model)
    twin.answer = torch.compile(twin.answer, fullgraph=True, dynamic=False)
    return twin


def faster_peer(seconds: dict[str, np.ndarray]) -> np.ndarray:
    return min(seconds[EAGER], seconds[COMPILED], key=np.median)


def matrix_operations(data: Data) -> float:
    """Those of our unconstrained step on the first batch, forward and backward."""
    tokens = data.tokens[:BATCH].tolist()
    nodes = {
        (*row[:end],) for row in tokens for end in range(1, np.count_nonzero(row) + 1)
    }
    gru = 3 * WIDTH * (len(nodes) * WIDTH + len(np.unique(tokens)) * Recipe.word_size)
    head = BATCH * WIDTH * (6 * WIDTH + 2 * DEPTH + ANSWERS)
    regions = len(set(data.images[:BATCH])) * REGIONS * DEPTH * 2 * WIDTH
    # No gradient goes to the regions themselves.
    return 2.0 * (3 * (gru + head) + 2 * regions)


def _flat_weights(model: Butd) -> np.ndarray:
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach().numpy()


def time_training(data: Data, args: argparse.Namespace) -> None:
    steps = args.steps
    plain, constrained = make_model(False), make_model(True)
    rival = Butd(plain.encoder, plain.head)
    before = _flat_weights(rival)
    ours(data, plain, 2, False)(0)
    theirs(data, rival, 2)(0)
    own = _flat_weights(Butd(plain.encoder, plain.head)) - before
    other = _flat_weights(rival) - before
    check_same("the weights' changes in two steps", own, other, 1e-3)
    square, products = tf.random.normal((2048, 2048)), 4
    their_square = torch.tensor(square.numpy())
    # PyTorch's steps are long, so fewer of them are timed as closely.
    few = max(steps // 4, 1)
    rivals = {
        EAGER: theirs(data, rival, few),
        COMPILED: theirs(data, compiled(rival), few),
        "unconstrained": ours(data, plain, steps, False),
        "constrained": ours(data, constrained, steps, False),
        "products": lambda _: [(square @ square).numpy() for _ in range(products)],
        "their products": lambda _: [
            their_square @ their_square for _ in range(products)
        ],
    }
    if not args.brief:
        rivals |= {
            "unconstrained, grouped": ours(data, make_model(False), steps, True),
            "constrained, grouped": ours(data, make_model(True), steps, True),
            "with agreement, grouped": ours(data, make_model(True, True), steps, True),
        }
    seconds = take_turns(rivals, args.rounds, args.cpu_time)
    for name in EAGER, COMPILED:
        seconds[name] *= steps / few
    peak, their_peak = (
        products * 2 * 2048**3 / seconds.pop(name)
        for name in ("products", "their products")
    )
    for name, times in seconds.items():
        show(f"{name}, questions per second", steps * BATCH / times, ",.0f")
        show(f"{name}, speed over the faster peer", faster_peer(seconds) / times)
    for batches in [""] if args.brief else ["", ", grouped"]:
        ratios = seconds[f"constrained{batches}"] / seconds[f"unconstrained{batches}"]
        show(f"constrained over unconstrained step time{batches}", ratios)
    show("a large matrix product, GFLOP/s", peak / 1e9, ".0f")
    show("the same in PyTorch", their_peak / 1e9, ".0f")
    rate = steps * matrix_operations(data) / seconds["unconstrained"]
    show("the unconstrained step's share of that", rate / peak, ".0%")


def time_prediction(data: Data, args: argparse.Namespace) -> None:
    model = make_model(False)
    # New weights give all answers the same score, which would hide any mistake.
    model.set_weights([4 * w if w.ndim > 1 else w for w in model.get_weights()])
    ensemble, rival = Ensemble([model]), Butd(model.encoder, model.head).eval()
    places = np.arange(args.steps * BATCH) // ALL_PER_IMAGE
    tokens = data.tokens[: len(places)]

    def our_scores(turn: int) -> np.ndarray:
        return np.concatenate(
            [
                ensemble(tokens[rows], data.regions(distinct), index)[0]
                for rows, distinct, index in batches_by_image(places)
            ]
        )

    @torch.inference_mode()
    def their_scores(rival: Any, turn: int) -> np.ndarray:
        batches = (slice(row, row + BATCH) for row in range(0, len(places), BATCH))
        logits = [rival(*data.tensors(tokens[b], places[b])) for b in batches]
        return torch.cat(logits).sigmoid().numpy()

    check_same("the scores", our_scores(0), their_scores(rival, 0))
    rivals: dict[str, Callable[[int], object]] = {
        EAGER: partial(their_scores, rival),
        COMPILED: partial(their_scores, compiled(rival)),
        "ours": our_scores,
    }
    seconds = take_turns(rivals, args.rounds, args.cpu_time)
    for name, times in seconds.items():
        show(f"prediction, {name}, questions per second", len(places) / times, ",.0f")
    show(
        "prediction, speed over the faster peer", faster_peer(seconds) / seconds["ours"]
    )


def main(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("questions", type=Path, help="such as GQA's balanced testdev")
    add_options(parser)
    parser.add_argument(
        "--brief", action="store_true", help="only training, on shuffled batches"
    )
    parser.add_argument("--steps", type=int, default=8, help="a round (default: 8)")
    args = parser.parse_args()
    generated = Data(args.questions)
    if not args.brief:
        time_prediction(generated, args)
    time_training(generated, args)
