"""Lets pickles that name `KernelClassifier` here find it."""

from keras_constraints.classification.classifier import KernelClassifier

__all__ = ["KernelClassifier"]
