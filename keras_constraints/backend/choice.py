"""Refuses, on JAX and PyTorch, what only TensorFlow can do."""

import keras


def require_tensorflow(subject: str) -> None:
    if (backend := keras.config.backend()) != "tensorflow":
        raise ValueError(
            f"{subject} needs TensorFlow, but Keras runs on {backend}. Set the "
            "environment variable KERAS_BACKEND=tensorflow before importing Keras."
        )
