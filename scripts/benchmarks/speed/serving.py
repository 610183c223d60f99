"""Times SavedModels, for one request and in batches."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from scripts.benchmarks.speed.workers import Setup, Side, requests

# So many requests make a round.
SINGLES, BATCHES = 100, 5


def each_size(
    setup: Setup,
    label: str,
    answer: Callable[[Any], object],
    rows: Any,
    batch_size: int = 64,
    share: float = 1,
) -> Side:
    """Yields work for each size of request. Every side draws the same random `rows`.

    Args:
        label: May have `{}` for the size.
        share: Makes fewer requests, for a slow model.
    """
    for size, count in (1, SINGLES), (batch_size, BATCHES):
        shape = setup.size(round(share * count)), size
        drawn = np.random.default_rng(0).integers(len(rows), size=shape)
        inputs = [[rows[row] for row in some] for some in drawn]
        amount = "one request" if size == 1 else f"unsorted batch of {size}"
        yield requests(label.format(amount), answer, inputs)


def serve(path: Path) -> Callable[[list[Any]], object]:
    """Loads a SavedModel with one input, and returns its function of a list of rows."""
    import tensorflow as tf

    model = tf.saved_model.load(str(path))
    return lambda rows: model.serve(
        tf.constant(rows if isinstance(rows[0], str) else np.stack(rows))
    )


def onnx_export(setup: Setup) -> Side:
    """Serves the ONNX export of the CNN, once our side has written it."""
    import onnxruntime

    while not (path := setup.folder / "model.onnx").exists():
        yield None
    session = onnxruntime.InferenceSession(path)
    name = session.get_inputs()[0].name
    yield from each_size(
        setup,
        "ONNX Runtime",
        lambda rows: session.run(None, {name: np.stack(rows)}),
        setup.load("rows"),
    )
