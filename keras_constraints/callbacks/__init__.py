"""Keras callbacks: checkpoints, keeping the best weights, stopping at a NaN."""
