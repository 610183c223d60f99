"""The replicas and workers of a `tf.distribute` strategy, and what they agree on."""

import builtins
import contextlib
import json
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

_WORD = np.dtype("<i8")
_WRITERS = (
    keras.callbacks.TensorBoard,
    keras.callbacks.ModelCheckpoint,
    keras.callbacks.CSVLogger,
)
_SHARED_ERRORS = ValueError, OSError, FloatingPointError
_CONNECTION_ERRORS = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.UnavailableError,
)


class Team:
    """One process's view of a strategy. The default strategy is a team of one.

    Attributes:
        size: The number of replicas on all workers together.
        own: The numbers of this worker's replicas.
    """

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self.strategy, self.size = strategy, strategy.num_replicas_in_sync
        self.own: list[int] = []
        if self.size > 1:
            self.per_replica(self.own.append)
        self.own = self.own or [0]
        self.is_chief = self.own[0] == 0
        self.has_peers = len(self.own) < self.size
        # Keras fails on this strategy even where it has a single worker.
        self.is_distributed = self.size > 1 or isinstance(
            strategy, tf.distribute.MultiWorkerMirroredStrategy
        )

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return self.strategy.scope()

    def per_replica(self, make: Callable[[int], Any]) -> Any:
        return self.strategy.experimental_distribute_values_from_function(
            lambda context: make(context.replica_id_in_sync_group)
        )

    def first_row(self, replica: int, rows: Any) -> Any:
        """Where a replica's share of a batch of `rows` rows begins."""
        return (rows * replica + self.size - 1) // self.size

    def own_rows(self, rows: int) -> slice:
        """This worker's share of a batch. If that is empty, one row stands in."""
        start, stop = (self.first_row(r, rows) for r in (self.own[0], self.own[-1] + 1))
        return slice(start, stop) if start < stop else slice(0, 1)

    def own_callbacks(self, callbacks: list[Any]) -> list[Any]:
        """Only the chief keeps those that write files."""
        return [
            callback
            for callback in callbacks
            if self.is_chief
            or not (isinstance(callback, _WRITERS) or hasattr(callback, "_writes"))
        ]

    def on_chief(self, action: Callable[[], Any]) -> Any:
        """Every worker gets the JSON value that the chief made, or its error."""
        if not self.has_peers:
            return action()
        return json.loads(self.bytes_from_chief(lambda: json.dumps(action()).encode()))

    def bytes_from_chief(self, read: Callable[[], bytes]) -> bytes:
        if not self.has_peers:
            return read()
        content, failure = b"", None
        if self.is_chief:
            try:
                content = read()
            except _SHARED_ERRORS as error:
                kinds = (kind.__name__ for kind in type(error).__mro__)
                kind = next(name for name in kinds if hasattr(builtins, name))
                content, failure = f"{kind} {error}".encode(), error
        length, failed = self._chiefs(np.array([len(content), bool(failure)], _WORD))
        padded = content.ljust((length // _WORD.itemsize + 1) * _WORD.itemsize, b"\0")
        content = self._chiefs(np.frombuffer(padded, _WORD)).tobytes()[:length]
        if failed:
            kind, message = content.decode().split(" ", 1)
            raise failure or getattr(builtins, kind)(f"On the chief: {message}")
        return content

    @contextlib.contextmanager
    def sharing_chiefs_error(self) -> Iterator[None]:
        """For work that all do, such that the others hear why the chief stopped."""
        failures: list[Exception] = []
        try:
            yield
        except _SHARED_ERRORS as error:
            if not self.is_chief:
                raise
            failures.append(error)

        def report() -> None:
            if failures:
                raise failures[0]

        self.on_chief(report)

    def all_agree(self, value: str) -> bool:
        if not self.has_peers:
            return True
        differs = tf.constant(float(self.on_chief(lambda: value) != value))
        return not self._sum(lambda replica: differs)

    @contextlib.contextmanager
    def connected(self) -> Iterator[None]:
        try:
            yield
        except _CONNECTION_ERRORS as error:
            if not self.has_peers:
                raise
            raise ConnectionError(
                "Another worker has stopped, or cannot be reached. Start all workers "
                "again; with a checkpoint or --resume they go on from where they were."
            ) from error

    def _chiefs(self, words: np.ndarray) -> np.ndarray:
        return self._sum(lambda replica: tf.constant(words * (replica == 0)))

    def _sum(self, make: Callable[[int], tf.Tensor]) -> np.ndarray:
        with self.connected():
            return self.strategy.reduce("SUM", self.per_replica(make), None).numpy()
