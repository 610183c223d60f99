"""Refuses Keras's other backends, on which nothing but the layers can run."""

import keras


def require_tensorflow(subject: str) -> None:
    if (backend := keras.config.backend()) != "tensorflow":
        raise ValueError(
            f"{subject} needs TensorFlow, but Keras runs on {backend}. Set the "
            "environment variable KERAS_BACKEND=tensorflow before importing Keras."
        )
