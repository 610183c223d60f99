"""Writes an HDF5 file whole or not at all.

HDF5 cannot close a file after a failed write, and then crashes the process. So it
writes through a stream that never fails, and the failure is raised between its calls.
"""

import contextlib
import io
import signal
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_constraints.storage.files import staged_file

if TYPE_CHECKING:
    import h5py


class _DeferredErrorFile(io.FileIO):
    """Keeps its first failure for `check`, and drops all that is written after it."""

    failure: BaseException | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
        return size or 0

    def defer_interrupt(self, *details: object) -> None:
        """Holds Ctrl-C back, which inside the stream would be a failed write too."""
        self.failure = KeyboardInterrupt()

    def check(self) -> None:
        if self.failure:
            raise self.failure


@contextlib.contextmanager
def staged_hdf5(path: Path) -> Iterator[tuple["h5py.File", Callable[[], None]]]:
    """Yields a new HDF5 file, which becomes `path` if the block succeeds.

    Also yields a function to call between writes. It raises any failure so far, such
    as a full disk or Ctrl-C, which would otherwise wait for the end of the block.
    """
    import h5py

    with staged_file(path) as scratch, contextlib.ExitStack() as on_exit:
        stream = on_exit.enter_context(_DeferredErrorFile(scratch, "w+"))
        on_exit.callback(stream.check)
        is_default = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if is_default and threading.current_thread() is threading.main_thread():
            on_exit.callback(signal.signal, signal.SIGINT, signal.default_int_handler)
            signal.signal(signal.SIGINT, stream.defer_interrupt)
        with h5py.File(stream, "w") as file:
            yield file, stream.check
