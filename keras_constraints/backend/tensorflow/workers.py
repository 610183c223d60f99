"""Lets the workers and replicas of a `tf.distribute` strategy exchange values."""

import contextlib
import itertools
import json
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

_WORD = np.dtype("<i8")
_CONNECTION_ERRORS = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.UnavailableError,
)


class Workers:
    """Views a strategy from one process. The default one has one worker and replica.

    Attributes:
        num_replicas: Those of all workers together.
        own_replicas: The numbers of this worker's replicas.
        has_peers: Whether there are other workers.
    """

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self.strategy, self.num_replicas = strategy, strategy.num_replicas_in_sync
        own: list[int] = []
        if self.num_replicas > 1:
            self.per_replica(own.append)
        self.own_replicas = own or [0]
        self.is_chief = self.own_replicas[0] == 0
        self.has_peers = len(self.own_replicas) < self.num_replicas
        # Keras fails on this strategy even where it has a single worker.
        is_multi = isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
        self.is_distributed = self.num_replicas > 1 or is_multi

    def per_replica(self, make: Callable[[int], Any]) -> Any:
        return self.strategy.experimental_distribute_values_from_function(
            lambda context: make(context.replica_id_in_sync_group)
        )

    def first_row(self, replica: int, rows: Any) -> Any:
        """Returns where a replica's share of a batch of `rows` rows begins."""
        return (rows * replica + self.num_replicas - 1) // self.num_replicas

    @property
    def own_rows(self) -> Callable[[int], slice] | None:
        """Gives this worker's share of a batch. None if there are no other workers."""

        def share(rows: int) -> slice:
            start = self.first_row(self.own_replicas[0], rows)
            stop = self.first_row(self.own_replicas[-1] + 1, rows)
            # A step cannot run on no rows, so one stands in, with a weight of 0.
            return slice(start, stop) if start < stop else slice(0, 1)

        return share if self.has_peers else None

    def on_chief(self, action: Callable[[], Any]) -> Any:
        """Runs `action` on the chief. All workers get its JSON value or its error."""
        if not self.has_peers:
            return action()
        return json.loads(self.bytes_from_chief(lambda: json.dumps(action()).encode()))

    def bytes_from_chief(self, read: Callable[[], bytes]) -> bytes:
        return self.on_all(read if self.is_chief else bytes)

    def on_all(self, action: Callable[[], bytes | None]) -> bytes:
        """Runs `action` on each worker, and returns the chief's result to all.

        If it fails on any worker, all raise that error.
        """
        if not self.has_peers:
            return action() or b""
        own, failure = self.own_replicas[0], None
        try:
            content = action() or b""
        except Exception as error:
            origin = "the chief" if self.is_chief else f"the worker of replica {own}"
            content, failure = _encode_error(error, origin), error
        status = np.zeros((2, self.num_replicas), _WORD)
        status[:, own] = len(content), failure is not None
        lengths, failed = self._sum_over_workers(status)
        # The first that failed, or else the chief.
        sender = failed.argmax()
        size = (lengths[sender] // _WORD.itemsize + 1) * _WORD.itemsize
        sent = (content if own == sender else b"").ljust(size, b"\0")
        received = self._sum_over_workers(np.frombuffer(sent, _WORD)).tobytes()
        if failed.any():
            raise failure or _decode_error(received[: lengths[sender]])
        return received[: lengths[sender]]

    def all_agree(self, value: str) -> bool:
        """Tells whether every worker has passed the same value."""
        if not self.has_peers:
            return True
        differs = self.on_chief(lambda: value) != value
        return not self._sum_over_workers(np.array(differs, _WORD))

    @contextlib.contextmanager
    def explaining_lost_peer(self) -> Iterator[None]:
        try:
            yield
        except _CONNECTION_ERRORS as error:
            if not self.has_peers:
                raise
            raise ConnectionError(
                "Another worker has stopped, or cannot be reached. Start all workers "
                "again; with a checkpoint or --resume they go on from where they were."
            ) from error

    def _sum_over_workers(self, words: np.ndarray) -> np.ndarray:
        first = self.own_replicas[0]
        with self.explaining_lost_peer():
            parts = self.per_replica(lambda n: tf.constant(words * (n == first)))
            return self.strategy.reduce("SUM", parts, None).numpy()


def _encode_error(error: Exception, origin: str) -> bytes:
    """Writes an exception as JSON for other workers, with its type and traceback."""
    described = {
        "types": [[kind.__module__, kind.__qualname__] for kind in type(error).__mro__],
        # Unlike `args`, these include an OSError's file name.
        "arguments": error.__reduce__()[1],
        "attributes": vars(error),
        "message": str(error),
        "note": f"Raised on {origin}:\n{''.join(traceback.format_exception(error))}",
    }
    return json.dumps(described, default=str, skipkeys=True).encode()


def _decode_error(content: bytes) -> Exception:
    """Rebuilds an error as its own type, or the nearest base that can be made here.

    Nothing is imported or unpickled, so a worker runs no code that it was sent.
    """
    sent = json.loads(content)
    forms = sent["arguments"], [sent["message"]]
    for (module, name), arguments in itertools.product(sent["types"], forms):
        kind: Any = sys.modules.get(module)
        for part in name.split("."):
            kind = getattr(kind, part, None)
        if isinstance(kind, type) and issubclass(kind, Exception):
            # Without `__init__`, whose arguments are often not those that are kept.
            error = kind.__new__(kind, *arguments)
            vars(error).update(sent["attributes"])
            if str(error) == sent["message"]:
                break
    error.add_note(sent["note"])
    return error
