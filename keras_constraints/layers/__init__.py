"""Holds the constraint layers, which use `keras.ops` only."""
