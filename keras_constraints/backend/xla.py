"""Tells whether XLA may be used."""

import os
import re
import warnings

_OFF = re.compile(r"--tf_xla_auto_jit=(-1|0)\b")


def xla_is_allowed() -> bool:
    """Not if TF_XLA_FLAGS switches it off, nor where Keras would not use it.

    Keras does not under op determinism, or on Apple's GPUs.
    """
    import keras

    probe = keras.Sequential(name="xla_probe")
    with warnings.catch_warnings(action="ignore"):
        probe.jit_compile = not _OFF.search(os.environ.get("TF_XLA_FLAGS", ""))
    return bool(probe.jit_compile)
