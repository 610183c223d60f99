"""Lets pickles that name `TextFeatures` here find it."""

from keras_constraints.classification.features import TextFeatures

__all__ = ["TextFeatures"]
