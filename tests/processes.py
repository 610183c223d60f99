"""Runs functions in processes of their own, without importing TensorFlow in each."""

import contextlib
import json
import multiprocessing
import os
import socket

TIMEOUT = 240

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    ["tensorflow", "keras", "keras_constraints.auditing.audit"]
)


def together(*calls):
    """Each call is `(function, *arguments)`. Returns the exit codes."""
    started = [_context.Process(target=call[0], args=call[1:]) for call in calls]
    try:
        for process in started:
            process.start()
        for process in started:
            process.join(TIMEOUT)
        return [process.exitcode for process in started]
    finally:
        for process in started:
            if process.is_alive():
                process.kill()


def as_workers(*calls):
    """As `together`, with a TF_CONFIG that makes the processes a loopback cluster."""
    with contextlib.ExitStack() as stack:
        free = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in calls
        ]
        cluster = {"worker": [f"127.0.0.1:{s.getsockname()[1]}" for s in free]}
    return together(*((_work, cluster, n, *call) for n, call in enumerate(calls)))


def _work(cluster, index, function, *arguments):
    task = {"type": "worker", "index": index}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": task})
    function(*arguments)
