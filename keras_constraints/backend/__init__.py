"""Runs a training step on each of Keras's backends."""
