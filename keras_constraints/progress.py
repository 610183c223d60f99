"""The progress bar for work that may take long."""

import time
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

__all__ = ["progress", "time_left"]

DELAY_SECONDS = 3


def progress(
    description: str,
    items: Iterable[Any] | None = None,
    *,
    total: int | None = None,
    unit: str = "row",
) -> tqdm:
    """Returns a bar on standard error that appears only if the work lasts a while.

    Iterate over it, or enter it and call `update(count)`. `TQDM_DISABLE=1` hides it.
    """
    options = {"delay": DELAY_SECONDS, "mininterval": 1, "leave": False}
    return tqdm(items, description, total, unit=unit, **options)


def time_left(started: float, done: int, to_do: int) -> str:
    """Estimates the rest, for work that prints lines. `started` is a monotonic time."""
    seconds = (time.monotonic() - started) * to_do / done
    return f"about {tqdm.format_interval(seconds)} left"
