"""The progress bar for work that may take long."""

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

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
