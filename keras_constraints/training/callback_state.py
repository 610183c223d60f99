"""What callbacks remember from one epoch to the next."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

from keras import callbacks as stock

# The library's own callbacks list theirs in `_remembered`.
_REMEMBERED = {
    stock.EarlyStopping: "wait stopped_epoch best best_weights best_epoch",
    stock.History: "epoch history",
    stock.ModelCheckpoint: "best _batches_seen_since_last_saving _last_batch_seen",
    stock.ReduceLROnPlateau: "wait cooldown_counter best",
    stock.SwapEMAWeights: "_ema_weights_in_model",
    stock.TensorBoard: "_global_train_batch _global_test_batch",
}


def read_states(callbacks: list[Any]) -> dict[str, dict[str, Any]]:
    return {
        key: {name: getattr(callback, name) for name in names}
        for key, callback, names in _stateful(callbacks)
    }


def write_states(callbacks: list[Any], states: dict[str, dict[str, Any]]) -> None:
    for key, callback, _ in _stateful(callbacks):
        for name, value in states.get(key, {}).items():
            setattr(callback, name, value)


@contextlib.contextmanager
def without_batches(callbacks: list[Any]) -> Iterator[None]:
    """Keeps them from hearing again of the steps before an interruption."""
    hooks = "on_train_batch_begin", "on_train_batch_end"
    own = [{h: vars(c)[h] for h in hooks if h in vars(c)} for c in callbacks]
    for callback in callbacks:
        vars(callback).update(dict.fromkeys(hooks, lambda *args, **kwargs: None))
    try:
        yield
    finally:
        for callback, earlier in zip(callbacks, own, strict=True):
            for hook in hooks:
                vars(callback).pop(hook, None)
            vars(callback).update(earlier)


def _stateful(callbacks: list[Any]) -> Iterator[tuple[str, Any, list[str]]]:
    seen: Counter[str] = Counter()
    for callback in callbacks:
        listed = (v for kind, v in _REMEMBERED.items() if isinstance(callback, kind))
        if names := next(listed, getattr(callback, "_remembered", "")).split():
            kind = type(callback).__name__
            seen[kind] += 1
            yield f"{kind} {seen[kind]}", callback, names
