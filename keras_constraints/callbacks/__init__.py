"""Holds the callbacks that checkpoint, keep the best weights and stop at a NaN."""
