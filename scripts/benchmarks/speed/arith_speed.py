"""Times arithmetic with equivalence, at batch 64, against the same in PyTorch.

Ours runs on the backend that KERAS_BACKEND names. Needs `pip install torch==2.13.0`,
and a C++ compiler for `torch.compile`.
"""

import argparse
from collections.abc import Callable

import keras
import numpy as np
import torch
from torch import Tensor

import keras_constraints as kc
from arith.data import DIGITS, make_splits
from arith.model import build_parts, make_model
from arith.task import RECIPES
from keras_constraints.experiments import Split
from scripts.benchmarks.common.timing import add_options, check_same, show, take_turns
from scripts.benchmarks.common.torch_models import Arithmetic

BATCH, EXAMPLES, RATE, HUBER = 64, 20_000, 0.001, 0.5
STEPS_PER_EXECUTION = 100
RECIPE = RECIPES["adam"]


def their_loss(
    model: Arithmetic, operations: Tensor, digits: Tensor, labels: Tensor
) -> Tensor:
    """A row without a partner is its own, which neither costs nor moves it."""
    own, other = model.encode(operations).chunk(2)
    results = model((own + other) / 2, digits)
    task = torch.nn.functional.huber_loss(results, labels, delta=HUBER)
    return task + RECIPE.weight * (own - other).square().sum(1).mean()


def theirs(
    model: Arithmetic, train: Split, steps: int, threads: int, compiled: bool
) -> Callable[[int], None]:
    loss = torch.compile(their_loss, fullgraph=True) if compiled else their_loss
    labels = train.y[:, 0].astype("float32")
    optimizer = torch.optim.Adam(model.parameters(), RATE, eps=1e-7, fused=True)
    classes, random = train.relations.classes, np.random.default_rng(0)
    members, sizes = np.argsort(classes), np.bincount(classes)
    starts = np.cumsum(sizes) - sizes

    def fit(turn: int) -> None:
        torch.set_num_threads(threads)
        for rows in random.choice(train.scored, (steps, BATCH)):
            own = classes[rows]
            partners = members[starts[own] + random.integers(sizes[own])]
            operations = train.x["operations"][np.append(rows, partners)]
            batch = operations, train.x["digit"][rows], labels[rows]
            optimizer.zero_grad()
            loss(model, *map(torch.from_numpy, batch)).backward()
            optimizer.step()

    return fit


def compare(steps: int, rounds: int, cpu_time: bool) -> None:
    # Or the GRU would be left out of the compiled graph.
    torch._dynamo.config.allow_rnn = True
    train = make_splits(EXAMPLES, 1.0)[0]
    keras.utils.set_random_seed(0)
    encoder, head = build_parts(RECIPE.output_scale)
    rival = Arithmetic(encoder, head, int(DIGITS[0]))
    model = make_model(encoder, head, [kc.Equivalence(RECIPE.weight)])
    model.compile(
        keras.optimizers.Adam(RATE),
        keras.losses.Huber(HUBER),
        metrics=[kc.RoundedAccuracy()],
        jit_compile=True,
        steps_per_execution=STEPS_PER_EXECUTION,
    )
    operations, digits = (train.x[n][:BATCH] for n in ("operations", "digit"))
    with torch.no_grad():
        embeddings = rival.encode(torch.from_numpy(operations))
        results = rival(embeddings, torch.from_numpy(digits))
    found = model({"operations": operations, "digit": digits})
    check_same("the outputs", keras.ops.convert_to_numpy(found)[:, 0], results)

    def ours(turn: int) -> None:
        model.fit(
            train.x,
            train.y,
            BATCH,
            relations=train.relations,
            labelled=train.labelled,
            steps_per_epoch=steps,
            verbose=0,
        )

    # So small a model may be faster on one thread, so PyTorch gets the better of both.
    counts = sorted({1, torch.get_num_threads()})
    # Its steps are long, so fewer of them are timed as closely.
    few = max(steps // 8, 1)
    modes = {
        mode: {
            f"{mode} on {count} of the threads": theirs(
                rival, train, few, count, compiled
            )
            for count in counts
        }
        for mode, compiled in {"eager PyTorch": False, "torch.compile": True}.items()
    }
    own = f"ours on {keras.config.backend()}"
    rivals = {name: fit for mode in modes.values() for name, fit in mode.items()}
    seconds = take_turns({own: ours, **rivals}, rounds, cpu_time)
    for name in rivals:
        seconds[name] *= steps / few
    for name, times in seconds.items():
        show(f"{name}, examples per second", steps * BATCH / times, ",.0f")
    for mode, names in modes.items():
        best = min((seconds[name] for name in names), key=np.median)
        show(f"{own}, speed over {mode}", best / seconds[own])


def main(parser: argparse.ArgumentParser) -> None:
    add_options(parser)
    parser.add_argument(
        "--steps", type=int, default=4000, help="a round (default: 4000)"
    )
    args = parser.parse_args()
    compare(args.steps, args.rounds, args.cpu_time)
