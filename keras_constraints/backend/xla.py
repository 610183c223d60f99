"""Decides whether XLA is used, and how many steps go into one compiled loop."""

import math
import os
import re
import warnings
from typing import Any

# XLA pays back its seconds of compiling only on a run of at least this many steps.
MIN_COMPILED_STEPS = 500
_OFF = re.compile(r"--tf_xla_auto_jit=(-1|0)\b")


def xla_is_allowed() -> bool:
    """Tells whether TF_XLA_FLAGS and Keras both allow XLA.

    Keras does not under op determinism, or on Apple's GPUs.
    """
    import keras

    probe = keras.Sequential(name="xla_probe")
    with warnings.catch_warnings(action="ignore"):
        probe.jit_compile = not _OFF.search(os.environ.get("TF_XLA_FLAGS", ""))
    return bool(probe.jit_compile)


def use_xla_for_training(model: Any) -> None:
    """Turns XLA on for the training steps of a model compiled without it.

    Validation and prediction take less time than compiling them would.
    """
    model.make_test_function()
    model.make_predict_function()
    model.jit_compile = xla_is_allowed()


def plan_blocks(
    steps: int,
    batch_bytes: int = 1,
    *,
    max_bytes: int = 2**25,
    max_steps: int = 100,
    min_steps: int = 1,
    round_up: bool = False,
) -> tuple[int, int]:
    """Returns the steps of an epoch, and the `steps_per_execution` to run them with.

    A shorter last block would be compiled too, so the length divides the epoch. If no
    length from `min_steps` on does, it is the longest that the limits allow.

    Args:
        batch_bytes: The size of a batch. A block holds up to `max_bytes`.
        round_up: Whether the epoch may grow by a few steps, to fill the fewest blocks.
    """
    longest = min(max(max_bytes // batch_bytes, 1), max_steps)
    if round_up:
        blocks = math.ceil(steps / longest)
        length = math.ceil(steps / blocks)
        return blocks * length, length
    divisors = (n for n in range(longest, min_steps - 1, -1) if steps % n == 0)
    return steps, next(divisors, longest)
