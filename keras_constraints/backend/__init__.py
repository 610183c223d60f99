"""How a training step runs on each of Keras's backends."""
