"""The model, its objective and its export. These modules import TensorFlow."""
