"""Trains the PyTorch models under `torch.compile`, from the weights that ours had."""

import itertools
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from scripts.benchmarks.speed.torch_models import Arithmetic, Butd
from scripts.benchmarks.speed.workers import Setup, Side, Work, check_same

COMPILED, ARITHMETIC_STEPS = "`torch.compile`", 500


def arithmetic(setup: Setup, label: str = COMPILED) -> Side:
    # Or the GRU would be left out of the compiled graph.
    torch._dynamo.config.allow_rnn = True
    data, random = setup.load("arithmetic"), np.random.default_rng(0)
    model, (rate, delta, weight) = Arithmetic(*data["model"]), data["settings"]
    batch, classes = len(data["outputs"]), data["classes"]
    members, sizes = np.argsort(classes), np.bincount(classes)
    starts = np.cumsum(sizes) - sizes
    operations, digits = (
        torch.tensor(data[n][:batch]) for n in ("operations", "digit")
    )
    outputs = model(model.encode(operations), digits).detach()
    check_same("the outputs", data["outputs"], outputs, 1e-4)
    optimizer = torch.optim.Adam(model.parameters(), rate, eps=1e-7, fused=True)

    @torch.compile(fullgraph=True)
    def loss(operations: Tensor, digits: Tensor, labels: Tensor) -> Tensor:
        # A row without a partner is its own, which neither costs nor moves it.
        own, other = model.encode(operations).chunk(2)
        results = model((own + other) / 2, digits)
        task = functional.huber_loss(results, labels, delta=delta)
        return task + weight * (own - other).square().sum(1).mean()

    def fit(steps: int) -> None:
        for rows in random.integers(len(classes), size=(steps, batch)):
            own = classes[rows]
            partners = members[starts[own] + random.integers(sizes[own])]
            both = data["operations"][np.append(rows, partners)]
            arrays = both, data["digit"][rows], data["labels"][rows]
            optimizer.zero_grad()
            loss(*map(torch.from_numpy, arrays)).backward()
            optimizer.step()

    steps = setup.size(ARITHMETIC_STEPS)
    yield Work(label, partial(fit, steps), steps, warm_up=partial(fit, 5))


def arithmetic_on_one_thread(setup: Setup) -> Side:
    """So small a model may be faster there."""
    torch.set_num_threads(1)
    return arithmetic(setup, f"{COMPILED}, one thread")


def _compiled(model: Any) -> Any:
    """`torch.compile` cannot take packed sequences, so the GRU stays eager."""
    model.answer = torch.compile(model.answer, fullgraph=True, dynamic=False)
    return model


def _flat(model: Butd) -> np.ndarray:
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach().numpy()


def butd(setup: Setup) -> Side:
    batch, before, after, *arrays = setup.load("training")
    tokens, images, answers, stored = map(torch.from_numpy, arrays)
    model, starts = _compiled(Butd(before)), itertools.count(0, batch)
    optimizer = torch.optim.Adadelta(model.parameters(), 1.0, rho=0.95, eps=1e-6)

    def step() -> None:
        rows = slice(start := next(starts), start + batch)
        logits = model(tokens[rows], stored[images[rows]])
        targets = functional.one_hot(answers[rows], logits.shape[1]).float()
        loss = functional.binary_cross_entropy_with_logits(
            logits, targets, reduction="sum"
        )
        optimizer.zero_grad()
        (loss / batch).backward()
        optimizer.step()

    def first_steps() -> None:
        step()
        step()
        ours, start = _flat(Butd(after)), _flat(Butd(before))
        check_same(
            "the weights' changes in two steps", ours - start, _flat(model) - start
        )

    yield Work(COMPILED, step, warm_up=first_steps)

    weights, places = setup.load("prediction")
    trained = _compiled(Butd(weights).eval())

    @torch.inference_mode()
    def scores() -> np.ndarray:
        return trained(tokens[:batch], stored[places]).sigmoid().numpy()

    yield Work(COMPILED, scores, warm_up=scores)
