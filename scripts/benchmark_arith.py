"""Times arithmetic with equivalence, at batch 64, against the same in PyTorch.

Needs `pip install torch==2.13.0`.
"""

import argparse
from collections.abc import Callable

import keras
import numpy as np
import torch
from torch_models import Arithmetic
from turns import check_same, show, take_turns

import keras_constraints as kc
from arith.data import DIGITS, make_splits
from arith.model import build_parts
from arith.recipes import RECIPES
from arith.task import STEPS_PER_EXECUTION
from keras_constraints.experiments import Split

BATCH, EXAMPLES, RATE, HUBER = 64, 20_000, 0.001, 0.5
RECIPE = RECIPES["adam"]


def their_loss(
    model: Arithmetic, train: Split, rows: np.ndarray, partners: np.ndarray
) -> torch.Tensor:
    """A row without a partner is its own, which neither costs nor moves it."""
    operations, digits = train.x["operations"], train.x["digit"]
    both = model.encode(torch.from_numpy(operations[np.append(rows, partners)]))
    own, other = both.chunk(2)
    results = model((own + other) / 2, torch.from_numpy(digits[rows]))
    labels = torch.from_numpy(train.y[rows, 0]).float()
    task = torch.nn.functional.huber_loss(results, labels, delta=HUBER)
    return task + RECIPE.weight * (own - other).square().sum(1).mean()


def theirs(model: Arithmetic, train: Split, steps: int) -> Callable[[int], None]:
    optimizer = torch.optim.Adam(model.parameters(), RATE, eps=1e-7, fused=True)
    classes, random = train.relations.classes, np.random.default_rng(0)
    members, sizes = np.argsort(classes), np.bincount(classes)
    starts = np.cumsum(sizes) - sizes

    def fit(turn: int) -> None:
        for rows in random.choice(train.scored, (steps, BATCH)):
            own = classes[rows]
            partners = members[starts[own] + random.integers(sizes[own])]
            optimizer.zero_grad()
            their_loss(model, train, rows, partners).backward()
            optimizer.step()

    return fit


def main(steps: int, rounds: int) -> None:
    train = make_splits(EXAMPLES, 1.0)[0]
    keras.utils.set_random_seed(0)
    encoder, head = build_parts(RECIPE.output_scale)
    rival = Arithmetic(encoder, head, int(DIGITS[0]))
    model = kc.ConstrainedModel(encoder, head, [kc.Equivalence(RECIPE.weight)])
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
    check_same(
        "the outputs", model({"operations": operations, "digit": digits})[:, 0], results
    )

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
    fit, threads = theirs(rival, train, steps), torch.get_num_threads()

    def on(count: int) -> Callable[[int], None]:
        def run(turn: int) -> None:
            torch.set_num_threads(count)
            fit(turn)

        return run

    rivals = {f"PyTorch on {count} of the threads": on(count) for count in {1, threads}}
    seconds = take_turns({"ours": ours, **rivals}, rounds)
    for name, times in seconds.items():
        show(f"{name}, examples per second", steps * BATCH / times, ",.0f")
    best = min((seconds[name] for name in rivals), key=np.median)
    show("speed over PyTorch's", best / seconds["ours"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="default: 5")
    parser.add_argument(
        "--steps", type=int, default=3000, help="a round (default: 3000)"
    )
    args = parser.parse_args()
    main(args.steps, args.rounds)
