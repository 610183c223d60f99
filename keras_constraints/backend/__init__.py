"""The training loop of each Keras backend. Today there is one, TensorFlow."""
