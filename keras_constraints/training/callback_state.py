"""What callbacks remember from one epoch to the next."""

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


def _stateful(callbacks: list[Any]) -> Iterator[tuple[str, Any, list[str]]]:
    seen: Counter[str] = Counter()
    for callback in callbacks:
        listed = (v for kind, v in _REMEMBERED.items() if isinstance(callback, kind))
        if names := next(listed, getattr(callback, "_remembered", "")).split():
            kind = type(callback).__name__
            seen[kind] += 1
            yield f"{kind} {seen[kind]}", callback, names
