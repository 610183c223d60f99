"""Runs functions in processes of their own, without importing TensorFlow in each."""

import contextlib
import functools
import gc
import json
import multiprocessing
import os
import runpy
import socket
import sys
import tempfile
from pathlib import Path

TIMEOUT = 240

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    ["tensorflow", "keras", "pytest", "sklearn.manifold", "matplotlib.figure"]
)
# Tracing makes millions of lasting objects. Every process of the tests imports this.
gc.set_threshold(100_000)


def make_graphs_quickly():
    """Optimizing a tiny graph takes longer than its steps, and so does noting the
    stack of each operation, or making a graph of each eager one. Tests of whole
    commands and of replicas still do all three.
    """
    import tensorflow as tf
    from tensorflow.python import pywrap_tfe
    from tensorflow.python.eager import context
    from tensorflow.python.framework import ops

    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    context.ensure_initialized()
    pywrap_tfe.TFE_ContextSetRunEagerOpAsFunction(context.context()._handle, False)
    ops._create_c_op = functools.partial(ops._create_c_op, extract_traceback=False)


def python(*words):
    """What `python -m NAME ...` or `python -c CODE ...` prints.

    The process has imported TensorFlow and Keras, and nothing of this project.
    """
    with tempfile.TemporaryDirectory() as folder:
        printed = Path(folder, "printed")
        assert together((_python, printed, *map(str, words))) == [0]
        return printed.read_text("utf-8")


def _python(printed, flag, source, *arguments):
    assert "keras_constraints" not in sys.modules
    sys.argv[1:] = arguments
    with printed.open("w", encoding="utf-8") as file, contextlib.redirect_stdout(file):
        if flag == "-m":
            runpy.run_module(source, run_name="__main__")
        else:
            exec(source, {})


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
