"""Reads and restores the state that callbacks carry from epoch to epoch."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

from keras import callbacks as stock

from keras_constraints.keras_internals import CALLBACK_COUNTERS

_STOPPING_STATE = ["wait", "stopped_epoch", "best", "best_weights", "best_epoch"]
# The library's own callbacks list theirs in `_state_attributes`.
_STATE_ATTRIBUTES = {
    stock.EarlyStopping: _STOPPING_STATE,
    stock.History: ["epoch", "history"],
    stock.ModelCheckpoint: ["best"],
    stock.ReduceLROnPlateau: ["wait", "cooldown_counter", "best"],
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
def without_batch_hooks(callbacks: list[Any]) -> Iterator[None]:
    """Silences the callbacks while a resumed epoch skips the steps already taken."""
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
    known = [*_STATE_ATTRIBUTES.items(), *CALLBACK_COUNTERS.items()]
    seen: Counter[str] = Counter()
    for callback in callbacks:
        names = list(getattr(callback, "_state_attributes", ()))
        for stock_class, more in known:
            names += more if isinstance(callback, stock_class) else []
        if names:
            kind = type(callback).__name__
            seen[kind] += 1
            yield f"{kind} {seen[kind]}", callback, names
